"""Token packs on photographs, at each of their last prefixes.

    python benchmarks/tokenizers_quality.py PHOTOS SHEET.png tokens scales [PACK ...]

The DINOv2 distance is one less the cosine between patches' features, in the central 448x448 pixels.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from harness import load
from PIL import Image

import bsq
from bsq_train.evaluation.dinov2 import Dinov2
from bsq_train.evaluation.evaluate import Judge
from bsq_train.evaluation.report import crop, table
from bsq_train.generator.sampling import sheet
from bsq_train.training.lpips import Lpips
from bsq_train.training.trainer import fast_dtype

CPU, SIDE = torch.device("cpu"), 448


def features(network: Dinov2, pixels: np.ndarray) -> torch.Tensor:
    top, left = (max(0, side - SIDE) // 2 for side in pixels.shape[:2])
    return network.features(torch.tensor(pixels[None, top : top + SIDE, left : left + SIDE]))[0, 1:]


if __name__ == "__main__":
    photos, output, *packs = sys.argv[1:]
    client, lpips, dinov2 = bsq.Client(device="cpu"), Lpips(fast_dtype(CPU)), Dinov2(CPU)
    scores, shown = defaultdict(list), []
    for number, photo in enumerate(load(Path(photos))):
        judge, seen, crops = Judge(photo.copy(), lpips, CPU), features(dinov2, photo), [crop(photo)]
        for pack in packs:
            tokens = client.tokenize(photo, model=pack)
            for count in range(max(1, len(tokens.scales) - 2), len(tokens.scales) + 1):
                drawn = np.array(client.detokenize(part := tokens.first(count), model=pack))
                size = len(client.compress_tokens(part, model=pack))
                raw = sum(scale.values.size for scale in part.scales) / photo[..., 0].size
                apart = 1 - torch.cosine_similarity(features(dinov2, drawn), seen).mean().item()
                scores[pack, count].append([raw, *judge.score(size, drawn), apart])
                crops.append(crop(drawn))
        shown += [Image.fromarray(each) for each in crops] * (number % 6 == 4)
    styles = (".3f", ".3f", ".2f", ".3f", ".3f", ".3f")
    rows = ([*key, *map(format, np.mean(each, 0), styles)] for key, each in scores.items())
    print(
        table(
            ["pack", "scales", "raw bpp", "coded bpp", "PSNR", "MS-SSIM", "LPIPS", "DINOv2"], rows
        )
    )
    sheet(shown, len(crops)).save(output)
