"""The order of a group's frames, and how each is coded. This is part of the file format."""

from bisect import bisect, insort
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bsq_runtime.formats.contents import damaged
from bsq_runtime.video.adaptive import Channel, Counts, uniform

SPAN = 16


class Step(NamedTuple):
    frame: int
    key: bool
    setting: int


class Order:
    def __init__(self, count: int) -> None:
        self.count, self.done = count, list[int]()

    def usual(self) -> int:
        """The middle of the first gap, or else the end of the next span."""
        for before, after in pairwise(self.done):
            if after - before > 1:
                return (before + after) // 2
        return min(self.done[-1] + SPAN, self.count - 1) if self.done else 0

    def references(self, frame: int) -> list[int]:
        """The nearest coded frame before it, and after it if there is one."""
        place = bisect(self.done, frame)
        return self.done[max(0, place - 1) : place + 1]

    def add(self, frame: int) -> None:
        insort(self.done, frame)

    def is_needed(self, frame: int) -> bool:
        """Whether a frame that is still to come will look at it."""
        return any(
            0 <= near < self.count and near not in self.done for near in (frame - 1, frame + 1)
        )


class OrderCoder:
    """Each method writes what it is given, or reads what it is not."""

    def __init__(self, channel: Channel, settings: int) -> None:
        self.channel, self.settings, self.last = channel, settings, dict[int, int]()
        self.flags = Counts(5, [6, 2])

    def repeats(self, count: int, known: list[bool] | None = None) -> list[bool]:
        """Whether each frame is the one before it again."""
        return [False] + [self._flag(0, known and known[n]) for n in range(1, count)]

    def step(self, order: Order, known: Step | None = None) -> Step:
        frame = self._number(1, order.usual(), order.count, known and known.frame)
        if frame in order.done or not (order.done or frame == 0):
            raise damaged("its frames are out of order")
        key = not order.done or self._flag(2, known and known.key)
        near = order.references(frame)
        rank = -1 if key else (near[-1] - near[0]).bit_length()
        setting = self._number(3, self.last.get(rank), self.settings, known and known.setting)
        self.last[rank] = setting
        return Step(frame, key, setting)

    def is_empty(self, known: bool | None = None) -> bool:
        """Whether a predicted frame's cells are all zero."""
        return self._flag(4, known)

    def _flag(self, context: int, known: object) -> bool:
        return bool(
            self.flags.code(self.channel, np.array([context]), np.array([int(bool(known))]))[0]
        )

    def _number(self, context: int, usual: int | None, size: int, known: int | None) -> int:
        if usual is not None and not self._flag(context, known != usual):
            return usual
        return int(uniform(self.channel, np.array([size]), np.array([known or 0]))[0])
