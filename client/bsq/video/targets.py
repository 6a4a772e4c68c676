"""Finding the quality at which a clip meets a size, with few passes over it.

Bytes are about exponential in the quality. A long clip is first tried on a sample of its groups.
All groups then get one quality; and if that misses narrowly, only as many as it takes are coded again.
"""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bsq_runtime.errors import UnreachableTarget
from bsq_runtime.formats.video import file_bytes

if TYPE_CHECKING:
    from bsq.video.compressing import Work

STEPS = 397  # quarters of a quality, from 1 to 100
LEAST, AIM = 0.955, 0.98  # of the bytes that the frames may take
SPREAD = 12  # the most steps between two groups of a file
SAMPLED_ABOVE, ONE_IN = 4, 8  # groups
TYPICAL_BPP, TYPICAL_SLOPE = 0.1, 0.01  # at the middle step; and of the logarithm, for each step


def _quality(step: int) -> float:
    return 1 + step / 4


@dataclass
class _Search:
    room: int  # bytes
    step: int
    slope: float = TYPICAL_SLOPE

    def meets(self, count: float) -> bool:
        return LEAST * self.room <= count <= self.room

    def run(self, bytes_at: Callable[[int], float]) -> int:
        """A step that meets the size; or else the last below it, and -1 if there is none."""
        low, high, tried = -1, STEPS, list[tuple[int, float]]()
        while high - low > 1:
            self.step = step = min(max(self.step, low + 1), high - 1)
            if self.meets(count := bytes_at(step)):
                return step
            low, high = (step, high) if count <= self.room else (low, step)
            value = math.log(count / (AIM * max(1, self.room)))
            if tried:
                self.slope = max((value - tried[-1][1]) / (step - tried[-1][0]), self.slope / 8)
            tried.append((step, value))
            self.step = round(step - value / self.slope) if len(tried) < 7 else (low + high) // 2
        return low


def meet(work: "Work", limit: int) -> None:
    """Leaves `work` with a file of at most `limit` bytes, and within 5% of that if any quality is."""
    lengths, pixels = work.lengths, work.count * math.prod(work.size)
    room = limit - work.track_bytes
    guess = STEPS // 2 + math.log(8 * max(1, room) / pixels / TYPICAL_BPP) / TYPICAL_SLOPE
    search = _Search(room, round(guess))

    def estimate(step: int) -> float:
        sample = range(ONE_IN // 4, len(lengths), ONE_IN)
        for _ in work.code(_quality(step), sample):
            pass
        return (
            max(1, sum(map(work.bytes_of, sample))) * work.count / sum(lengths[n] for n in sample)
        )

    def now() -> int:
        return file_bytes(work.index()) - work.track_bytes

    def measure(step: int) -> int:
        others = [*work.qualities.values()]
        may_mix = len(others) == len(lengths) and all(
            4 * abs(q - _quality(step)) <= SPREAD for q in others
        )
        count = now() if may_mix else 0
        with closing(work.code(_quality(step))) as gains:
            for gain in gains:
                if may_mix and search.meets(count := count + gain) and search.meets(count := now()):
                    break
        return now()

    if len(lengths) > SAMPLED_ABOVE:
        search.run(estimate)
    step = search.run(measure)
    if not search.meets(now()) and (least := measure(max(0, step)) + work.track_bytes) > limit:
        sound = f", with {work.track_bytes} of sound and subtitles" * bool(work.track_bytes)
        raise UnreachableTarget(
            f"{limit} bytes is out of reach: the nearest is {least} bytes "
            f"({math.ceil(8e4 * least / pixels) / 1e4} bpp), this clip's smallest file{sound}"
        )
