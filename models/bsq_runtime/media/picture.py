"""An image as its viewer shows it, handed out one region at a time.

Turning, scaling and colour conversion happen per region, so a huge image is never copied whole.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bsq_runtime.errors import InvalidArgument

Box = tuple[int, int, int, int]  # left, top, right, bottom
Convert = Callable[[Image.Image], Image.Image]
MODES = ("L", "LA", "RGB", "RGBA")  # by number of channels

# EXIF orientation: the turn that makes the stored image upright, and what it does to a box
# (swap the axes, then mirror the stored x, the stored y).
_TURNS = {
    2: (Image.Transpose.FLIP_LEFT_RIGHT, False, True, False),
    3: (Image.Transpose.ROTATE_180, False, True, True),
    4: (Image.Transpose.FLIP_TOP_BOTTOM, False, False, True),
    5: (Image.Transpose.TRANSPOSE, True, False, False),
    6: (Image.Transpose.ROTATE_270, True, False, True),
    7: (Image.Transpose.TRANSVERSE, True, True, True),
    8: (Image.Transpose.ROTATE_90, True, True, False),
}


@dataclass
class Picture:
    stored: Image.Image
    mode: str  # one of MODES: what `convert` makes of a piece of `stored`
    convert: Convert = lambda piece: piece
    orientation: int = 1
    parts: dict[str, bytes] = field(default_factory=dict)  # keyed as in `Image.info`
    notes: list[str] = field(default_factory=list)  # what the user should know was lost
    inexact: list[str] = field(default_factory=list)  # those of them that changed the samples

    @property
    def size(self) -> tuple[int, int]:
        width, height = self.stored.size
        return (height, width) if self.orientation in (5, 6, 7, 8) else (width, height)

    def region(self, box: Box) -> Image.Image:
        """Part of the upright image, in `mode`."""
        if self.orientation not in _TURNS:
            return self.convert(self.stored.crop(box))
        turn, swap, mirror_x, mirror_y = _TURNS[self.orientation]
        left, top, right, bottom = (box[1], box[0], box[3], box[2]) if swap else box
        if mirror_x:
            left, right = self.stored.width - right, self.stored.width - left
        if mirror_y:
            top, bottom = self.stored.height - bottom, self.stored.height - top
        return self.convert(self.stored.crop((left, top, right, bottom))).transpose(turn)

    def strips(self) -> list[Box]:
        """Boxes of about a megapixel that cover the image from top to bottom."""
        width, height = self.size
        rows = max(1, 2**20 // width)
        return [(0, top, width, min(top + rows, height)) for top in range(0, height, rows)]

    def check_exact(self) -> None:
        if self.inexact:
            raise InvalidArgument(f"the pixels cannot be kept exactly: {', '.join(self.inexact)}")

    def whole(self) -> Image.Image:
        image = Image.new(self.mode, self.size)
        for box in self.strips():
            image.paste(self.region(box), box)
        return image


def rgb_array(image: Image.Image) -> NDArray[np.uint8]:
    """(height, width, 3), with grey repeated and alpha left out."""
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def shifted(box: Box, within: Box) -> Box:
    """`box`, measured from the corner of `within`."""
    return box[0] - within[0], box[1] - within[1], box[2] - within[0], box[3] - within[1]


def from_samples(
    samples: NDArray[Any], top: float, convert: Callable[[NDArray[Any]], NDArray[Any]] | None = None
) -> Image.Image:
    """8 bits from deeper samples, a strip at a time: scaled from `top`, unless `convert` does it."""
    height, width, channels = (samples := np.atleast_3d(samples)).shape
    image = Image.new(MODES[channels - 1], (width, height))
    for box in Picture(image, image.mode).strips():
        rows = samples[box[1] : box[3]]
        rows = convert(rows) if convert else np.nan_to_num(rows * np.float32(255 / top) + 0.5)
        octets = rows.clip(0, 255).astype(np.uint8).tobytes()
        image.paste(Image.frombytes(image.mode, shifted(box, box)[2:], octets), box)
    return image
