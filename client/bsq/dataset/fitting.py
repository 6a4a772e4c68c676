"""Bringing a dataset's pictures to one size."""

from dataclasses import replace

from PIL import Image

from bsq_runtime.limits import check_size
from bsq_runtime.media.picture import Picture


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
