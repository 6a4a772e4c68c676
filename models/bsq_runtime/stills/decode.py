"""A .bsq file to its tokens, or to its picture: whole, in part, or shrunk."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import starmap

from PIL import Image

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.formats.contents import (
    FLAT,
    GREY,
    ChunkType,
    Contents,
    Header,
    inflate,
)
from bsq_runtime.media.parts import to_info
from bsq_runtime.media.picture import Box, shifted
from bsq_runtime.options import Options
from bsq_runtime.stills import alpha, curves, lossless, touches
from bsq_runtime.stills.pipeline import Piece, Pipeline
from bsq_runtime.tokens import Tokens


def decode_tokens(line: Pipeline, file: Contents) -> Tokens:
    if _is_lossless(file) and not file.header.setting:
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
        image = assemble(pieces_of(line, file, box), box, file.header.mode)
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
    pieces = ((shrunk(at), piece.reduce(factor)) for at, piece in pieces_of(line, file, outer))
    left, top, right, bottom = (edge / factor for edge in shifted(box, outer))
    image = assemble(pieces, shrunk(outer), file.header.mode)
    return image.resize(size, Image.Resampling.LANCZOS, (left, top, right, bottom))


def finished(pieces: Iterable[Piece], header: Header, parts: dict[str, bytes]) -> Iterator[Piece]:
    """The decoder's pieces in the file's mode, less alpha, and with what its parts add."""
    mode, curve = header.mode.removesuffix("A"), curves.of_file(parts)

    def one(piece: Image.Image) -> Image.Image:
        piece = piece.convert("L").convert(mode) if mode == "L" or GREY in parts else piece
        return curves.moved(piece, curve, back=True)

    pieces = ((box, one(piece)) for box, piece in pieces)
    return touches.painted(pieces, parts[FLAT], header.size) if FLAT in parts else pieces


def _is_lossless(file: Contents) -> bool:
    return all(type == ChunkType.LOSSLESS for type, _ in file.chunks)


def pieces_of(line: Pipeline, file: Contents, box: Box) -> Iterator[Piece]:
    """They cover `box`, and only the tiles that it needs are decoded."""
    area, places = line.area(box), [line.box(tile) for tile in line.tiles]

    def exact(index: int) -> Image.Image:
        return lossless.tile_of(file, index, places[index])

    def opacity(index: int) -> Image.Image:
        return alpha.decode(
            file.chunks[ChunkType.ALPHA, index], shifted(places[index], places[index])[2:]
        )

    if _is_lossless(file):
        needed = (index for index, tile in enumerate(line.tiles) if tile.overlap(area))
        return line.each(lambda index: (places[index], exact(index)), needed)
    paste_exact, paste_opacity = (
        _paster(line, file, ChunkType.LOSSLESS, exact),
        _paster(line, file, ChunkType.ALPHA, opacity),
    )

    def whole(place: Box, piece: Image.Image) -> Piece:
        if file.header.mode.endswith("A"):
            alpha.attach(piece, paste_opacity(place, Image.new("L", piece.size, 255)))
        return place, paste_exact(place, piece)

    return starmap(whole, finished(line.draw(file, box), file.header, file.parts))


def _paster(
    line: Pipeline, file: Contents, type: ChunkType, image: Callable[[int], Image.Image]
) -> Callable[[Box, Image.Image], Image.Image]:
    """What pastes the tiles of one type over a piece. A piece trails its tile, so it meets up to four."""
    image, indices = (
        lru_cache(maxsize=4)(image),
        [index for each, index in file.chunks if each == type],
    )

    def paste(box: Box, piece: Image.Image) -> Image.Image:
        for index in indices:
            if line.tiles[index].overlap(line.area(box)):
                piece.paste(image(index), shifted(line.box(line.tiles[index]), box))
        return piece

    return paste
