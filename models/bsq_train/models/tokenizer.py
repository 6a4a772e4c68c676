"""The tokenizer: plain BSQ at stride 8, trained on nested prefixes of one code."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bsq_train.backbones.basis import principal_axes, start_linear_paths
from bsq_train.backbones.convolutional import PATCH, Decoder, Encoder
from bsq_train.backbones.layers import fold
from bsq_train.models.base import Config
from bsq_train.models.one_grid import Plain
from bsq_train.quantizers.codes import jittered


def prior_groups(bits: list[int]) -> list[int]:
    ends = sorted({*bits, *(n for n in (3, 6, 12, 18) if n < max(bits))})
    return [b - a for a, b in pairwise([0, *ends])]


def tokens_config(bits: list[int]) -> Config:
    return Config(64, [128], [2], [4], 96, prior_groups(bits), sorted(set(bits)))


class Tokenizer(Plain):
    """It makes z a few coordinates at a time, each group from what the earlier signs left unexplained."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.encoder = Encoder(config.dim, config.width, config.encoder_depth)
        self.decoder = Decoder(config.dim, config.width, config.decoder_depth)
        self.stride, self.patches = self.encoder.stride, (PATCH, self.decoder.patch)
        longest = config.bits[-1]
        ends = sorted({*config.bits, *range(0, min(18, longest), 3), *range(18, longest, 6)})
        self.sizes = [b - a for a, b in pairwise(ends)]
        self.down = nn.ModuleList(nn.Conv2d(config.dim, n, 3, padding=1) for n in self.sizes)
        self.up = nn.ModuleList(
            nn.Conv2d(n, config.dim, 3, padding=1, bias=False) for n in self.sizes
        )

    @torch.no_grad()
    def initialise(self, images: Tensor) -> None:
        start_linear_paths(self.encoder, self.decoder, images, sparse=False)
        left, _ = self.encoder(fold(images, PATCH))
        for down, up, count in zip(self.down, self.up, self.sizes, strict=True):
            axes = principal_axes(left, count)
            size = F.conv2d(left, axes[..., None, None]).abs().mean((0, 2, 3))[:, None]
            down.get_parameter("bias").zero_()
            down.get_parameter("weight").zero_()[:, :, 1, 1] = axes / size
            up.get_parameter("weight").zero_()[:, :, 1, 1] = (axes * size).T
            left = left - up(down(left).sign())

    def halo(self) -> list[int]:
        return [self.encoder.halo + 2 * len(self.sizes) - 1, self.decoder.halo + 1]

    def encode(self, patches: Tensor, noise: Tensor | None = None) -> Tensor:
        left, _ = self.encoder(patches)
        parts: list[Tensor] = []
        for index, down in enumerate(self.down):
            if parts:
                undo = -self.up[index - 1].get_parameter("weight")  # so that it is a fusable sum
                left = left + F.conv2d(self.quantizer.signs(parts[-1]), undo, padding=1)
            parts.append(jittered(down(left).to(patches.dtype).tanh(), noise))
        return torch.cat(parts, 1)

    def decode(self, code: Tensor, level: Tensor, octets: bool = False) -> Tensor:
        kernel = torch.cat([up.get_parameter("weight") for up in self.up], 1)
        return self.decoder(F.conv2d(code, kernel, padding=1).to(code.dtype), level, octets)
