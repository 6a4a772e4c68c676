"""The order in which the prior visits a grid of tokens. This is part of the file format.

Five passes go from coarse to fine. Each token after the first pass is predicted from four
neighbours that earlier passes coded:

    0 4 2 4
    4 3 4 3
    2 4 1 4
    4 3 4 3
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_PATTERN = np.array([[0, 4, 2, 4], [4, 3, 4, 3], [2, 4, 1, 4], [4, 3, 4, 3]])
_DIAGONAL = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)])
_CROSS = np.array([(-1, 0), (0, -1), (0, 1), (1, 0)])
_TAPS = (0 * _CROSS, 2 * _DIAGONAL, 2 * _CROSS, _DIAGONAL, _CROSS)
PASSES = len(_TAPS)


class Pass(NamedTuple):
    tokens: NDArray[np.intp]  # (n,) row-major positions in the grid
    neighbours: NDArray[np.intp]  # (n, 4) places in coding order, counted from 1; 0 means none


@lru_cache(maxsize=32)
def passes(height: int, width: int) -> tuple[Pass, ...]:
    """The five passes over a grid. On a tiny grid some are empty."""
    number = _PATTERN[np.arange(height)[:, None] % 4, np.arange(width) % 4].ravel()
    place = np.zeros(height * width, np.intp)
    size, done, result = np.array([height, width]), 0, []
    for index, taps in enumerate(_TAPS):
        tokens = np.flatnonzero(number == index)
        here = np.stack(np.divmod(tokens, width), -1)[:, None]
        # A tap that leaves the grid looks the other way, and is dropped if that fails too.
        there = np.where((here + taps >= 0) & (here + taps < size), here + taps, here - taps)
        inside = ((there >= 0) & (there < size)).all(-1)
        result.append(Pass(tokens, place[(there @ [width, 1]) * inside] * inside))
        place[tokens] = done + 1 + np.arange(len(tokens))
        done += len(tokens)
    return tuple(result)
