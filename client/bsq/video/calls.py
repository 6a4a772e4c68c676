"""One call on a clip: its groups spread over cores or replicas, within a bound on memory."""

import math
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from bsq.watch import SCOPE, Scope
from bsq_runtime.errors import InvalidArgument
from bsq_runtime.jobs import Progress
from bsq_runtime.media.video.clip import Frame
from bsq_runtime.networks.tiling import map_ahead
from bsq_runtime.options import Operation, Options
from bsq_runtime.packs.catalog import choose
from bsq_runtime.packs.pack import PackInfo

if TYPE_CHECKING:
    from bsq.client import Client

A = TypeVar("A")
B = TypeVar("B")
BYTES_IN_FLIGHT = 1_300_000_000
WORK_BYTES = 200  # what an engine holds for each pixel of a frame, beside the group itself
COPIES = 3  # of a group, on its way to or from a server


@dataclass
class ClipCall:
    client: "Client"
    options: Options
    progress: Progress | None = None
    notes: list[str] = field(default_factory=list)  # what was lost

    def __post_init__(self) -> None:
        self._done, self._total, self._lock = 0.0, 0, threading.Lock()

    def note(self, *notes: str) -> None:
        self.notes += [note for note in dict.fromkeys(notes) if note not in self.notes]

    def pack(self, default: str) -> PackInfo:
        return choose(self.client.info().packs, "", Options(self.options.model or default))

    def run(self, operation: Operation, source: Any, frames: int, **options: Any) -> Any:
        """One call to an engine. Only a group's coder counts its progress in frames."""
        reported = 0.0

        def report(done: int, total: int) -> None:
            nonlocal reported
            with self._lock:
                self._done, reported = (
                    self._done + frames * done / total - reported,
                    frames * done / total,
                )
                if self.progress:
                    self.progress(round(self._done), max(self._total, round(self._done)))

        within = self.progress and "compress" in operation
        value = self.client.run(operation, source, report if within else None, **options).value
        report(1, 1)
        return value

    def spread(
        self,
        work: Callable[[A], B],
        groups: Iterable[A],
        size: tuple[int, int],
        length: int,
        total: int,
    ) -> Generator[B]:
        """In order. A group has up to `length` frames, and all have about `total`, if that is not 0."""
        outer, pixels = SCOPE.get(Scope(outside=False)), math.prod(size)
        cost = pixels * (
            3 * length * COPIES if self.client.settings.servers else 3 * length + WORK_BYTES
        )
        window, room = self.client.window(), max(1, BYTES_IN_FLIGHT // cost)
        if outer.crowded:  # other calls have the other cores, and share the memory
            window = room = 1
        busy = min(window, room, math.ceil(total / length) or window)
        scope = Scope(crowded=outer.crowded or 2 * busy > window)
        self._done, self._total = 0, total
        outer.stoppers.add(scope.cancel)
        if outer.cancelled.is_set():
            scope.cancel()
        with ThreadPoolExecutor(window, "bsq", SCOPE.set, (scope,)) as pool:
            try:
                yield from map_ahead(pool, work, groups, min(room, window + 1))
            finally:
                outer.stoppers.discard(scope.cancel)
                scope.cancel()


def with_size(frames: Iterable[Frame]) -> tuple[tuple[int, int], Iterator[Frame]]:
    if not (first := next(frames := iter(frames), None)):
        raise InvalidArgument("there are no frames in the clip, or in the part that was asked for")
    return (first.pixels.shape[1], first.pixels.shape[0]), chain([first], frames)


def stacked(frames: Iterator[Frame], length: int) -> Iterator[np.ndarray]:
    """`length` frames at a time, each copied as it comes."""
    for first in frames:
        stack, count = np.empty((length, *first.pixels.shape), np.uint8), 0
        for pixels, _, _ in chain([first], islice(frames, length - 1)):
            if pixels.shape[2] > stack.shape[3]:
                stack = with_alpha(stack)
            stack[count], count = pixels if stack.shape[3] == 3 else with_alpha(pixels), count + 1
        yield stack[:count]
        del stack


def with_alpha(pixels: np.ndarray) -> np.ndarray:
    missing = 4 - pixels.shape[-1]
    return np.pad(pixels, [(0, 0)] * (pixels.ndim - 1) + [(0, missing)], constant_values=255)
