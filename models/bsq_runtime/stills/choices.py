"""What a codec's file holds besides tokens, to suit the picture: lossless tiles, and touches."""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from bsq_runtime.entropy.coder import Array
from bsq_runtime.formats.contents import FLAT, GREY, ChunkType, Contents, deflate
from bsq_runtime.media.picture import Picture, rgb_array
from bsq_runtime.networks.tiling import Area
from bsq_runtime.stills import alpha, lossless, touches
from bsq_runtime.stills.pipeline import Pipeline

DRAWN_BELOW = 2  # bits a pixel: no photograph is lossless in so few
_LOSSY = (ChunkType.LEARNED, ChunkType.ALPHA)


class Choices:
    """From one quick look at each tile. A plain pack's file is its tokens, and a pack of format 1
    keeps to that format, so neither has them."""

    def __init__(self, line: Pipeline, picture: Picture) -> None:
        self.line, self.picture = line, picture
        self.flat = np.zeros(touches.grid_of(line.size), "<u4")
        self.least, greys = zip(*line.each(self._look, line.tiles, report=False), strict=True)
        self.grey = all(greys) and not picture.mode.startswith("L")
        sizes = (math.prod(tile.grid) * line.pack.stride**2 for tile in line.tiles)
        self.drawn = any(
            8 * least < DRAWN_BELOW * size for least, size in zip(self.least, sizes, strict=True)
        )
        self._exact = cache(self._encode)

    def applied(self, file: Contents) -> Contents:
        """`file` has only learned tiles."""

        def smaller(index: int) -> bytes:
            learned = sum(len(file.chunks.get((type, index), b"")) for type in _LOSSY)
            wins = self.least[index] < learned and len(self._exact(index)) < learned
            return self._exact(index) if wins else b""

        chunks, flat = dict(file.chunks), self.flat.copy()
        for index, data in enumerate(self.line.each(smaller, range(len(self.least)), report=False)):
            if data:
                del chunks[ChunkType.LEARNED, index]
                chunks.pop((ChunkType.ALPHA, index), None)
                chunks[ChunkType.LOSSLESS, index] = data
                flat[touches.cells_of(self.line.box(self.line.tiles[index]))] = 0
        file = replace(file, chunks=chunks)
        if not file.of_type(ChunkType.LEARNED):  # setting 0 would say that it has no tokens
            return replace(file, header=file.header._replace(setting=max(1, file.header.setting)))
        return replace(file, parts=file.parts | self.parts(flat))

    def parts(self, flat: Array) -> dict[str, bytes]:
        parts = {GREY: deflate(b"") if self.grey else b"", FLAT: touches.flat_part(flat)}
        return {name: part for name, part in parts.items() if part}

    def _look(self, tile: Area) -> tuple[float, bool]:
        region = self.picture.region(box := self.line.box(tile))
        pixels = rgb_array(alpha.hide(region))
        self.flat[touches.cells_of(box)] = touches.flat_cells(pixels)
        return lossless.least_bytes(pixels), touches.is_grey(pixels)

    def _encode(self, index: int) -> bytes:
        return lossless.encode(
            alpha.hide(self.picture.region(self.line.box(self.line.tiles[index])))
        )
