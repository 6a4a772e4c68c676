import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bsq
from bsq_runtime.engine import Engine
from bsq_runtime.jobs import Job
from bsq_runtime.networks.sessions import Sessions
from bsq_runtime.packs.catalog import Catalog
from bsq_runtime.video import frames as frame_steps
from bsq_runtime.video import schedule
from support import panning, photo, psnr


class Disturbed(Sessions):
    """Another machine's floats, with errors far larger than any has: a hundredth of a level."""

    def run(self, pack, graph, inputs):
        rng = np.random.default_rng(0)
        for name, size in (
            ("first", 0.01),
            ("second", 0.01),
            ("picture", 0.01 / 255),
            ("flow", 1e-4),
        ):
            if name in inputs:
                noise = rng.normal(0, size, inputs[name].shape).astype(np.float32)
                inputs = inputs | {name: inputs[name] + noise}
        return super().run(pack, graph, inputs)


@pytest.fixture(scope="module")
def engine():
    return Engine(Catalog(), 1)


@pytest.fixture(scope="module")
def run(engine):
    def run(operation, source, engine=engine, **options):
        return engine.run(Job(operation, source, **options)).value

    return run


@pytest.fixture(scope="module")
def there_and_back(run):
    def there_and_back(frames, **options):
        data = run("compress_frames", frames, **options)
        return len(data), run("decompress_frames", data)

    return there_and_back


def test_quality_buys_detail_and_motion_is_nearly_free(there_and_back):
    frames = panning(9, 112, 80)
    (small, poor), (large, good) = (there_and_back(frames, quality=q) for q in (20, 90))
    assert small < large / 3 and psnr(poor, frames) + 6 < psnr(good, frames) > 35
    assert large < 2 * there_and_back(frames[:1], quality=90)[0]


def test_a_still_screen_costs_its_one_picture(there_and_back):
    frames = np.stack([photo(64, 48)] * 65)
    (one, picture), (many, shown) = there_and_back(frames[:1]), there_and_back(frames)
    assert many <= one + 8 and (shown == picture).all()


def test_a_calm_shot_leans_harder_on_its_keyframe():
    calm = np.stack([photo(128, 96)] * 17)
    calm[:, :8, :8] = np.arange(17)[:, None, None, None]
    ours, moving = (schedule.plan(list(shot), 300, 397) for shot in (calm, panning(17, 128, 96)))
    assert ours[0] == moving[0] and ours[1].setting < moving[1].setting - 10


def test_a_cut_costs_no_more_than_its_two_shots(there_and_back):
    first = panning(7, 96, 64)
    second = first[:, ::-1, :, ::-1].copy()
    size, shown = there_and_back(both := np.concatenate([first, second]))
    (one, a), (two, b) = there_and_back(first), there_and_back(second)
    assert size < one + two and psnr(shown, both) > psnr(np.concatenate([a, b]), both) - 0.1


@pytest.mark.parametrize("width, height, count", [(1, 1, 3), (17, 5, 2), (33, 47, 4)])
def test_any_size_comes_back(there_and_back, width, height, count):
    frames = panning(count, width, height)
    assert psnr(there_and_back(frames, quality=90)[1], frames) > 30


def test_large_frames_show_no_seams(run, there_and_back, monkeypatch):
    data = run("compress_frames", frames := panning(3, 320, 48))
    whole = run("decompress_frames", data)
    monkeypatch.setattr(frame_steps, "_MOST_BLOCKS", 7)
    assert psnr(run("decompress_frames", data), whole) > 70
    assert psnr(there_and_back(frames)[1], whole) > 50


def test_rounding_does_not_build_up(engine, run):
    other, frames = Engine(engine.catalog, 1, Disturbed()), panning(65, 32, 16)
    data, tokens = run("compress_frames", frames), run("tokenize_frames", frames[:32])
    for operation, source in (("decompress_frames", data), ("detokenize_frames", tokens)):
        ours, theirs = run(operation, source), run(operation, source, other)
        assert not np.array_equal(ours, theirs)
        assert min(map(psnr, ours, theirs)) > 50


@pytest.fixture(scope="module")
def coder(engine):
    with engine._group_coder(engine.catalog.named("video"), (32, 32), lambda *_: None) as coder:
        data = coder.encode(panning(4, 32, 32), 200)
        yield coder, data, coder.decode(data, 4, 200)


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 255)), min_size=1, max_size=3))
def test_a_forged_group_is_refused_or_the_same(coder, changes):
    coder, data, frames = coder
    forged = bytearray(data)
    for place, bits in changes:
        forged[place % len(data)] ^= bits
    try:
        assert np.array_equal(coder.decode(bytes(forged), 4, 200), frames)
    except bsq.DamagedFile as error:
        assert "damaged" in str(error)


def test_later_frames_change_no_earlier_ids(embedded):
    frames = panning(36, 40, 24)
    ids = embedded.tokenize_video(frames).ids
    assert ids.shape == (36, 3, 5) and ids.max() < 2**18
    assert np.array_equal(embedded.tokenize_video(frames[:5]).ids, ids[:5])
    frames[34:] = 0
    changed = embedded.tokenize_video(frames).ids
    assert np.array_equal(changed[:34], ids[:34]) and not np.array_equal(changed[34], ids[34])


def test_clip_tokens_beat_still_ones(embedded):
    frames = panning(8, 128, 96)
    still, clip = (
        psnr(list(embedded.detokenize_video(embedded.tokenize_video(frames, model=name))), frames)
        for name in ("tokens", "clips")
    )
    assert clip > still + 1.5


@given(st.integers(1, 34), st.integers(0, 9))
@settings(max_examples=4)
def test_any_clip_tokens_are_coded_exactly(run, count, seed):
    tokens = run("tokenize_frames", panning(1, 20, 9))
    values = np.random.default_rng(seed).integers(2, size=(count, 2, 3, 18), dtype=np.uint8)
    tokens = bsq.Tokens(values, tokens.size, tokens.tokenizer)
    assert run("decompress_tokens", run("compress_tokens", tokens)) == tokens


@pytest.mark.parametrize(
    "operation, source, model, message",
    [
        ("compress", photo(), "video", "use compress_video"),
        ("tokenize", photo(), "clips", "use tokenize_video"),
        ("compress_frames", panning(2, 16, 16), "codec", "not a codec for video"),
        ("tokenize_frames", panning(2, 16, 16), "video", "no tokens for clips"),
    ],
    ids=range(4),
)
def test_a_pack_of_the_wrong_kind_is_refused(run, operation, source, model, message):
    with pytest.raises(bsq.InvalidArgument, match=message):
        run(operation, source, model=model)
