"""The encoder's plan for a group: where keyframes go, what is coded first, and how finely."""

from itertools import pairwise

import numpy as np

from bsq_runtime.entropy.coder import Array
from bsq_runtime.video.order import SPAN, Step
from bsq_runtime.video.planes import SMALL, Planes, in_blocks
from bsq_runtime.video.search import rough

# Settings run from 0 to 1 here. A group's setting moves its keyframe's from LOWEST_KEY to 1.
LOWEST_KEY = 0.29
FIRST_FALL, FALL = 0.09, 0.04  # from the keyframe to the end of a span, and at each depth
CALM_FALL = 0.6  # how much steeper both are in a shot where nothing moves
UNCHANGED = 6  # the mean squared difference of a block that has not moved
UNRELATED = 0.7  # the share of a frame's detail that another must leave unexplained
LONGEST_FLASH = 3


def plan(frames: list[Array], setting: int, settings: int) -> list[Step]:
    top = LOWEST_KEY + (1 - LOWEST_KEY) * setting / (settings - 1)
    starts, flashes = _shots(pyramids := [Planes(frame).pyramid[1:] for frame in frames])
    steps: list[Step] = []

    def add(frame: int, key: bool, fall: float) -> None:
        steps.append(Step(frame, key, max(0, round((top - fall) * (settings - 1)))))

    def fall_for(gap: int) -> float:
        """A frame matters less the fewer frames lean on it."""
        return steepness * (FIRST_FALL + FALL * np.log2(2 * SPAN / gap))

    def fill(before: int, after: int) -> None:
        if between := range(before + 1, after):
            middle = min(between, key=lambda n: (n in flashes, abs(2 * n - before - after)))
            add(middle, False, fall_for(after - before))
            fill(before, middle)
            fill(middle, after)

    for start, stop in pairwise([*starts, len(frames)]):
        add(start, True, 0)
        steepness = 1 + CALM_FALL * _calm([each[0] for each in pyramids[start:stop]])
        while start < stop - 1:
            end = max(set(range(start + 1, min(start + SPAN + 1, stop))) - flashes)
            add(end, False, fall_for(2 * (end - start)))
            fill(start, end)
            start = end
    return steps


def _shots(pyramids: list[list[Array]]) -> tuple[list[int], set[int]]:
    """The first frame of each shot, and the frames of flashes, after which a shot goes on."""
    starts, flashes, frame = [0], set[int](), 1
    while frame < len(pyramids):
        later = range(frame, min(frame + LONGEST_FLASH + 1, len(pyramids)))
        like = (n for n in later if _unexplained(pyramids[n], pyramids[frame - 1]) < UNRELATED)
        if (resumed := next(like, None)) is None:
            starts.append(resumed := frame)
        flashes.update(range(frame, resumed))
        frame = resumed + 1
    return starts, flashes


def _unexplained(frame: list[Array], reference: list[Array]) -> float:
    detail = (in_blocks(frame[0], SMALL).var(-1, np.float32) + 9) * SMALL**2
    return float(
        np.sqrt(np.minimum(rough(frame, reference)[1], detail)).sum() / np.sqrt(detail).sum()
    )


def _calm(shot: list[Array]) -> float:
    """The share of its blocks that stay as the keyframe has them, whose quality they then keep."""
    changes = (np.subtract(plane, shot[0], dtype=np.float32) for plane in shot[len(shot) // 2 :])
    return float(np.mean([in_blocks(change**2, SMALL).mean(-1) < UNCHANGED for change in changes]))
