"""Infinity's tokenizer (Han et al., 2024): each scale is the signs of what is left, shrunk to its grid."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bsq_runtime.networks.tiling import Grid
from bsq_runtime.packs.schedules import Ladders
from bsq_train.backbones.resnet import Layer, network
from bsq_train.models.base import Config
from bsq_train.models.pyramid import Pyramid
from bsq_train.models.tokenizer import prior_groups
from bsq_train.quantizers.codes import sign_through

_LADDERS = """
1x1 2x2 4x4 6x6 8x8 12x12 16x16 20x20 24x24 32x32 40x40 48x48 64x64
1x1 2x2 3x3 5x4 10x8 15x12 20x16 25x20 30x24 35x28 45x36 55x44 70x56
1x1 2x2 4x3 8x6 12x9 16x12 20x15 24x18 28x21 36x27 48x36 60x45 72x54
1x1 2x2 3x2 6x4 9x6 15x10 21x14 27x18 33x22 39x26 48x32 63x42 78x52
1x1 2x2 3x3 7x4 11x6 14x8 21x12 28x16 35x20 42x24 56x32 70x40 84x48
1x1 2x2 4x2 6x3 10x5 16x8 22x11 30x15 38x19 46x23 60x30 74x37 90x45
1x1 2x2 5x2 10x4 15x6 20x8 25x10 30x12 40x16 50x20 65x26 80x32 100x40
1x1 2x2 6x2 9x3 15x5 21x7 27x9 36x12 45x15 54x18 72x24 90x30 111x37
"""  # the published grids
SPAN, HALO = 65, 8  # its norms see the whole picture, so each published size must go in whole


def infinity_config(encoder: list[Layer], decoder: list[Layer]) -> Config:
    bits, details = [encoder[-1][2]], {"encoder": encoder, "decoder": decoder}
    return Config(bits[0], [], [], [], 96, prior_groups(bits), bits, 0, "infinity", details)


def _grid(text: str) -> Grid:
    rows, columns = text.split("x")
    return int(rows), int(columns)


def _averaging(after: int, before: int, like: Tensor) -> Tensor:
    """(after, before): adaptive average pooling as a matrix, which a graph can build for any size."""
    outputs = torch.arange(after, device=like.device)[:, None]
    inputs = torch.arange(before, device=like.device)
    inside = ((inputs + 1) * after > outputs * before) & (inputs * after < (outputs + 1) * before)
    return inside.to(like.dtype) / inside.to(like.dtype).sum(1, keepdim=True)


class Infinity(Pyramid):
    patches, span = (1, 1), SPAN
    schedule = Ladders([list(map(_grid, line.split())) for line in _LADDERS.strip().splitlines()])

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.encoder, self.decoder = (network(config.details[n]) for n in ("encoder", "decoder"))
        self.stride = 2 ** sum(kind == "halve" for kind, _, _ in config.details["encoder"])

    def halo(self) -> list[int]:
        return [HALO, HALO]

    def encode(self, patches: Tensor) -> Tensor:
        return self.encoder(2 * patches)

    def add(
        self, index: int, total: Tensor, latent: Tensor | None, given: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        signs = given
        if latent is not None:
            down, across = (_averaging(given.shape[n], total.shape[n], total) for n in (2, 3))
            left = down @ (latent - total.detach()) @ across.T
            signs = torch.where(
                given == 0, sign_through(F.normalize(left.to(total.dtype), dim=1)), given
            )
        part = F.interpolate(signs * self.length**-0.5, total.shape[2:], mode="bilinear")
        return signs, total + part

    def decode(self, total: Tensor, count: Tensor, octets: bool = False) -> Tensor:
        drawn = self.decoder(total)
        return drawn * 127.5 + 128 if octets else drawn / 2
