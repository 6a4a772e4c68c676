"""What the prior is told of a predicted frame: whole numbers only. This is part of the file format.

Each frame leaves a trace, (..., rows, columns, TRACE): how busy the keyframe's tokens were at each
block, followed along the motion, and how busy its own were. `xp` is numpy or torch.
"""

from itertools import pairwise
from typing import Any

from bsq_runtime.video.motion import BLOCK, ringed

_BANDS = (0, 4, 16, 40, 80, 144, 240, 384)
_HALF = len(_BANDS)  # a size for each band, and the setting
TRACE = 2 * _HALF
WIDTH = 2 * TRACE + 6
_UNIT = 64


def _size(count: Any) -> Any:
    """Roughly its log, up to 112."""
    return 8 * count.clip(0, 2) + 4 * count.clip(0, 8) + count.clip(0, 32) + count.clip(0, 128) // 4


def _busy(cells: Any, setting: Any, xp: Any) -> Any:
    sizes = abs(cells)
    bands = [_size(sizes[..., low:high].sum(-1)) for low, high in pairwise(_BANDS)]
    return xp.stack([*bands, 0 * bands[0] + setting // 4], -1)


def first_trace(cells: Any, setting: Any, xp: Any) -> Any:
    """Of a keyframe, whose first band is its mean colour and says nothing."""
    busy = _busy(cells, setting, xp)
    return xp.concatenate([0 * busy[..., :1], busy[..., 1:], 0 * busy], -1)


def next_trace(followed: Any, cells: Any, setting: Any, xp: Any) -> Any:
    inherited = (followed[:, 0, ..., :_HALF] + followed[:, 1, ..., :_HALF] + 1) // 2
    return xp.concatenate([inherited, _busy(cells, setting, xp)], -1)


def follow(traces: Any, motion: Any, xp: Any) -> Any:
    """The references' traces, (batch, 2, rows, columns, TRACE), where each guess looks."""
    batch, rows, columns = (
        xp.arange(motion.shape[axis], device=motion.device) for axis in (0, 2, 3)
    )
    steps = (motion[..., 1:] + 2 * BLOCK) // (4 * BLOCK)
    down = (rows[:, None] + steps[..., 0]).clip(0, len(rows) - 1)
    across = (columns + steps[..., 1]).clip(0, len(columns) - 1)
    return traces[batch[:, None, None, None], motion[..., 0], down, across]


def context_of(followed: Any, motion: Any, xp: Any) -> Any:
    """(batch, rows, columns, WIDTH), in floats that are exact."""
    vectors = motion[..., 1:]
    ring = ringed(vectors, xp)
    sides = (
        ring[..., :-2, 1:-1, :]
        + ring[..., 2:, 1:-1, :]
        + ring[..., 1:-1, :-2, :]
        + ring[..., 1:-1, 2:, :]
    )
    bent, long = (_size(abs(x).sum(-1)) for x in (sides - 4 * vectors, vectors))
    told = xp.concatenate([followed, xp.stack([bent, long, _UNIT * motion[..., 0]], -1)], -1)
    return xp.asarray(xp.concatenate([told[:, 0], told[:, 1]], -1), dtype=xp.float32) / _UNIT
