"""A PNG of nearly linear light is coded on sRGB's curve, and put back on its own when it is decoded.

Coded as they are, its shadows would have few levels, and a viewer would magnify every error in them.
"""

import numpy as np
from PIL import Image

from bsq_runtime.formats.contents import ON_SRGB_CURVE, inflate
from bsq_runtime.media import profiles
from bsq_runtime.media.parts import Parts

NEARLY_LINEAR = 1.6  # a gamma under this


def applies_to(parts: Parts) -> bool:
    own = "png_colour" in parts and "icc_profile" not in parts
    return own and _gamma(parts["png_colour"]) < NEARLY_LINEAR


def of_file(parts: dict[str, bytes]) -> bytes:
    """From a .bsq file's parts: the PNG's colour, if the picture was moved off its curve."""
    return inflate(parts["png_colour"]) if parts.keys() >= {ON_SRGB_CURVE, "png_colour"} else b""


def moved(piece: Image.Image, png_colour: bytes, back: bool = False) -> Image.Image:
    """From the PNG's curve to sRGB's, or back. Alpha stays, and so does all else without a curve."""
    if not png_colour:
        return piece
    own = np.linspace(0, 1, 2**16)
    srgb = profiles.srgb_signal(own ** _gamma(png_colour))
    table = np.interp(np.arange(256) / 255, *((srgb, own) if back else (own, srgb)))
    clear = piece.mode.endswith("A")
    colours = np.rint(255 * table).astype(int).tolist() * (len(piece.mode) - clear)
    return piece.point(colours + list(range(256)) * clear)


def _gamma(png_colour: bytes) -> float:
    return profiles.of_png(png_colour)[1][0]
