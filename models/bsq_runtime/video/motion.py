"""A frame's two guesses, from overlapped blocks of other frames. This is part of the file format.

Motion is whole numbers, (..., 2, rows, columns, 3): for each guess and block, which of two
references it looks at, and how many quarter pixels down and to the right. Training shares what takes
`xp`, which is numpy or torch.
"""

from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bsq_runtime.entropy.coder import Array

BLOCK, TAPS = 16, 8
OVERLAP = 4  # pixels by which a block reaches into each neighbour
DRAWN = BLOCK + 2 * OVERLAP
PATCH = DRAWN + TAPS - 1  # the side of what one block reads
_BLOCKS_AT_ONCE = 1500


def shifts(length: int) -> Array:
    """For each quarter pixel, the matrix that shifts a line by it and keeps `length`: Lanczos's filter."""
    away = np.arange(TAPS) - (TAPS // 2 - 1) - np.arange(4)[:, None] / 4
    taps = (np.sinc(away) * np.sinc(away / (TAPS // 2))).round(12)
    matrices, places = (
        np.zeros((4, length, length + TAPS - 1), np.float32),
        np.arange(length)[:, None],
    )
    matrices[:, places, places + np.arange(TAPS)] = (taps / taps.sum(1, keepdims=True))[:, None]
    return matrices


def _filters() -> tuple[Array, Array]:
    """Down and across. They also fade a block out towards its neighbours."""
    rise = ((np.arange(DRAWN) + 0.5) / (2 * OVERLAP)).clip(max=1)
    faded = (shifts(DRAWN) * np.minimum(rise, rise[::-1])[:, None]).astype(np.float32)
    return faded, faded.swapaxes(1, 2).copy()


FILTERS = _filters()


def ringed(grid: Any, xp: Any) -> Any:
    """(..., rows, columns, c) with its outermost blocks repeated once."""
    rows, columns = (
        xp.arange(-1, n + 1, device=grid.device).clip(0, n - 1) for n in grid.shape[-3:-1]
    )
    return grid[..., rows[:, None], columns, :]


def corners(motion: Any, xp: Any) -> tuple[Any, Any]:
    """The top and the left of each patch, for motion that is `ringed`."""
    rows, columns = (BLOCK * xp.arange(n, device=motion.device) for n in motion.shape[-3:-1])
    before = BLOCK + OVERLAP + TAPS // 2 - 1
    return rows[:, None] - before + (motion[..., 1] >> 2), columns - before + (motion[..., 2] >> 2)


def blended(patches: Any, motion: Any, xp: Any, filters: tuple[Any, Any] = FILTERS) -> Any:
    """Patches of (..., rows + 2, columns + 2, 3, PATCH, PATCH) as pictures of (..., 3, height, width)."""
    *batch, rows, columns = motion.shape[:-1]
    down, across = (each[motion[..., axis] & 3] for axis, each in enumerate(filters, 1))
    narrow = patches.reshape(*batch, rows, columns, 3 * PATCH, PATCH) @ across
    blocks = down[..., None, :, :] @ narrow.reshape(*batch, rows, columns, 3, PATCH, DRAWN)
    shape = (*batch, 3, (rows + 1) * BLOCK, (columns + 1) * BLOCK)
    canvas = xp.zeros(shape, dtype=blocks.dtype, device=blocks.device)
    for row, column in product((0, 1), (0, 1)):  # every second block: those do not overlap
        part = (
            blocks[..., row::2, column::2, :, :, :]
            .swapaxes(-4, -3)
            .swapaxes(-5, -4)
            .swapaxes(-3, -2)
        )
        height, width = part.shape[-4] * 2 * BLOCK, part.shape[-2] * 2 * BLOCK
        covered = canvas[..., row * BLOCK :, column * BLOCK :][..., :height, :width]
        slots = covered.reshape(*batch, 3, -1, 2 * BLOCK, part.shape[-2], 2 * BLOCK)
        slots[..., :DRAWN, :, :DRAWN] += part
    first, after = BLOCK + OVERLAP, 2 * BLOCK - OVERLAP
    return canvas[..., first:-after, first:-after]


def patches_of(picture: Array) -> Array:
    """Every patch of (height, width, 3) whose corner is within PATCH of it: (top, left, 3, PATCH, PATCH)."""
    planes = np.pad(picture.transpose(2, 0, 1), [(0, 0), (PATCH, PATCH), (PATCH, PATCH)], "edge")
    return np.moveaxis(sliding_window_view(planes, (PATCH, PATCH), (1, 2)), 0, 2)


def guesses(references: list[Array], motion: Array) -> Array:
    """(2, 3, height, width), from what `patches_of` gives of each reference."""
    _, rows, columns, _ = motion.shape
    result = np.empty((2, 3, rows * BLOCK, columns * BLOCK), np.float32)
    count = 1 if np.array_equal(*motion) else 2
    motion, band = ringed(motion, np), max(4, _BLOCKS_AT_ONCE // columns)
    top, left = (
        (corner + PATCH).clip(0, end - 1)
        for corner, end in zip(corners(motion, np), references[0].shape, strict=False)
    )
    for guess, row in product(range(count), range(0, rows, band)):
        part = guess, slice(row, row + band + 2)
        patches = np.empty((*top[part].shape, 3, PATCH, PATCH), np.float32)
        for index, reference in enumerate(references):
            these = motion[part][..., 0] == index
            patches[these] = reference[top[part][these], left[part][these]]
        result[guess, :, row * BLOCK : (row + band) * BLOCK] = blended(patches, motion[part], np)
    result[count:] = result[0]
    return result
