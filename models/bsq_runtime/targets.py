"""Finding the setting that meets a size or a PSNR. Both grow with the setting, nearly linearly."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from PIL import Image

from bsq_runtime.errors import UnreachableTarget
from bsq_runtime.picture import Box, Picture

TOLERANCE = 0.03


def last_at_most(measure: Callable[[int], float], target: float, count: int, slope: float) -> int:
    """A setting that measures at most `target` while the next measures more; -1 if the first does.

    Secant steps, starting from the typical `slope` per setting, and halving if they go astray.
    """
    low, high, guess, tried = -1, count, count // 2, list[tuple[int, float]]()
    while high - low > 1:
        value = measure(guess)
        low, high = (guess, high) if value <= target else (low, guess)
        if tried and (seen := (value - tried[-1][1]) / (guess - tried[-1][0])) > 0:
            slope = seen
        tried.append((guess, value))
        guess = (
            math.floor(guess + (target - value) / slope) if len(tried) < 7 else (low + high) // 2
        )
        guess = min(max(guess, low + 1), high - 1)
    return low


def setting_for_size(size_at: Callable[[int], int], limit: int, count: int, pixels: int) -> int:
    setting = last_at_most(lambda s: math.log(size_at(s)), math.log(limit + 0.5), count, 3 / count)
    if setting < 0 or (setting == count - 1 and size_at(setting) < limit * (1 - TOLERANCE)):
        size, end = size_at(max(setting, 0)), "smallest" if setting < 0 else "largest"
        bpp = math.ceil(8e4 * size / pixels) / 1e4
        raise UnreachableTarget(
            f"{limit} bytes is out of reach: the nearest is {size} bytes ({bpp} bpp), this image's {end} file"
        )
    return setting


def setting_for_psnr(psnr_at: Callable[[int], float], floor: float, count: int) -> int:
    setting = last_at_most(psnr_at, math.nextafter(floor, 0), count, 14 / count) + 1
    if setting == count:
        best = math.floor(100 * psnr_at(count - 1)) / 100
        raise UnreachableTarget(
            f"{floor:g} dB is out of reach: the nearest is {best} dB, at the highest quality"
        )
    return setting


def psnr(picture: Picture, pieces: Iterable[tuple[Box, Image.Image]]) -> float:
    """Of decoded pieces, over the pixels that are not fully transparent. 100 dB at most."""
    total, count = 0, 0
    for box, piece in pieces:
        region = picture.region(box)
        error = np.asarray(region.convert(piece.mode)).astype(np.int16) - np.asarray(piece)
        if region.mode.endswith("A"):
            error = error[np.asarray(region.getchannel("A")) > 0]
        total, count = (
            total + int(np.square(error, dtype=np.int32).sum(dtype=np.int64)),
            count + error.size,
        )
    return min(100.0, 10 * math.log10(255**2 * count / total)) if total else 100.0
