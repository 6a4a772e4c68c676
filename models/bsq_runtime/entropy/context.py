"""What the prior is told of the scale before the one that it codes. This is part of the file format."""

import numpy as np

from bsq_runtime.entropy.coder import Array
from bsq_runtime.networks.tiling import Area, Grid

SLOTS, NUMBERS = 5, 16


def context_width(bits: int) -> int:
    return SLOTS * bits + NUMBERS


def context_of(scales: list[Array], grid: Grid, area: Area, bits: int) -> Array:
    """(rows, columns, width) for `area` of the scale that follows `scales`.

    A token gets the signs of the token above it, in the slot of the quarter where it lies, or in the
    fifth if the two grids are the same. Then comes a 1 at the number of its scale.
    """
    slots = np.zeros((*area.grid, SLOTS, bits), np.float32)
    if scales:
        above = scales[-1]
        down = 2 * np.arange(area.top, area.bottom)[:, None] * above.shape[0] // grid[0]
        across = 2 * np.arange(area.left, area.right) * above.shape[1] // grid[1]
        slot = 4 if above.shape[:2] == grid else down % 2 * 2 + across % 2
        slots[*np.indices(area.grid), slot] = 2.0 * above[down // 2, across // 2] - 1
    number = np.zeros((*area.grid, NUMBERS), np.float32)
    number[..., min(len(scales), NUMBERS - 1)] = 1
    return np.concatenate([slots.reshape(*area.grid, -1), number], -1)
