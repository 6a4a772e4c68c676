"""Finding the setting that meets a size or a PSNR. Both grow with the setting, nearly linearly."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from PIL import Image

from bsq_runtime.errors import UnreachableTarget
from bsq_runtime.media.picture import Box, Picture

# A PSNR under this many dB that falls with each of so many steps down is taken to keep falling.
STEADY_BELOW, STEADY_STEPS = 60, 4
EXACT = 100.0  # dB: what stands for no error at all


def last_at_most(
    measure: Callable[[int], float],
    target: float,
    count: int,
    slope: float,
    start: int | None = None,
) -> int:
    """A setting that measures at most `target` while the next measures more; -1 if the first does.

    Secant steps, starting from the typical `slope` per setting, and halving if they go astray.
    """
    low, high, guess, tried = (
        -1,
        count,
        count // 2 if start is None else start,
        list[tuple[int, float]](),
    )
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


def setting_for_size(
    bytes_at: Callable[[int, int], int], limit: int, count: int, pixels: int, effort: int
) -> int:
    """`bytes_at` takes a setting and an effort. Cheaper efforts find where the costly one starts."""
    setting = count // 2
    for tried in sorted({1, min(effort, 3), effort}):

        def measure(setting: int, effort: int = tried) -> float:
            return math.log(bytes_at(setting, effort))

        setting = last_at_most(measure, math.log(limit + 0.5), count, 3 / count, max(0, setting))
    if setting < 0:
        least = bytes_at(0, effort)
        bpp = math.ceil(8e4 * least / pixels) / 1e4
        raise UnreachableTarget(
            f"{limit} bytes is out of reach: the nearest is {least} bytes ({bpp} bpp), this image's smallest file"
        )
    return setting


def setting_for_psnr(psnr_at: Callable[[int], float], floor: float, count: int) -> int:
    """On flat or drawn pictures PSNR can fall as well as rise, so a miss at the top proves nothing."""
    setting = last_at_most(psnr_at, math.nextafter(floor, 0), count, 14 / count) + 1
    if setting < count:
        return setting
    best, missed = psnr_at(count - 1), count - 1
    for setting in reversed(range(count - 1)):
        if psnr_at(setting) >= floor:
            return setting
        best = max(best, psnr_at(setting))
        steady = psnr_at(setting) < psnr_at(setting + 1) < STEADY_BELOW
        missed = missed if steady else setting
        if missed - setting >= STEADY_STEPS:
            break
    raise UnreachableTarget(
        f"{floor:g} dB is out of reach: the nearest is {math.floor(100 * best) / 100} dB; "
        "--lossless (lossless=True in Python) keeps every pixel"
    )


def psnr(picture: Picture, pieces: Iterable[tuple[Box, Image.Image]]) -> float:
    """Of decoded pieces, over the pixels that are not fully transparent."""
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
    return min(EXACT, 10 * math.log10(255**2 * count / total)) if total else EXACT
