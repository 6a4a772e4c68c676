"""Transparency: kept exactly, one tile at a time, while the colour it hides is dropped."""

import numpy as np
from PIL import Image

from bsq_runtime.container import deflate, inflate
from bsq_runtime.errors import DamagedFile
from bsq_runtime.picture import Box

_CELL = 8  # regions start on multiples of this, so every tile fills a shared pixel alike


def encode(alpha: Image.Image) -> bytes:
    """Each row less the one above, deflated. Empty for an opaque tile."""
    if alpha.getextrema() == (255, 255):
        return b""
    return deflate(np.diff(np.asarray(alpha), axis=0, prepend=np.uint8(0)).tobytes())


def attach(image: Image.Image, box: Box, data: bytes) -> None:
    """Give a tile of a decoded, opaque image its alpha, and make what that hides black."""
    if not data:
        return
    tile = image.crop(box)
    steps = np.frombuffer(inflate(data, tile.width * tile.height), np.uint8)
    if len(steps) != tile.width * tile.height:
        raise DamagedFile("the .bsq file is damaged: its alpha has the wrong length")
    alpha = steps.reshape(tile.height, tile.width).cumsum(0, np.uint8)
    tile.paste(0, mask=Image.fromarray(alpha == 0))
    tile.putalpha(Image.fromarray(alpha))
    image.paste(tile, box)


def fill_hidden(region: Image.Image) -> Image.Image:
    """RGB, with each fully transparent pixel replaced by the mean of the visible ones in its cell."""
    visible = region.getchannel("A").point([0] + [255] * 255)
    colour = region.convert("RGB")
    if visible.getextrema()[0]:
        return colour
    weighted = colour.copy()
    weighted.putalpha(visible)
    means = weighted.reduce(_CELL).convert("RGB")  # `reduce` weighs by alpha
    backdrop = means.resize((means.width * _CELL, means.height * _CELL), Image.Resampling.NEAREST)
    return Image.composite(colour, backdrop.crop((0, 0, *colour.size)), visible)
