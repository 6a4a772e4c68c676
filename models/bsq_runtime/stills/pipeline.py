"""One picture's steps through one pack, a tile at a time: pixels, latent, tokens, bytes, and back."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from PIL import Image

from bsq_runtime.entropy import prior
from bsq_runtime.entropy.coder import Array
from bsq_runtime.formats.contents import TILE, Header
from bsq_runtime.jobs import Progress
from bsq_runtime.media.picture import Box, Picture, rgb_array, shifted
from bsq_runtime.networks.sessions import Runner
from bsq_runtime.networks.tiling import Area, cut, map_ahead, windows
from bsq_runtime.packs.pack import Pack
from bsq_runtime.stills import alpha, curves
from bsq_runtime.tokens import Tokens, value_type

A = TypeVar("A")
B = TypeVar("B")
Piece = tuple[Box, Image.Image]


@dataclass
class Pipeline:
    pack: Pack
    size: tuple[int, int]
    cpu: Runner
    networks: Runner  # for the image encoder and decoder: the CPU again, or a GPU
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

    def area(self, box: Box) -> Area:
        left, top, right, bottom = box
        return Area(
            top // self.pack.stride, left // self.pack.stride, *self.pack.grid((right, bottom))
        )

    def header(self, setting: int, mode: str) -> Header:
        return Header(self.pack.manifest.format, self.pack.id, setting, self.size, mode)

    def each(
        self, function: Callable[[A], B], items: Iterable[A], report: bool = True
    ) -> Iterator[B]:
        """`function` over one item per tile, in order, on as many cores as the job has."""
        results = (
            map_ahead(self.pool, function, items, self.ahead) if self.pool else map(function, items)
        )
        for done, result in enumerate(results):
            if report:
                self.progress(done % len(self.tiles) + 1, len(self.tiles))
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

    def code(self, values: Array, setting: int) -> bytes:
        return prior.encode_tile(self.pack, self.cpu, values, setting)

    def decode(
        self, chunks: Iterable[tuple[Area, bytes]], setting: int, report: bool = True
    ) -> Iterator[Array]:
        def one(chunk: tuple[Area, bytes]) -> Array:
            return prior.decode_tile(self.pack, self.cpu, chunk[1], chunk[0].grid, setting)

        return self.each(one, chunks, report)

    def join(self, tiles: Iterable[Array], setting: int, frames: int = 0) -> Tokens:
        pack = self.pack
        shape = (frames or 1, *self.grid, pack.manifest.channels[setting])
        values = np.empty(shape, value_type(pack.stages))
        for index, tile in enumerate(tiles):
            frame, place = divmod(index, len(self.tiles))
            values[frame][self.tiles[place].slices()] = tile
        labels = (self.size, pack.tokenizer, pack.stages, pack.kind.recorded(setting))
        return Tokens(values if frames else values[0], *labels)

    def pieces(
        self, tiles: Iterable[tuple[Area, Array]], setting: int, mode: str, curve: bytes = b""
    ) -> Iterator[Piece]:
        """The decoded image in disjoint pieces, without alpha. `curve` is a PNG's to put them back on."""

        def one(item: tuple[Area, Area, Array]) -> Piece:
            area, window, values = item
            inputs = {"values": values[None], "setting": np.array([setting])}
            pixels = self.networks.run(self.pack, "decoder.onnx", inputs)["pixels"]
            piece, box = Image.fromarray(pixels[0]), self.box(area)
            if (inner := shifted(box, self.box(window))) != (0, 0, *piece.size):
                piece = piece.crop(inner)
            piece = piece.convert("L") if mode.startswith("L") else piece
            return box, curves.moved(piece, curve, back=True) if curve else piece

        manifest = self.pack.manifest
        return self.each(one, windows(tiles, self.grid, manifest.halo[1], manifest.width))
