"""A tile's exact pixels, as a lossless WebP file."""

import io
from importlib import import_module

from PIL import Image

from bsq_runtime.formats.contents import damaged


def encode(tile: Image.Image) -> bytes:
    tile = tile.convert("RGBA" if tile.mode.endswith("A") else "RGB")
    tile.info = {}
    tile.save(file := io.BytesIO(), "WEBP", lossless=True, exact=True)
    return file.getvalue()


def decode(data: bytes, size: tuple[int, int], mode: str) -> Image.Image:
    sides = int.from_bytes(data[21:25], "little")  # checked first: opening allocates the canvas
    if data[12:16] != b"VP8L" or (sides % 2**14 + 1, (sides >> 14) % 2**14 + 1) != size:
        raise damaged("a lossless tile has the wrong size")
    try:
        tile = import_module("PIL.WebPImagePlugin").WebPImageFile(io.BytesIO(data)).convert(mode)
    except (OSError, SyntaxError, EOFError) as error:
        raise damaged("a lossless tile does not decode") from error
    tile.info = {}
    return tile
