"""The parts of the video codec that have no weights."""

import constriction
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bsq_runtime.video import adaptive, motion, schedule
from bsq_runtime.video.order import Order, OrderCoder
from bsq_runtime.video.planes import Planes
from bsq_runtime.video.search import search
from bsq_runtime.video.vectors import BOTH, FIRST, LONGEST, SECOND, FieldCoder, as_motion
from support import panning, photo, psnr

queue = constriction.stream.queue


def searched(frame, references, price=100):
    guess = np.zeros((len(frame) // 16, frame.shape[1] // 16, 5), np.int32)
    guess[..., 0] = FIRST if len(references) == 1 else BOTH
    return guess, search(Planes(frame), [Planes(each) for each in references], guess, price)


@given(st.integers(-70, 70), st.integers(-70, 70))
@settings(max_examples=12)
def test_whole_pixels_of_motion_copy_the_picture_and_repeat_its_edge(down, across):
    picture, field = photo(64, 48), np.tile([FIRST, 4 * down, 4 * across, 0, 0], (3, 4, 1))
    guess = motion.guesses([motion.patches_of(picture)], as_motion(field))[1].transpose(1, 2, 0)
    rows, columns = ((np.arange(n) + by).clip(0, n - 1) for n, by in ((48, down), (64, across)))
    np.testing.assert_allclose(guess, picture[rows[:, None], columns], atol=1e-3)


@pytest.mark.parametrize("down, across", [(1, -2), (-7, 13), (90, -121)])
def test_the_search_finds_a_shift_to_the_quarter_pixel(down, across):
    reference, field = photo(256, 192), np.tile([FIRST, down, across, 0, 0], (12, 16, 1))
    moved = motion.guesses([motion.patches_of(reference)], as_motion(field))[0]
    _, found = searched(moved.transpose(1, 2, 0).round().clip(0, 255).astype(np.uint8), [reference])
    assert (found == field).all(-1).mean() > 0.9


def test_each_block_looks_at_the_reference_that_has_it():
    frame = photo(128, 64)
    first, second = frame.copy(), frame.copy()
    first[:, 64:], second[:, :64] = 0, 255
    _, field = searched(frame, [first, second])
    assert (field[:, :4, 0] == FIRST).all() and (field[:, 4:, 0] == SECOND).all()
    guesses = motion.guesses([motion.patches_of(x) for x in (first, second)], as_motion(field))
    assert psnr(guesses.mean(0).transpose(1, 2, 0)[:, :56], frame[:, :56]) > 60


@given(st.integers(1, 5), st.integers(1, 5), st.sampled_from([2, 30, LONGEST]), st.integers(0, 99))
@settings(max_examples=20)
def test_any_vectors_come_back_exactly(rows, columns, longest, seed):
    rng, encoder = np.random.default_rng(seed), queue.RangeEncoder()
    palette = rng.integers(-longest, longest + 1, (2, 4, 5), np.int32)
    palette[..., 0] = BOTH
    guess, field = (each[rng.integers(4, size=(rows, columns))] for each in palette)
    FieldCoder(adaptive.writing(encoder)).code(guess, False, field)
    reader = FieldCoder(adaptive.reading(queue.RangeDecoder(encoder.get_compressed())))
    assert np.array_equal(reader.code(guess, False), field)


def planned(frames):
    """The steps, once they have been through their coder, and the frames that others look at."""
    steps, encoder = schedule.plan(list(frames), 200, 397), queue.RangeEncoder()
    writer, order, looked_at = OrderCoder(adaptive.writing(encoder), 397), Order(len(frames)), set()
    for step in steps:
        writer.step(order, step)
        looked_at.update(() if step.key else order.references(step.frame))
        order.add(step.frame)
    reader = OrderCoder(adaptive.reading(queue.RangeDecoder(encoder.get_compressed())), 397)
    order = Order(len(frames))
    for step in steps:
        assert reader.step(order) == step
        order.add(step.frame)
    assert order.done == list(range(len(frames)))
    return steps, looked_at


@given(st.integers(1, 65))
@settings(max_examples=8)
def test_one_shot_of_any_length_has_one_keyframe(count):
    steps, _ = planned(panning(count, 96, 64))
    assert [step.frame for step in steps if step.key] == [0]
    assert all(step.setting < steps[0].setting for step in steps[1:])


def test_a_cut_gets_a_keyframe_and_nothing_looks_at_a_flash():
    frames = panning(30, 96, 64)
    frames[21:] = frames[21:, ::-1, :, ::-1]
    frames[8], frames[16] = 255, 255
    steps, looked_at = planned(frames)
    assert [step.frame for step in steps if step.key] == [0, 21]
    assert not looked_at & {8, 16}
