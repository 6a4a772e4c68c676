"""Real shots to train on, cut from clips."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bsq_runtime.errors import Error, FileError, one_line
from bsq_runtime.media.video.clip import over_white
from bsq_runtime.media.video.reading import is_clip, open_clip
from bsq_runtime.walking import files_in
from bsq_train.training.data import Pixels, evenly
from bsq_train.training.shots import HEIGHT, LENGTH, WIDTH

MAX_SHOTS = 600  # 3 GB; a larger set is sampled evenly


def load_shots(source: Path) -> Tensor:
    """Real shots from the clips in a folder tree, shrunk to wash out their own compression."""
    rng = np.random.default_rng(0)
    if not (shots := evenly(rng, _shots_in(source), MAX_SHOTS)):
        raise FileError(f"{source}: no clips of {LENGTH} frames found")
    return torch.from_numpy(np.stack(shots))


def _shots_in(source: Path) -> Iterator[Pixels]:
    for found in files_in(source):
        try:
            if not (found.problem or found.skipped) and is_clip(Path(found.path)):
                frames = (_small(frame.pixels) for frame in open_clip(Path(found.path)).frames())
                yield from (np.stack(shot) for shot in zip(*[frames] * LENGTH, strict=False))
        except Error as error:
            print(one_line(f"skipping {found.path}: {error}"))


def _small(frame: Pixels) -> Pixels:
    image = Image.fromarray(over_white(frame))
    pixels = np.asarray(image.reduce(max(1, min(image.size) // HEIGHT)))
    top, left = max(0, len(pixels) - HEIGHT) // 2, max(0, pixels.shape[1] - WIDTH) // 2
    pixels = pixels[top : top + HEIGHT, left : left + WIDTH]
    return np.pad(
        pixels, [(0, HEIGHT - len(pixels)), (0, WIDTH - pixels.shape[1]), (0, 0)], "symmetric"
    )
