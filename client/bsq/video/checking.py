"""Whether a clip's .bsq file is whole, and how near it is to its original."""

import math
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from bsq.video.calls import ClipCall
from bsq.video.playing import opened
from bsq_runtime.errors import InvalidArgument
from bsq_runtime.files import open_clip_file, read_start
from bsq_runtime.formats.video import VideoFile, is_video
from bsq_runtime.media.video.clip import over_white
from bsq_runtime.media.video.reading import open_clip
from bsq_runtime.media.video.writing import Film
from bsq_runtime.stills.targets import EXACT


def verify(call: ClipCall, source: Path | bytes, original: Any) -> float | None:
    if is_video(read_start(source)):
        with open_clip_file(source) as file:
            VideoFile(file).check()
    with opened(call, source) as film:
        if original is not None:
            return psnr(film, original)
        for _ in film.frames:
            pass
    return None


def psnr(film: Film, original: Any) -> float:
    """Of all frames together, over white."""
    total = 0
    for ours, theirs in zip_longest(film.frames, open_clip(original, skip_damaged=True).frames()):
        if not (ours and theirs):
            more = "fewer" if ours else "more"
            raise InvalidArgument(f"it has {film.count} frames, and its original has {more}")
        if (size := theirs.pixels.shape[1::-1]) != film.size:
            raise InvalidArgument(
                "it is {}x{} pixels, and its original is {}x{}".format(*film.size, *size)
            )
        error = over_white(ours.pixels).astype(np.int16) - over_white(theirs.pixels)
        total += int(np.square(error, dtype=np.int32).sum(dtype=np.int64))
    samples = 3 * film.count * math.prod(film.size)
    return min(EXACT, 10 * math.log10(255**2 * samples / total)) if total else EXACT
