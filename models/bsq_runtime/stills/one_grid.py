"""The pipeline of a pack that makes one grid of tokens. It holds a tile at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import cycle

import numpy as np
from PIL import Image

from bsq_runtime.entropy import prior
from bsq_runtime.entropy.coder import Array
from bsq_runtime.errors import InvalidArgument
from bsq_runtime.formats.contents import ChunkType, Contents, Layout
from bsq_runtime.limits import check_bytes
from bsq_runtime.media.picture import Box, Picture, shifted
from bsq_runtime.networks.tiling import Area, windows
from bsq_runtime.stills import curves, lossless
from bsq_runtime.stills.cells import Window, corrections, was_saved
from bsq_runtime.stills.pipeline import Piece, Pipeline, Trials
from bsq_runtime.tokens import MAX_VALUES, Tokens, value_type

MAX_PIXELS_KEPT = 25_000_000  # a target search keeps the latent of an image up to this size


class OneGrid(Pipeline):
    def tokenize(self, picture: Picture, setting: int) -> Tokens:
        return self._join(self.each(partial(self._values, picture, setting), self.tiles), setting)

    def detokenize(self, tokens: Tokens, setting: int) -> Iterator[Piece]:
        return self._pieces(((tile, tokens.values[tile.slices()]) for tile in self.tiles), setting)

    def encode(self, tokens: Tokens, setting: int) -> Contents:
        frames = tokens.values if tokens.frames else tokens.values[None]
        tiles = (frame[tile.slices()] for frame in frames for tile in self.tiles)
        coded = self.each(partial(self._code, setting=setting), tiles)
        return self._contents(coded, setting, Layout.FRAMES if tokens.frames else Layout.PICTURE)

    def decode(self, file: Contents) -> Tokens:
        setting, framed = file.header.setting, file.header.layout == Layout.FRAMES
        chunks = file.of_type(ChunkType.FRAME)
        frames = len(chunks) // len(self.tiles) if framed else 1
        count = frames * math.prod(self.grid) * self.pack.manifest.channels[setting]
        check_bytes("the token grid", count, 2 * MAX_VALUES)
        if not framed:
            return self._join(
                self.each(partial(self._stored, file), range(len(self.tiles))), setting
            )
        return self._join(self._of_frames(zip(cycle(self.tiles), chunks), setting), setting, frames)

    def trials(self, picture: Picture, several: bool) -> Trials:
        kept = several and math.prod(self.size) <= MAX_PIXELS_KEPT
        latent = cache(partial(self.latent, picture)) if kept else None

        def values(tile: Area, setting: int) -> Array:
            return self._values(picture, setting, tile, latent)

        def coded(setting: int) -> Contents:
            tiles = self.each(lambda tile: self._code(values(tile, setting), setting), self.tiles)
            return self._contents(tiles, setting, Layout.PICTURE)

        def drawn(setting: int) -> Iterator[Piece]:
            tiles = self.each(lambda tile: (tile, values(tile, setting)), self.tiles, report=False)
            return self._pieces(tiles, setting)

        return Trials(coded, drawn)

    def draw(self, file: Contents, box: Box) -> Iterator[Piece]:
        """Only the tiles that it needs are decoded. What it draws of a lossless tile is not for use."""
        if file.header.layout == Layout.FRAMES:
            raise InvalidArgument("the file holds the tokens of frames: use decompress_tokens")
        setting, reach = file.header.setting, self.area(box).grown(self._halo, self.grid)
        needed = {index: tile for index, tile in enumerate(self.tiles) if tile.overlap(reach)}
        learned = [
            tile for index, tile in needed.items() if (ChunkType.LEARNED, index) in file.chunks
        ]

        def one(index: int) -> tuple[Area, Array]:
            near = (tile := needed[index]).grown(self._halo, self.grid)
            if any(near.overlap(other) for other in learned):
                return tile, self._stored(file, index)
            return tile, np.zeros((*tile.grid, 0), np.int16)

        return self._pieces(self.each(one, needed, report=False), setting, learned)

    @property
    def _halo(self) -> int:
        return self.pack.manifest.halo[1]

    def _values(
        self,
        picture: Picture,
        setting: int,
        tile: Area,
        latent: Callable[[Area, str], Array] | None = None,
    ) -> Array:
        if not corrections(self.pack, setting):
            encode = latent or partial(self.latent, picture)
            made = self.quantized(encode(tile, self.graph("encoder", setting)), setting)
            if "cells" not in made or not was_saved(made["cells"]):
                sent = made["values"][0, ..., : self.pack.manifest.channels[setting]]
                return sent.astype(value_type(self.pack.stages))
        window = Window(self, picture, tile.grown(self.pack.manifest.halo[0], self.grid), setting)
        return window.values(window.cells()[tile.slices(window.area)])

    def _stored(self, file: Contents, index: int) -> Array:
        """A lossless tile is tokenized now, as a picture of its own: the decoder looks past the
        edges of the learned tiles beside it."""
        tile, setting = self.tiles[index], file.header.setting
        if (ChunkType.LEARNED, index) in file.chunks:
            return self._decode(tile, file.chunks[ChunkType.LEARNED, index], setting)
        image = lossless.tile_of(file, index, self.box(tile))
        alone = replace(self, size=image.size)
        return alone._values(
            Picture(curves.moved(image, curves.of_file(file.parts)), image.mode),
            setting,
            alone.tiles[0],
        )

    def _code(self, values: Array, setting: int) -> bytes:
        return prior.encode_tile(self.pack, self.cpu, values, setting)

    def _contents(self, coded: Iterable[bytes], setting: int, layout: Layout) -> Contents:
        type = ChunkType.FRAME if layout == Layout.FRAMES else ChunkType.LEARNED
        return Contents(self.header(setting, layout), {(type, i): c for i, c in enumerate(coded)})

    def _decode(self, tile: Area, data: bytes, setting: int) -> Array:
        return prior.decode_tile(self.pack, self.cpu, data, tile.grid, setting)

    def _of_frames(self, chunks: Iterable[tuple[Area, bytes]], setting: int) -> Iterator[Array]:
        return self.each(lambda chunk: self._decode(*chunk, setting), chunks)

    def _join(self, tiles: Iterable[Array], setting: int, frames: int = 0) -> Tokens:
        pack = self.pack
        shape = (frames or 1, *self.grid, pack.manifest.channels[setting])
        values = np.empty(shape, value_type(pack.stages))
        for index, tile in enumerate(tiles):
            frame, place = divmod(index, len(self.tiles))
            values[frame][self.tiles[place].slices()] = tile
        labels = (self.size, pack.tokenizer, pack.stages, pack.kind.recorded(setting))
        return Tokens(values if frames else values[0], *labels)

    def _pieces(
        self, tiles: Iterable[tuple[Area, Array]], setting: int, wanted: list[Area] | None = None
    ) -> Iterator[Piece]:
        """A piece that lies outside all that is `wanted` is left blank."""
        graph, width = self.pack.manifest.graph("decoder", self.pack.manifest.channels[setting])

        def one(item: tuple[Area, Area, Array]) -> Piece:
            area, window, values = item
            if wanted is not None and not any(map(area.overlap, wanted)):
                return (box := self.box(area)), Image.new("RGB", shifted(box, box)[2:])
            inputs = {"values": values[None], "setting": np.array([setting])}
            return self.piece(area, window, inputs, graph)

        return self.each(one, windows(tiles, self.grid, self._halo, width))
