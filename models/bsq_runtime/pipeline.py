"""One image's way through one pack, a tile at a time: pixels, latent, tokens, bytes, and back."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from PIL import Image

from bsq_runtime import alpha, prior
from bsq_runtime.coder import Array, Tables
from bsq_runtime.container import TILE, Record
from bsq_runtime.pack import Pack
from bsq_runtime.picture import Box, Picture, rgb_array
from bsq_runtime.sessions import Runner
from bsq_runtime.tiling import Area, cut, map_ahead, windows
from bsq_runtime.tokens import value_type

A = TypeVar("A")
B = TypeVar("B")
Progress = Callable[[int, int], None]  # (tiles done, tiles in all); raising from it stops the work


@dataclass
class Pipeline:
    pack: Pack
    size: tuple[int, int]
    cpu: Runner
    networks: Runner  # for the image encoder and decoder: the CPU again, or a GPU
    tables: Callable[[], Tables]
    pool: Executor | None
    ahead: int
    progress: Progress

    @cached_property
    def grid(self) -> tuple[int, int]:
        return self.pack.grid(self.size)

    @cached_property
    def tiles(self) -> list[Area]:
        return cut(self.grid, TILE // self.pack.stride)

    def box(self, area: Area) -> Box:
        return area.box(self.pack.stride, self.size)

    def each(
        self, function: Callable[[A], B], items: Iterable[A], report: bool = True
    ) -> Iterator[B]:
        """`function` over one item per tile, in order, on as many cores as the job has."""
        results = (
            map_ahead(self.pool, function, items, self.ahead) if self.pool else map(function, items)
        )
        for done, result in enumerate(results, 1):
            if report:
                self.progress(done, len(self.tiles))
            yield result

    def latent(self, picture: Picture, tile: Area) -> Array:
        window = tile.grown(self.pack.manifest.halo[0], self.grid)
        region = picture.region(self.box(window))
        pixels = rgb_array(alpha.fill_hidden(region) if picture.mode.endswith("A") else region)
        missing = [(0, -side % self.pack.stride) for side in pixels.shape[:2]]
        if any(after for _, after in missing):
            pixels = np.pad(pixels, [*missing, (0, 0)], "edge")
        latent = self.networks.run(self.pack, "encoder.onnx", {"pixels": pixels[None]})["latent"]
        return np.ascontiguousarray(latent[0][tile.slices(window)])

    def quantize(self, latent: Array, setting: int) -> Array:
        inputs = {"latent": latent[None], "setting": np.array([setting])}
        values = self.cpu.run(self.pack, "quantizer.onnx", inputs)["values"]
        return values[0, ..., : self.pack.manifest.channels[setting]].astype(
            value_type(self.pack.stages)
        )

    def code(self, values: Array, setting: int) -> Record:
        return prior.encode_tile(self.pack, self.cpu, self.tables(), values, setting)

    def decode(self, records: list[Record], setting: int, report: bool = True) -> Iterator[Array]:
        def one(item: tuple[Area, Record]) -> Array:
            return prior.decode_tile(
                self.pack, self.cpu, self.tables(), item[1], item[0].grid, setting
            )

        return self.each(one, zip(self.tiles, records, strict=True), report)

    def join(self, tiles: Iterable[Array], setting: int) -> Array:
        values = np.empty(
            (*self.grid, self.pack.manifest.channels[setting]), value_type(self.pack.stages)
        )
        for area, tile in zip(self.tiles, tiles, strict=True):
            values[area.slices()] = tile
        return values

    def pieces(
        self, tiles: Iterable[Array], setting: int, mode: str
    ) -> Iterator[tuple[Box, Image.Image]]:
        """The decoded image in disjoint pieces, without alpha."""
        pack = self.pack

        def one(item: tuple[Area, Area, Array]) -> tuple[Box, Image.Image]:
            area, window, sent = item
            values = np.zeros((1, *window.grid, sum(pack.manifest.groups)), np.int16)
            values[..., : sent.shape[2]] = sent
            inputs = {"values": values, "setting": np.array([setting])}
            piece = Image.fromarray(self.networks.run(pack, "decoder.onnx", inputs)["pixels"][0])
            box, (left, top, _, _) = self.box(area), self.box(window)
            if (inner := (box[0] - left, box[1] - top, box[2] - left, box[3] - top)) != (
                0,
                0,
                *piece.size,
            ):
                piece = piece.crop(inner)
            return box, piece.convert("L") if mode.startswith("L") else piece

        return self.each(
            one, windows(zip(self.tiles, tiles, strict=True), self.grid, pack.manifest.halo[1])
        )

    def render(self, tiles: Iterable[Array], setting: int, mode: str = "RGB") -> Image.Image:
        image = None
        for box, piece in self.pieces(tiles, setting, mode):
            if (piece.size, piece.mode) == (self.size, mode):
                image = piece
            else:
                image = image or Image.new(
                    mode, self.size, None
                )  # only once a tile has proved sound
                image.paste(piece if piece.mode == mode else piece.convert(mode), box)
        assert image
        return image
