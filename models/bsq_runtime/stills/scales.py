"""The pipeline of a multi-scale pack. Each scale's signs add to a total, which the decoder draws."""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import accumulate

import numpy as np

from bsq_runtime.entropy import prior
from bsq_runtime.entropy.coder import Array
from bsq_runtime.entropy.context import context_of
from bsq_runtime.formats.contents import TILE, ChunkType, Contents, Layout, damaged
from bsq_runtime.media.picture import Box, Picture
from bsq_runtime.networks.tiling import Area, Grid, cut
from bsq_runtime.packs.manifest import Pyramid
from bsq_runtime.packs.schedules import Factors
from bsq_runtime.stills.pipeline import Piece, Pipeline, Trials
from bsq_runtime.tokens import Tokens

REACH = (
    2  # in its own tokens, of a scale that has a factor: one to choose signs, one to spread them
)


class Scales(Pipeline):
    def tokenize(self, picture: Picture, setting: int) -> Tokens:
        latent = np.empty((*self.grid, self._pyramid.dim), np.float32)
        made = self.each(partial(self.latent, picture), self._parts, count=len(self._parts))
        for part, values in zip(self._parts, made, strict=True):
            latent[part.slices()] = values
        total, scales = np.zeros_like(latent), []
        for index, grid in enumerate(self._grids):
            undecided = np.zeros((*grid, self._bits), np.int8)
            values, total = self._add(index, latent, total, undecided)
            scales.append(values)
        return self._tokens(scales)

    def detokenize(self, tokens: Tokens, setting: int) -> Iterator[Piece]:
        return self._pieces(tokens, self._parts)

    def encode(self, tokens: Tokens, setting: int) -> Contents:
        scales = [scale.values for scale in tokens.scales]
        tiles = [(i, tile) for i in range(len(scales)) for tile in self._tiles_of(self._grids[i])]

        def one(item: tuple[int, Area]) -> bytes:
            index, tile = item
            context = self._context(scales[:index], tile)
            return prior.encode_tile(self.pack, self.cpu, scales[index][tile.slices()], 0, context)

        coded = enumerate(self.each(one, tiles, count=len(tiles)))
        return Contents(self.header(0, Layout.SCALES), {(ChunkType.SCALE, i): c for i, c in coded})

    def decode(self, file: Contents, report: bool = True) -> Tokens:
        chunks, scales = file.of_type(ChunkType.SCALE), list[Array]()
        starts = [0, *accumulate(len(self._tiles_of(grid)) for grid in self._grids)]
        if len(chunks) not in starts[1:]:
            raise damaged("its chunks do not make up whole scales")

        def one(item: tuple[Area, bytes]) -> Array:
            context = self._context(scales, tile := item[0])
            return prior.decode_tile(self.pack, self.cpu, item[1], tile.grid, 0, context)

        for grid, start in zip(self._grids, starts[: starts.index(len(chunks))], strict=False):
            values, tiles = np.empty((*grid, self._bits), np.uint8), self._tiles_of(grid)
            decoded = self.each(one, zip(tiles, chunks[start:], strict=False), report, len(tiles))
            for tile, part in zip(tiles, decoded, strict=True):
                values[tile.slices()] = part
            scales.append(values)
        return self._tokens(scales)

    def trials(self, picture: Picture, several: bool) -> Trials:
        tokens = self.tokenize(picture, 0)
        return Trials(partial(self.encode, tokens), partial(self.detokenize, tokens))

    def draw(self, file: Contents, box: Box) -> Iterator[Piece]:
        needed = [part for part in self._parts if part.overlap(self.area(box))]
        return self._pieces(self.decode(file, report=False), needed)

    @cached_property
    def _pyramid(self) -> Pyramid:
        assert self.pack.manifest.pyramid
        return self.pack.manifest.pyramid

    @cached_property
    def _grids(self) -> list[Grid]:
        return self._pyramid.schedule.grids(self.grid)

    @property
    def _bits(self) -> int:
        return self.pack.manifest.channels[0]

    @cached_property
    def _parts(self) -> list[Area]:
        """What the encoder and the decoder take at once: the whole picture, if they can."""
        span = self._pyramid.span
        if math.prod(self.grid) <= span**2:
            return [Area(0, 0, *self.grid)]
        return cut(self.grid, span - 2 * max(self.pack.manifest.halo))

    def _tiles_of(self, grid: Grid) -> list[Area]:
        return cut(grid, TILE // self.pack.stride)

    def _context(self, coarser: list[Array], tile: Area) -> Array:
        return context_of(coarser, self._grids[len(coarser)], tile, self._bits)

    def _tokens(self, scales: list[Array]) -> Tokens:
        return Tokens.from_scales([Tokens(v, self.size, self.pack.tokenizer) for v in scales])

    def _add(self, index: int, latent: Array, total: Array, given: Array) -> tuple[Array, Array]:
        """A scale's bits, chosen from `latent` where `given` is not +-1, and the new total."""
        schedule, grid = self._pyramid.schedule, self._grids[index]
        factor = schedule.factors[index] if isinstance(schedule, Factors) else max(self.grid)
        side = max(96 // factor, 8 * REACH) if isinstance(schedule, Factors) else max(grid)
        values, after = np.empty(given.shape, np.uint8), np.empty_like(total)

        def cells(area: Area) -> Area:
            return Area(*(edge * factor for edge in area)).grown(0, self.grid)

        def one(area: Area) -> None:
            window = area.grown(REACH, grid)
            wide, own = cells(window), cells(area)
            inputs = {"latent": latent[None, *wide.slices()], "total": total[None, *wide.slices()]}
            inputs["given"] = given[None, *window.slices()]
            made = self.cpu.run(self.pack, schedule.graph(index), inputs)
            values[area.slices()] = made["values"][0][area.slices(window)]
            after[own.slices()] = made["sum"][0][own.slices(wide)]

        areas = cut(grid, side)
        list(self.each(one, areas, report=len(areas) > 1, count=len(areas)))
        return values, after

    def _pieces(self, tokens: Tokens, parts: list[Area]) -> Iterator[Piece]:
        total = np.zeros((*self.grid, self._pyramid.dim), np.float32)
        for index, scale in enumerate(tokens.scales):
            _, total = self._add(index, total, total, 2 * scale.values.astype(np.int8) - 1)

        def one(part: Area) -> Piece:
            window = part.grown(self.pack.manifest.halo[1], self.grid)
            inputs = {"total": total[None, *window.slices()], "setting": np.array([index])}
            return self.piece(part, window, inputs)

        return self.each(one, parts, count=len(parts))
