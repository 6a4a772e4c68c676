"""How a grid of tokens is cut into tiles, and how tiles are overlapped so that no seam shows."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from bsq_runtime.media.picture import Box

A = TypeVar("A")
B = TypeVar("B")
Grid = tuple[int, int]  # rows, columns


class Area(NamedTuple):
    """A rectangle of tokens."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def grid(self) -> Grid:
        return self.bottom - self.top, self.right - self.left

    def grown(self, halo: int, grid: Grid) -> "Area":
        top, left = max(0, self.top - halo), max(0, self.left - halo)
        return Area(top, left, min(grid[0], self.bottom + halo), min(grid[1], self.right + halo))

    def overlap(self, other: "Area") -> "Area | None":
        shared = Area(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))
        return shared if min(shared.grid) > 0 else None

    def slices(self, within: "Area | None" = None) -> tuple[slice, slice]:
        top, left = within[:2] if within else (0, 0)
        return slice(self.top - top, self.bottom - top), slice(self.left - left, self.right - left)

    def box(self, stride: int, size: tuple[int, int]) -> Box:
        """Its pixels in an image of (width, height)."""
        right, bottom = min(size[0], self.right * stride), min(size[1], self.bottom * stride)
        return self.left * stride, self.top * stride, right, bottom


def cut(grid: Grid, side: int) -> list[Area]:
    """Disjoint tiles, in reading order."""
    return [
        Area(top, left, min(top + side, grid[0]), min(left + side, grid[1]))
        for top in range(0, grid[0], side)
        for left in range(0, grid[1], side)
    ]


def filled(picture: NDArray[Any], unit: int) -> NDArray[Any]:
    """Extended at the bottom and the right to whole units, by repeating its edge."""
    missing = [(0, -side % unit) for side in picture.shape[:2]]
    if not np.any(missing):
        return picture
    return np.pad(picture, missing + [(0, 0)] * (picture.ndim - 2), "edge")


def windows(
    tiles: Iterable[tuple[Area, NDArray[Any]]], grid: Grid, halo: int, channels: int
) -> Iterator[tuple[Area, Area, NDArray[Any]]]:
    """For each tile as it arrives: an area that can now be decoded, the window it needs, its values.

    The area trails its tile by one halo, up and to the left, so that the window holds only tokens
    already seen. Just the last rows and columns of earlier tiles are kept. Tiles that are left out
    count as zeros, so part of a picture is decoded in the very windows that the whole would be.
    """
    edges: list[tuple[Area, NDArray[Any]]] = []
    for tile, values in tiles:
        bottom, right = (
            end if end == limit else max(0, end - halo)
            for end, limit in zip(tile[2:], grid, strict=True)
        )
        area = Area(max(0, tile.top - halo), max(0, tile.left - halo), bottom, right)
        window = area.grown(halo, grid)
        edges = [edge for edge in edges if edge[0].bottom > tile.top - 2 * halo]
        if min(area.grid):
            joined = np.zeros((*window.grid, channels), np.int16)
            for place, known in (*edges, (tile, values)):
                if shared := place.overlap(window):
                    joined[shared.slices(window)][..., : known.shape[2]] = known[
                        shared.slices(place)
                    ]
            yield area, window, joined
        for edge in (
            tile._replace(top=max(tile.top, tile.bottom - 2 * halo)),
            tile._replace(left=max(tile.left, tile.right - 2 * halo)),
        ):
            edges.append((edge, values[edge.slices(tile)].copy()))


def map_ahead(
    pool: Executor, function: Callable[[A], B], items: Iterable[A], ahead: int
) -> Iterator[B]:
    """`map`, lazy and in order, with at most `ahead` items started and not yet handed over."""
    pending: deque[Future[B]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
