"""The tokenizer: plain BSQ at stride 8, trained on nested prefixes of one code."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bsq_train.backbones.basis import principal_axes, start_linear_paths
from bsq_train.backbones.convolutional import PATCH
from bsq_train.backbones.layers import fold
from bsq_train.models.base import Config, Lesson, Model, spread
from bsq_train.priors.alphabets import Signs
from bsq_train.priors.network import Prior
from bsq_train.quantizers import BSQ


def tokens_config(bits: list[int]) -> Config:
    ends = sorted({*bits, *(n for n in (3, 6, 12, 18) if n < max(bits))})
    groups = [b - a for a, b in pairwise([0, *ends])]
    return Config(64, [128], [2], [4], 96, groups, sorted(set(bits)))


class Tokenizer(Model):
    """It makes z a few coordinates at a time, each group from what the earlier signs left unexplained."""

    kind, alphabet, ssim = "plain", Signs(), 0.0
    lengths: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        longest = config.bits[-1]
        ends = sorted({*config.bits, *range(0, min(18, longest), 3), *range(18, longest, 6)})
        self.sizes, self.quantizer = [b - a for a, b in pairwise(ends)], BSQ(longest)
        self.prior = Prior(config.groups, config.prior_width, binary=True)
        self.down = nn.ModuleList(nn.Conv2d(config.dim, n, 3, padding=1) for n in self.sizes)
        self.up = nn.ModuleList(
            nn.Conv2d(n, config.dim, 3, padding=1, bias=False) for n in self.sizes
        )
        self.register_buffer("lengths", torch.tensor(config.bits), persistent=False)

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
        encoder, decoder = super().halo()
        return [encoder + 2 * len(self.sizes) - 1, decoder + 1]

    def settings(self) -> tuple[Tensor, list[int]]:
        return torch.linspace(0, 1, len(self.config.bits)), self.config.bits

    def encode(self, patches: Tensor, noise: Tensor | None = None) -> Tensor:
        left, _ = self.encoder(patches)
        parts: list[Tensor] = []
        for index, down in enumerate(self.down):
            if parts:
                undo = -self.up[index - 1].get_parameter("weight")  # so that it is a fusable sum
                left = left + F.conv2d(self.quantizer.signs(parts[-1]), undo, padding=1)
            z = down(left).float().tanh()
            # At noise 1 a sign is right on average, which makes the straight-through gradient honest.
            parts.append(z if noise is None else z + noise * (2 * torch.rand_like(z) - 1))
        return torch.cat(parts, 1)

    def to_values(self, latent: Tensor, level: Tensor) -> Tensor:
        return latent > 0

    def quantize(self, images: Tensor, level: Tensor, noise: Tensor | None = None) -> Tensor:
        lengths = self.lengths[(level * (len(self.lengths) - 1)).round().long()]
        sent = torch.arange(self.config.bits[-1], device=level.device) < lengths[:, None]
        return self.quantizer.signs(self.encode(fold(images, PATCH), noise)) * sent[..., None, None]

    def decode(self, code: Tensor, level: Tensor, octets: bool = False) -> Tensor:
        kernel = torch.cat([up.get_parameter("weight") for up in self.up], 1)
        return self.decoder(F.conv2d(code, kernel, padding=1).float(), level, octets)

    def loss(self, images: Tensor, lesson: Lesson) -> Tensor:
        count = len(self.lengths)
        level = (spread(images) * count).floor().clamp(max=count - 1) / max(1, count - 1)
        with torch.set_grad_enabled(not lesson.prior_only):
            code = self.quantize(images, level, lesson.noise)
        bpp = lesson.rate_weight * self.bits(code, level) / images[0, 0].numel()
        cost = bpp * (0.2 - 0.15 * level)
        if not lesson.prior_only:
            cost = cost + (lesson.distortion(self.reconstruct(code, level), images) + 4e-4).log()
        return cost.mean()
