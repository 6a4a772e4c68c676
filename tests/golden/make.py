"""Writes golden files for each shipped pack that has none. Those of a released pack stay for good.

A clip's frames stand one above another in its picture.

PYTHONPATH=tests python tests/golden/make.py
"""

from pathlib import Path

import numpy as np
from PIL import Image

import bsq
from bsq_runtime.video.cutting import is_for_clips
from support import panning, photo

client, exif = bsq.Client(device="cpu"), Image.Exif()
exif[271] = "maker"
two_tiles = Image.fromarray(
    np.dstack([photo(1040, 18), np.tile(np.arange(1040) % 256, (18, 1)).astype(np.uint8)])
)
two_tiles.info = {"exif": exif.tobytes(), "xmp": b"<x:xmpmeta/>"}


def write_clip(pack):
    if (path := Path(__file__).with_name(f"{pack.id}-0.bsq")).exists():
        return
    tokens = client.tokenize_video(panning(pack.frames + 2, 45, 20), model=pack.id)
    tokens.save(path.with_suffix(".npz"))
    path.write_bytes(client.compress_tokens(tokens))
    Image.fromarray(np.vstack(list(client.detokenize_video(tokens)))).save(path.with_suffix(".png"))


def write_video(pack):
    """Motion both ways, a repeated frame and a cut, at each end of the range and between."""
    shot = panning(19, 45, 36)
    frames = np.concatenate([shot, shot[-1:], 255 - shot[:3, ::-1]])
    for number, quality in enumerate((1, 70, 100)):
        if not (path := Path(__file__).with_name(f"{pack.id}-{number}.bsq")).exists():
            client.compress_video(frames, quality, model=pack.id, output=path)
            shown = np.vstack(list(client.decompress_video(path)))
            Image.fromarray(shown).save(path.with_suffix(".png"))


for pack in client.info().packs:
    if is_for_clips(pack):
        (write_clip if pack.frames else write_video)(pack)
        continue
    targets = [{"bits_per_token": n} for n in pack.bits_per_token] or [
        {"quality": q} for q in (1, 70, 100)
    ]
    for number, (image, target) in enumerate(
        [*((photo(101, 87), t) for t in targets), (two_tiles, targets[0])]
    ):
        if not (path := Path(__file__).with_name(f"{pack.id}-{number}.bsq")).exists():
            path.write_bytes(client.compress(image, model=pack.id, **target))
            client.decompress_tokens(path).save(path.with_suffix(".npz"))
            path.with_suffix(".png").write_bytes(client.decompress(path, format="png"))
