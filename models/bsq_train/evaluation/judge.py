"""How near a decoded image is to its original."""

import io
import math
from functools import cache, partial

import numpy as np
import torch
from PIL import Image
from pytorch_msssim import ms_ssim
from ssimulacra2 import compute_ssimulacra2

from bsq_train.training.data import Pixels, as_images
from bsq_train.training.lpips import Lpips

SIDE = 768  # of a larger image, LPIPS and SSIMULACRA2 see the centre: both are slow


class Judge:
    """Has a method for each metric. One that the image is too small for gives NaN."""

    def __init__(self, original: Pixels, network: Lpips | None, device: torch.device) -> None:
        self.original, self.network, self.device = original, network, device
        self._reference = cache(partial(self._features, original))

    def psnr(self, decoded: Pixels) -> float:
        error = np.square(decoded.astype(np.float32) - self.original).mean()
        return 10 * math.log10(255**2 / max(error, 255**2 / 1e10))

    def ms_ssim(self, decoded: Pixels) -> float:
        if min(decoded.shape[:2]) <= 160:
            return math.nan
        pair = (self._tensor(pixels) + 0.5 for pixels in (decoded, self.original))
        return float(ms_ssim(*pair, data_range=1))

    def ssimulacra2(self, decoded: Pixels) -> float:
        if min(decoded.shape[:2]) < 16:
            return math.nan
        files = io.BytesIO(), io.BytesIO()
        for pixels, file in zip((self.original, decoded), files, strict=True):
            Image.fromarray(_centre(pixels)).save(file, "PPM")
        return float(compute_ssimulacra2(*files))

    @torch.no_grad()
    def lpips(self, decoded: Pixels) -> float:
        if not self.network or min(decoded.shape[:2]) < 16:
            return math.nan
        return float(self.network.distance(self._reference(), self._features(decoded)))

    def _tensor(self, pixels: Pixels) -> torch.Tensor:
        return as_images(torch.from_numpy(pixels)[None].to(self.device))

    def _features(self, pixels: Pixels) -> list[torch.Tensor]:
        assert self.network
        return self.network.features(self._tensor(_centre(pixels)))


def _centre(pixels: Pixels) -> Pixels:
    top, left = (max(0, side - SIDE) // 2 for side in pixels.shape[:2])
    return pixels[top : top + SIDE, left : left + SIDE]
