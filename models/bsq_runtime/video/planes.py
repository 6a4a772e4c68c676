"""A frame's brightness, in the forms that the motion search reads. Only the encoder has these."""

from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from bsq_runtime.entropy.coder import Array
from bsq_runtime.networks.tiling import filled
from bsq_runtime.video.motion import BLOCK, TAPS, shifts

SMALL = 8  # the side of a block in the shrunk pictures
COARSEST = 64  # pixels along the longer side of the last of those, at most
_SHIFTS = shifts(BLOCK)
_COLUMNS = 512  # OpenBLAS gives a wider product to its threads, which crawl on a busy machine


def in_blocks(plane: Array, side: int) -> Array:
    """(rows, columns, side * side), for a plane of whole blocks."""
    rows, columns = plane.shape[0] // side, plane.shape[1] // side
    return plane.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(rows, columns, -1)


class Planes:
    def __init__(self, frame: Array) -> None:
        self.luma = filled(np.asarray(Image.fromarray(frame).convert("L")), BLOCK)

    @cached_property
    def pyramid(self) -> list[Array]:
        """At a half, a quarter and so on."""
        levels = [Image.fromarray(self.luma).reduce(2)]
        while len(levels) < 2 or max(levels[-1].size) > COARSEST:
            levels.append(levels[-1].reduce(2))
        return [filled(np.asarray(level), SMALL) for level in levels]

    @cached_property
    def _quarters(self) -> Array:
        """Every block at every quarter pixel: (4, 4, top, left, BLOCK, BLOCK), with a margin of a block."""
        sides = (BLOCK + TAPS // 2 - 1, BLOCK + TAPS // 2)
        across = _shifted(np.pad(self.luma, sides, "edge").T.astype(np.float32))
        planes = [(_shifted(plane.T) + 0.5).clip(0, 255).astype(np.uint8) for plane in across]
        return sliding_window_view(np.stack(planes, 1), (BLOCK, BLOCK), (2, 3))

    def blocks(self, places: Array) -> Array:
        """(..., BLOCK * BLOCK), from corners of (..., 2) in quarter pixels."""
        limits = np.array(self._quarters.shape[2:4]) * 4 - 1
        places = (places + 4 * BLOCK).clip(0, limits)
        whole, part = places >> 2, places & 3
        found = self._quarters[part[..., 0], part[..., 1], whole[..., 0], whole[..., 1]]
        return found.reshape(*places.shape[:-1], -1)


def _shifted(plane: Array) -> Array:
    """Up by each of four quarters, less the rows that the filter needs."""
    bands = sliding_window_view(np.ascontiguousarray(plane), BLOCK + TAPS - 1, 0)[::BLOCK].mT
    result = np.empty((4, len(bands), BLOCK, plane.shape[1]), np.float32)
    for left in range(0, plane.shape[1], _COLUMNS):
        part = ..., slice(left, left + _COLUMNS)
        np.matmul(_SHIFTS[:, None], bands[part], out=result[part])
    return result.reshape(4, -1, plane.shape[1])
