"""Bringing a dataset's pictures or frames to one size."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from PIL import Image

from bsq_runtime.limits import check_size
from bsq_runtime.media.picture import Picture
from bsq_runtime.media.reading import read_picture
from bsq_runtime.media.video.reading import open_clip


def fit(picture: Picture, resize: int | None, crop: int | None) -> Picture:
    """Scale the short side to `resize`, then keep the central square of side `crop`.

    A picture that would be smaller than the crop is scaled up to it, so all come out alike.
    """
    width, height = picture.size
    scale = max(resize or min(width, height), crop or 0) / min(width, height)
    size = (crop, crop) if crop else (round(width * scale), round(height * scale))
    check_size(*size)
    spare = [max(0, side - kept / scale) for side, kept in zip(picture.size, size, strict=True)]
    left, top = (amount // 2 if scale == 1 else amount / 2 for amount in spare)
    box = (left, top, min(width, left + size[0] / scale), min(height, top + size[1] / scale))
    image = picture.whole().resize(size, Image.Resampling.LANCZOS, box, reducing_gap=3)
    return replace(picture, stored=image, convert=lambda piece: piece, orientation=1)


def mirrored(picture: Picture) -> Picture:
    image = picture.whole().transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return replace(picture, stored=image, convert=lambda piece: piece, orientation=1)


def fitted_frames(
    file: bytes, resize: int | None, crop: int | None, mirror: bool
) -> Iterator[np.ndarray]:
    for frame in open_clip(file).frames():
        picture = read_picture(frame.pixels)
        picture = fit(picture, resize, crop) if resize or crop else picture
        yield np.asarray((mirrored(picture) if mirror else picture).whole())
