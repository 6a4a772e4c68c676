"""A generator's inpainting against a smooth fill: python benchmarks/holes.py GEN PHOTOS SHEET.png

Each photograph gets four square holes. LPIPS (VGG) is taken on the square twice as wide around each.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from harness import load
from PIL import Image

from bsq_train.generator.inpainting import inpaint, smooth_fill
from bsq_train.generator.sampling import REPAIR_TEMPERATURE, Manner, open_sampler, random_for, sheet
from bsq_train.training.data import as_images
from bsq_train.training.lpips import Lpips

HOLE = 64

if __name__ == "__main__":
    generator, photos, output = map(Path, sys.argv[1:])
    sampler, _ = open_sampler(
        generator, None, Manner(temperature=REPAIR_TEMPERATURE), torch.device("cpu")
    )
    rng, lpips, scores, shown = np.random.default_rng(0), Lpips(), [], []
    mask = np.pad(np.ones((HOLE, HOLE), bool), HOLE // 2)
    for number, photo in enumerate(photo for photo in load(photos) for _ in range(4)):
        top, left = rng.integers(np.subtract(photo.shape[:2], 2 * HOLE))
        crop = photo[top : top + 2 * HOLE, left : left + 2 * HOLE].copy()
        film = smooth_fill(torch.from_numpy(crop).permute(2, 0, 1).float(), torch.from_numpy(mask))
        smooth = film.round().byte().permute(1, 2, 0).numpy()
        ours = inpaint(sampler, crop, mask, sampler.network.no_label, random_for(0, number))
        images = as_images(torch.from_numpy(np.stack([crop, smooth, ours])))
        scores.append(lpips(images[1:], images[:1]))
        shown += [(crop, smooth, ours)] * (number % 12 == 0)
    smooth, ours = torch.stack(scores).T
    print(f"smooth fill {smooth.mean():.3f}, generator {ours.mean():.3f}")
    print(f"the generator is better on {(ours < smooth).sum()} of {len(ours)} holes")
    sheet([Image.fromarray(p) for row in zip(*shown, strict=True) for p in row], len(shown)).save(
        output
    )
