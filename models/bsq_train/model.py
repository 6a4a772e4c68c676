"""The two kinds of model that become packs: plain BSQ tokens, and the residual BSQ codec.

`level` is (batch,) in [0, 1] and picks a setting, from the fewest bits to the most.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bsq_train.basis import principal_axes, start_linear_paths
from bsq_train.networks import PATCH, Decoder, Encoder, fold, pointwise, unfold
from bsq_train.prior import Prior
from bsq_train.quantizers import project, round_through, sign_through


@dataclass
class Config:
    dim: int  # channels between the encoder and the decoder
    width: list[int]  # at stride 8, then (codec only) at stride 16
    encoder_depth: list[int]
    decoder_depth: list[int]
    prior_width: int
    groups: list[int]  # channels in each of the prior's steps
    bits: list[int] = field(default_factory=list)  # tokens only: the nested code lengths


def codec_config() -> Config:
    return Config(384, [128, 192], [2, 2], [3, 2], 192, [4, 12, 24, 40, 64, 96, 144])


def tokens_config(bits: list[int]) -> Config:
    ends = sorted({*bits, *(n for n in (3, 6, 12, 18) if n < max(bits))})
    return Config(
        64, [128], [2], [4], 96, [b - a for a, b in pairwise([0, *ends])], sorted(set(bits))
    )


def build(config: Config) -> "Model":
    return Tokenizer(config) if config.bits else Codec(config)


class Model(nn.Module, ABC):
    """A `code` is (batch, channels, rows, columns): whole cells, or signs with 0 for "not sent"."""

    stages: int

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, self.stride = config, PATCH * len(config.width)
        self.encoder = Encoder(config.dim, config.width, config.encoder_depth)
        self.decoder = Decoder(config.dim, config.width, config.decoder_depth)
        self.prior = Prior(config.groups, config.prior_width, binary=bool(config.bits))

    def initialise(self, images: Tensor) -> None:
        start_linear_paths(self.encoder, self.decoder, images, sparse=self.stages > 1)

    def halo(self) -> list[int]:
        """How many tokens the encoder, and the decoder, look to each side."""
        depths = (self.config.encoder_depth, self.config.decoder_depth)
        encoder, decoder = (near * PATCH + sum(far) * self.stride for near, *far in depths)
        last_filter = self.decoder.patch if self.stride > PATCH else 0
        return [
            max(1, math.ceil(reach / self.stride)) for reach in (encoder, decoder + last_filter)
        ]

    def reconstruct(self, code: Tensor, level: Tensor) -> Tensor:
        return unfold(self.decode(code, level), self.decoder.patch)

    @abstractmethod
    def encode(self, patches: Tensor) -> Tensor:
        """The latent, which is the same at every level."""

    @abstractmethod
    def quantize(self, images: Tensor, level: Tensor, noise: float = 0.0) -> tuple[Tensor, Tensor]:
        """The code, and a stand-in for it through which the rate has a useful gradient.

        `noise` makes plain BSQ's signs random near their margin. Training takes it from 1 to 0.
        """

    @abstractmethod
    def decode(self, code: Tensor, level: Tensor, octets: bool = False) -> Tensor:
        """Patches, as `Decoder` gives them."""

    @abstractmethod
    def bits(self, code: Tensor, coded: Tensor, level: Tensor) -> Tensor:
        """Per image, what `coded` costs under the prior's predictions from `code`."""

    @abstractmethod
    def loss(self, error: Tensor, bpp: Tensor, level: Tensor) -> Tensor:
        """The trade between distortion and rate."""


class Tokenizer(Model):
    """Plain BSQ at stride 8, trained on nested prefixes of one code.

    It makes z a few coordinates at a time, each group from what the earlier signs left unexplained.
    """

    stages = 1

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        longest = config.bits[-1]
        ends = sorted({*config.bits, *range(0, min(18, longest), 3), *range(18, longest, 6)})
        self.sizes = [b - a for a, b in pairwise(ends)]
        self.down = nn.ModuleList(nn.Conv2d(config.dim, n, 3, padding=1) for n in self.sizes)
        self.up = nn.ModuleList(
            nn.Conv2d(n, config.dim, 3, padding=1, bias=False) for n in self.sizes
        )

    @torch.no_grad()
    def initialise(self, images: Tensor) -> None:
        super().initialise(images)
        left = self.encoder(fold(images, PATCH))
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

    def encode(self, patches: Tensor, noise: float = 0.0) -> Tensor:
        left, parts = self.encoder(patches), list[Tensor]()
        for index, down in enumerate(self.down):
            if parts:
                undo = -self.up[index - 1].get_parameter("weight")  # so that it is a fusable sum
                left = left + F.conv2d(sign_through(parts[-1]), undo, padding=1)
            z = down(left).float().tanh()
            # At noise 1 a sign is right on average, which makes the straight-through gradient honest.
            parts.append(z + noise * (2 * torch.rand_like(z) - 1) if noise else z)
        return torch.cat(parts, 1)

    def _setting(self, level: Tensor) -> Tensor:
        return (level * len(self.config.bits)).long().clamp(max=len(self.config.bits) - 1)

    def _snap(self, level: Tensor) -> Tensor:
        return self._setting(level) / max(1, len(self.config.bits) - 1)

    def quantize(self, images: Tensor, level: Tensor, noise: float = 0.0) -> tuple[Tensor, Tensor]:
        lengths = torch.tensor(self.config.bits, device=level.device)[self._setting(level)]
        sent = torch.arange(self.config.bits[-1], device=level.device) < lengths[:, None]
        code = sign_through(self.encode(fold(images, PATCH), noise)) * sent[..., None, None]
        return code, code

    def decode(self, code: Tensor, level: Tensor, octets: bool = False) -> Tensor:
        kernel = torch.cat([up.get_parameter("weight") for up in self.up], 1)
        return self.decoder(F.conv2d(code, kernel, padding=1).float(), self._snap(level), octets)

    def bits(self, code: Tensor, coded: Tensor, level: Tensor) -> Tensor:
        signs, (_, *logits) = self.prior.over_grid(
            code, level[:, None], 2 * self._snap(level)[:, None] - 1
        )
        logit = torch.cat(logits, -1)
        nats = (F.softplus(logit) - (signs + 1) / 2 * logit) * signs.detach().abs()
        return nats.sum((0, 2)) / math.log(2)

    def loss(self, error: Tensor, bpp: Tensor, level: Tensor) -> Tensor:
        return ((error + 4e-4).log() + bpp * (0.2 - 0.15 * self._snap(level))).mean()


