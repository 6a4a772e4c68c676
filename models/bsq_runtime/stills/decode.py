"""A .bsq file to its tokens, or to its picture: whole, in part, or shrunk."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache

from PIL import Image

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.formats.contents import (
    ON_SRGB_CURVE,
    ChunkType,
    Contents,
    inflate,
)
from bsq_runtime.media.parts import to_info
from bsq_runtime.media.picture import Box, shifted
from bsq_runtime.options import Options
from bsq_runtime.stills import alpha, curves, lossless
from bsq_runtime.stills.pipeline import Piece, Pipeline
from bsq_runtime.tokens import Tokens


def decode_tokens(line: Pipeline, file: Contents) -> Tokens:
    if (ChunkType.LOSSLESS, 0) in file.chunks:
        raise InvalidArgument("the file is lossless: it holds pixels, and no tokens")
    return line.decode(file)


def decode_picture(line: Pipeline, file: Contents, options: Options) -> Image.Image:
    box = options.box or (0, 0, *line.size)
    if box[2] > line.size[0] or box[3] > line.size[1]:
        raise InvalidArgument(f"the box {box} leaves the picture of {line.size[0]}x{line.size[1]}")
    info = to_info({name: inflate(part) for name, part in file.parts.items()}, file.header.mode)
    width, height = box[2] - box[0], box[3] - box[1]
    scale = min(1, (options.max_side or math.inf) / max(width, height))
    if scale == 1:
        image = assemble(_pieces(line, file, box), box, file.header.mode)
    else:
        size = (max(1, round(width * scale)), max(1, round(height * scale)))
        image = _thumbnail(line, file, box, size)
    image.info.update(info.items())
    return image


def assemble(pieces: Iterable[Piece], box: Box, mode: str) -> Image.Image:
    image = None
    for place, piece in pieces:
        if place == box:
            image = piece
        else:
            # Allocated only once a tile has proved sound.
            image = image or Image.new(mode, shifted(box, box)[2:], None)
            image.paste(piece, shifted(place, box))
    assert image
    return image


def _thumbnail(line: Pipeline, file: Contents, box: Box, size: tuple[int, int]) -> Image.Image:
    """Pieces start on whole tokens, so each can be averaged down alone by a factor of the stride."""
    spare = max(box[2] - box[0], box[3] - box[1]) // (3 * max(size))
    factor = math.gcd(line.pack.stride, 2 ** max(0, spare.bit_length() - 1))

    def shrunk(place: Box) -> Box:
        left, top, right, bottom = (-(-edge // factor) for edge in place)
        return left, top, right, bottom

    outer = line.box(line.area(box))
    pieces = ((shrunk(at), piece.reduce(factor)) for at, piece in _pieces(line, file, outer))
    left, top, right, bottom = (edge / factor for edge in shifted(box, outer))
    image = assemble(pieces, shrunk(outer), file.header.mode)
    return image.resize(size, Image.Resampling.LANCZOS, (left, top, right, bottom))


def finished(pieces: Iterable[Piece], mode: str, curve: bytes) -> Iterator[Piece]:
    """The decoder's pieces in the file's mode, less alpha. `curve` is a PNG's to put them back on."""
    for box, piece in pieces:
        piece = piece.convert("L") if mode.startswith("L") else piece
        yield box, curves.moved(piece, curve, back=True) if curve else piece


def _pieces(line: Pipeline, file: Contents, box: Box) -> Iterator[Piece]:
    """They cover `box`, and only the tiles that it needs are decoded."""
    mode, area = file.header.mode, line.area(box)
    if (ChunkType.LOSSLESS, 0) in file.chunks:

        def one(index: int) -> Piece:
            place, data = line.box(line.tiles[index]), file.chunks[ChunkType.LOSSLESS, index]
            return place, lossless.decode(data, shifted(place, place)[2:], mode)

        return line.each(one, (i for i, tile in enumerate(line.tiles) if tile.overlap(area)))
    moved = file.parts.keys() >= {ON_SRGB_CURVE, "png_colour"}
    curve = inflate(file.parts["png_colour"]) if moved else b""
    pieces = finished(line.draw(file, box), mode, curve)
    return _with_alpha(line, file, pieces) if mode.endswith("A") else pieces


def _with_alpha(line: Pipeline, file: Contents, pieces: Iterable[Piece]) -> Iterator[Piece]:
    """A piece trails its tile, so it takes alpha from up to four."""

    @lru_cache(maxsize=4)
    def of_tile(index: int) -> Image.Image:
        place = line.box(line.tiles[index])
        return alpha.decode(file.chunks[ChunkType.ALPHA, index], shifted(place, place)[2:])

    for box, piece in pieces:
        opacity, area = Image.new("L", piece.size, 255), line.area(box)
        for index, tile in enumerate(line.tiles):
            if (ChunkType.ALPHA, index) in file.chunks and tile.overlap(area):
                opacity.paste(of_tile(index), shifted(line.box(tile), box))
        alpha.attach(piece, opacity)
        yield box, piece
