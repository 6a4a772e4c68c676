"""The pipeline of a pack that makes one grid of tokens. It holds a tile at a time."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import cycle

import numpy as np

from bsq_runtime.entropy import prior
from bsq_runtime.entropy.coder import Array
from bsq_runtime.errors import InvalidArgument
from bsq_runtime.formats.contents import ChunkType, Contents, Layout
from bsq_runtime.limits import check_bytes
from bsq_runtime.media.picture import Box, Picture
from bsq_runtime.networks.tiling import Area, windows
from bsq_runtime.stills.pipeline import Piece, Pipeline, Trials
from bsq_runtime.tokens import MAX_VALUES, Tokens, value_type

MAX_PIXELS_KEPT = 25_000_000  # a target search keeps the latent of an image up to this size


class OneGrid(Pipeline):
    def tokenize(self, picture: Picture, setting: int) -> Tokens:
        tiles = self.each(lambda at: self._quantize(self.latent(picture, at), setting), self.tiles)
        return self._join(tiles, setting)

    def detokenize(self, tokens: Tokens, setting: int) -> Iterator[Piece]:
        return self._pieces(((tile, tokens.values[tile.slices()]) for tile in self.tiles), setting)

    def encode(self, tokens: Tokens, setting: int) -> Contents:
        frames = tokens.values if tokens.frames else tokens.values[None]
        tiles = (frame[tile.slices()] for frame in frames for tile in self.tiles)
        coded = self.each(partial(self._code, setting=setting), tiles)
        return self._contents(coded, setting, Layout.FRAMES if tokens.frames else Layout.PICTURE)

    def decode(self, file: Contents) -> Tokens:
        setting, framed = file.header.setting, file.header.layout == Layout.FRAMES
        chunks = file.of_type(ChunkType.FRAME if framed else ChunkType.LEARNED)
        frames = len(chunks) // len(self.tiles)
        count = frames * math.prod(self.grid) * self.pack.manifest.channels[setting]
        check_bytes("the token grid", count, 2 * MAX_VALUES)
        tiles = self._decode(zip(cycle(self.tiles), chunks), setting)
        return self._join(tiles, setting, frames * framed)

    def trials(self, picture: Picture, several: bool) -> Trials:
        latent, kept = partial(self.latent, picture), {}
        if several and math.prod(self.size) <= MAX_PIXELS_KEPT:
            kept = dict(zip(self.tiles, self.each(latent, self.tiles), strict=True))

        def values(tile: Area, setting: int) -> Array:
            return self._quantize(kept[tile] if kept else latent(tile), setting)

        def coded(setting: int) -> Contents:
            tiles = self.each(lambda tile: self._code(values(tile, setting), setting), self.tiles)
            return self._contents(tiles, setting, Layout.PICTURE)

        def drawn(setting: int) -> Iterator[Piece]:
            tiles = self.each(lambda tile: (tile, values(tile, setting)), self.tiles, report=False)
            return self._pieces(tiles, setting)

        return Trials(coded, drawn)

    def draw(self, file: Contents, box: Box) -> Iterator[Piece]:
        """Only the tiles that it needs are decoded."""
        if file.header.layout == Layout.FRAMES:
            raise InvalidArgument("the file holds the tokens of frames: use decompress_tokens")
        setting, reach = file.header.setting, self.area(box).grown(self._halo, self.grid)
        needed = {index: tile for index, tile in enumerate(self.tiles) if tile.overlap(reach)}
        chunks = ((tile, file.chunks[ChunkType.LEARNED, index]) for index, tile in needed.items())
        tiles = self._decode(chunks, setting, report=False)
        return self._pieces(zip(needed.values(), tiles, strict=True), setting)

    @property
    def _halo(self) -> int:
        return self.pack.manifest.halo[1]

    def _quantize(self, latent: Array, setting: int) -> Array:
        inputs = {"latent": latent[None], "setting": np.array([setting])}
        values = self.cpu.run(self.pack, "quantizer.onnx", inputs)["values"]
        return values[0, ..., : self.pack.manifest.channels[setting]].astype(
            value_type(self.pack.stages)
        )

    def _code(self, values: Array, setting: int) -> bytes:
        return prior.encode_tile(self.pack, self.cpu, values, setting)

    def _contents(self, coded: Iterable[bytes], setting: int, layout: Layout) -> Contents:
        type = ChunkType.FRAME if layout == Layout.FRAMES else ChunkType.LEARNED
        return Contents(self.header(setting, layout), {(type, i): c for i, c in enumerate(coded)})

    def _decode(
        self, chunks: Iterable[tuple[Area, bytes]], setting: int, report: bool = True
    ) -> Iterator[Array]:
        def one(chunk: tuple[Area, bytes]) -> Array:
            return prior.decode_tile(self.pack, self.cpu, chunk[1], chunk[0].grid, setting)

        return self.each(one, chunks, report)

    def _join(self, tiles: Iterable[Array], setting: int, frames: int = 0) -> Tokens:
        pack = self.pack
        shape = (frames or 1, *self.grid, pack.manifest.channels[setting])
        values = np.empty(shape, value_type(pack.stages))
        for index, tile in enumerate(tiles):
            frame, place = divmod(index, len(self.tiles))
            values[frame][self.tiles[place].slices()] = tile
        labels = (self.size, pack.tokenizer, pack.stages, pack.kind.recorded(setting))
        return Tokens(values if frames else values[0], *labels)

    def _pieces(self, tiles: Iterable[tuple[Area, Array]], setting: int) -> Iterator[Piece]:
        def one(item: tuple[Area, Area, Array]) -> Piece:
            area, window, values = item
            inputs = {"values": values[None], "setting": np.array([setting])}
            return self.piece(area, window, inputs)

        return self.each(one, windows(tiles, self.grid, self._halo, self.pack.manifest.width))
