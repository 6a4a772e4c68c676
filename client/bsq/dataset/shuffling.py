"""An epoch's order: random across the whole set, yet cheap to read from row groups.

The groups are shuffled and laid end to end. Each rank takes a stretch of that, and each of its loader's
workers a stretch of the rank's, so no two read the same groups. Rows are then shuffled within windows.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_AT_ONCE = 2**14


class Order(Sequence[int]):
    """Row indices, computed as they are needed."""

    def __init__(
        self,
        starts: NDArray[np.int64],
        window: int,
        seed: int,
        share: range,
        start: int,
        batch_size: int,
        workers: int,
    ) -> None:
        """`starts` has each group's first row, and the total. `share` is this rank's stretch."""
        self._window, self._seed, self._batch, self._workers = window, seed, batch_size, workers
        groups = np.random.default_rng(seed).permutation(len(starts) - 1)
        self._firsts = starts[groups]
        self._offsets = np.concatenate([[0], np.diff(starts)[groups].cumsum()])
        rounds, left = divmod(len(share), batch_size * workers)
        sizes = rounds * batch_size + (left - batch_size * np.arange(workers)).clip(0, batch_size)
        self._bounds = share.start + np.concatenate([[0], sizes.cumsum()])
        self._places = range(start, len(share))

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        places = self._places[index]
        return self._rows(places) if isinstance(places, range) else self._rows([places])[0]

    def __iter__(self) -> Iterator[int]:
        for start in range(0, len(self), _AT_ONCE):
            yield from self[start : start + _AT_ONCE]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def _rows(self, places: Sequence[int]) -> list[int]:
        batch, within = np.divmod(np.array(places, np.int64), self._batch)
        turn, worker = np.divmod(batch, self._workers)
        window, at = np.divmod(turn * self._batch + within, self._window)
        origins, ends = self._bounds[worker] + window * self._window, self._bounds[worker + 1]
        for origin, first in zip(*np.unique(origins, return_index=True), strict=True):
            size, chosen = min(self._window, ends[first] - origin), origins == origin
            at[chosen] = origin + _permutation(self._seed, int(origin), int(size))[at[chosen]]
        group = np.searchsorted(self._offsets, at, "right") - 1
        return (self._firsts[group] + at - self._offsets[group]).tolist()


@lru_cache(maxsize=32)
def _permutation(seed: int, origin: int, size: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, origin, size]).permutation(size)
