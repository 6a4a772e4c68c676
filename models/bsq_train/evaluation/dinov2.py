"""DINOv2 (Oquab et al., 2023) as a judge. Nothing here is trained against it."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import AutoModel

from bsq_train.training.data import as_images
from bsq_train.training.trainer import fast_dtype

SIDE, BATCH = 224, 16
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Dinov2:
    def __init__(self, device: torch.device) -> None:
        self.device, self.dtype = device, fast_dtype(device)
        self.network = AutoModel.from_pretrained("facebook/dinov2-small").to(device, self.dtype)

    @torch.no_grad()
    def features(self, pixels: Tensor) -> Tensor:
        """uint8 (batch, height, width, 3) to (batch, 1 + patches, 384). The first sums up the picture."""
        mean, deviation = (torch.tensor(numbers).view(3, 1, 1) for numbers in (MEAN, DEVIATION))
        images = ((as_images(pixels) + 0.5 - mean) / deviation).to(self.device, self.dtype)
        return self.network(images).last_hidden_state.float().cpu()

    def summaries(self, pictures: Iterable[Image.Image]) -> Tensor:
        resized = (np.asarray(p.resize((SIDE, SIDE), Image.Resampling.BICUBIC)) for p in pictures)
        batches = iter(lambda: list(islice(resized, BATCH)), [])
        return torch.cat([self.features(torch.from_numpy(np.stack(b)))[:, 0] for b in batches])


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """Squared, between the Gaussians fitted to two sets of (count, features)."""
    ours, theirs = (x.double().T.cov() for x in (first, second))
    values, axes = torch.linalg.eigh(ours)
    root = axes * values.clamp_min(0).sqrt()
    shared = torch.linalg.eigvalsh(root.T @ theirs @ root).clamp_min(0).sqrt().sum()
    apart = (first.mean(0) - second.mean(0)).square().sum()
    return float(apart + ours.trace() + theirs.trace() - 2 * shared)