class Codec(Model):
    """Residual BSQ at stride 16. Its sign stages make a uniform quantizer, computed as one rounding."""

    stages = 12
    RADIUS = 48.0
    COARSEST, SPAN = 0.8, 15.0  # the largest cell, and its ratio to the smallest

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.gain = nn.Parameter(torch.zeros(4 * config.dim))
        self.centroid = nn.Parameter(torch.zeros(config.dim))
        self.sense, self.shrink = pointwise(config.dim, 64), pointwise(64, config.dim, zero=True)

    def step(self, level: Tensor) -> Tensor:
        return self.COARSEST * torch.exp(-math.log(self.SPAN) * level)

    def _gains(self, level: Tensor, side: int) -> Tensor:
        """Per channel, for the encoder (side 0) or the decoder."""
        low, high = self.gain.view(2, 2, -1, 1, 1)[side]
        return (low + level.view(-1, 1, 1, 1) * (high - low)).exp()

    def encode(self, patches: Tensor) -> Tensor:
        return project(self.encoder(patches), self.RADIUS, dim=1)

    def to_cells(self, latent: Tensor, level: Tensor) -> Tensor:
        """Not yet rounded. A learned dead zone drops the values that are not worth their bits."""
        cells = latent * (self._gains(level, 0) / self.step(level).view(-1, 1, 1, 1))
        pull = torch.sigmoid(self.shrink(self.sense(cells.abs().clamp(max=2)).relu()) - 2)
        return cells - pull * cells.clamp(-0.75, 0.75)

    def quantize(self, images: Tensor, level: Tensor, noise: float = 0.0) -> tuple[Tensor, Tensor]:
        cells = self.to_cells(self.encode(fold(images, PATCH)), level)
        return round_through(cells), cells + (torch.rand_like(cells) - 0.5)

    def decode(self, code: Tensor, level: Tensor, octets: bool = False) -> Tensor:
        code = code.permute(0, 2, 3, 1)  # sums over the last axis are the fast ones
        gains = self._gains(level, 1).permute(0, 2, 3, 1) * self.step(level).view(-1, 1, 1, 1)
        point = (code + self.centroid * code.clamp(-1, 1)) * gains
        pole = (1 - point.square().sum(-1, keepdim=True) / self.RADIUS**2).clamp_min(0.1)
        return self.decoder((point * pole.rsqrt()).permute(0, 3, 1, 2), level, octets)

    @staticmethod
    def scale(spread: Tensor) -> Tensor:
        """Of the logistic distribution, in cells, from the prior's output."""
        return 0.04 + (2 * spread - 1).clamp(max=6).exp()

    def bits(self, code: Tensor, coded: Tensor, level: Tensor) -> Tensor:
        step = self.step(level)[:, None]
        _, (base, *outputs) = self.prior.over_grid(code, step, 2 * level[:, None] - 1)
        mean, spread = (
            torch.cat(half, -1) for half in zip(*(o.chunk(2, -1) for o in outputs), strict=True)
        )
        away, sharpness = (
            (self.prior.in_order(coded) - base - mean / step).abs(),
            1 / self.scale(spread),
        )
        mass = torch.sigmoid((0.5 - away) * sharpness) - torch.sigmoid((-0.5 - away) * sharpness)
        return -(mass + 1e-7).log2().sum((0, 2))

    def loss(self, error: Tensor, bpp: Tensor, level: Tensor) -> Tensor:
        step = self.step(level)
        costs = (bpp + 23.4 * error / step**2) * 5 * step
        return 2 * (costs + 0.05).sqrt().mean()  # so that one crop of noise cannot rule a batch
