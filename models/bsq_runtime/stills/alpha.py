"""Transparency: kept exactly, one tile at a time, while the colour it hides is dropped."""

import numpy as np
from PIL import Image

from bsq_runtime.formats.contents import damaged, deflate, inflate

_CELL = 8  # regions start on multiples of this, so every tile fills a shared pixel alike


def encode(alpha: Image.Image) -> bytes:
    """Each row less the one above, deflated. Empty for an opaque tile."""
    if alpha.getextrema() == (255, 255):
        return b""
    return deflate(np.diff(np.asarray(alpha), axis=0, prepend=np.uint8(0)).tobytes())


def decode(data: bytes, size: tuple[int, int]) -> Image.Image:
    width, height = size
    steps = np.frombuffer(inflate(data, width * height), np.uint8)
    if len(steps) != width * height:
        raise damaged("its alpha has the wrong length")
    return Image.fromarray(steps.reshape(height, width).cumsum(0, np.uint8))


def attach(piece: Image.Image, alpha: Image.Image) -> None:
    """Give a decoded piece its alpha, and make what that hides black."""
    piece.paste(0, mask=alpha.point([255] + [0] * 255))
    piece.putalpha(alpha)


def hide(region: Image.Image) -> Image.Image:
    """With black under its fully transparent pixels, as a decoded picture has."""
    if region.mode.endswith("A"):
        attach(region := region.copy(), region.getchannel("A"))
    return region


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
