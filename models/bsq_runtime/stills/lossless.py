"""A tile's exact pixels, as a lossless WebP file."""

import io
import math
from importlib import import_module

import numpy as np
from PIL import Image

from bsq_runtime.entropy.coder import Array
from bsq_runtime.formats.contents import ChunkType, Contents, damaged
from bsq_runtime.media.picture import Box, shifted

ROWS_A_SAMPLE = 13  # a prime, so that it keeps step with no pattern


def encode(tile: Image.Image) -> bytes:
    tile = tile.convert("RGBA" if tile.mode.endswith("A") else "RGB")
    tile.info = {}
    tile.save(file := io.BytesIO(), "WEBP", lossless=True, exact=True)
    return file.getvalue()


def least_bytes(pixels: Array) -> float:
    """Fewer than `encode` is likely to need for RGB pixels, judged quickly from some of their rows.

    A pixel that follows from its neighbours is free, and so is one that was seen with the same ones.
    """
    rows = np.arange(1, len(pixels), ROWS_A_SAMPLE)
    row, above = (pixels[at] @ np.array([1, 2**8, 2**16]) for at in (rows, rows - 1))
    own, left, up = row[:, 1:], row[:, :-1], above[:, 1:]
    new = (own != left) & (own != up) & (own - left != up - above[:, :-1])
    own, left, up = own[new], left[new], up[new]
    share = _distinct(own << 39 ^ left << 20 ^ up) / max(1, new.size)
    likely = pixels[..., 0].size * share * math.log2(1 + _distinct(own)) / 8
    return likely * (0.15 + 0.5 * share)  # a drawing repeats itself more than a sample shows


def _distinct(numbers: Array) -> int:
    return int(np.count_nonzero(np.diff(np.sort(numbers))))


def tile_of(file: Contents, index: int, box: Box) -> Image.Image:
    return decode(file.chunks[ChunkType.LOSSLESS, index], shifted(box, box)[2:], file.header.mode)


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
