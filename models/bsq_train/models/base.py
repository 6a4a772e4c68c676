"""What training and export ask of a model. `level` is (batch,), and grows from 0 with the bits spent."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from bsq_train.backbones.convolutional import PATCH, Decoder, Encoder
from bsq_train.backbones.layers import unfold
from bsq_train.priors.alphabets import Alphabet
from bsq_train.priors.network import Prior, in_order

Distortion = Callable[[Tensor, Tensor], Tensor]  # of decoded images against theirs, per image


@dataclass
class Config:
    dim: int  # channels between the encoder and the decoder
    width: list[int]  # at stride 8, then (codec only) at stride 16
    encoder_depth: list[int]
    decoder_depth: list[int]
    prior_width: int
    groups: list[int]  # channels in each of the prior's steps
    bits: list[int] = field(default_factory=list)  # tokens only: the nested code lengths
    extra: int = 0  # codec only: linear channels that the high settings add


@dataclass
class Lesson:
    """How one step of training treats its batch."""

    distortion: Distortion
    rare: bool = False  # one step in six, for what is costly and seldom needed
    rate_weight: float = 1.0
    noise: Tensor | None = None  # makes plain BSQ's signs random near their margin; it falls to 0
    prior_only: bool = False  # the rest is frozen, and the prior sees the true tokens


class Model(nn.Module, ABC):
    """A `code` is (batch, channels, rows, columns): whole cells, or signs with 0 for "not sent"."""

    kind: str  # of its pack
    alphabet: Alphabet
    ssim: float  # the share of its distortion that follows MS-SSIM, unless told otherwise
    prior: Prior

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, self.stride = config, PATCH * len(config.width)
        self.encoder = Encoder(config.dim, config.width, config.encoder_depth, config.extra)
        self.decoder = Decoder(config.dim, config.width, config.decoder_depth, config.extra)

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

    def told(self, level: Tensor) -> tuple[Tensor, Tensor]:
        """The size of a cell, and the level, as the prior is told them."""
        return torch.ones_like(level), 2 * level - 1

    def bits(self, code: Tensor, level: Tensor, coded: Tensor | None = None) -> Tensor:
        """Per image. `coded` stands in for the code, to give the rate a useful gradient."""
        step, signed = self.told(level[:, None])
        base, outputs = self.prior(code, step, signed)
        away = in_order(code if coded is None else coded) - base
        return self.alphabet.bits(away, outputs, step).sum((0, 2))

    @abstractmethod
    def initialise(self, images: Tensor) -> None:
        """Give a new model its starting weights."""

    @abstractmethod
    def settings(self) -> tuple[Tensor, list[int]]:
        """Of each setting of its pack: the level, and the channels sent."""

    @abstractmethod
    def encode(self, patches: Tensor) -> Tensor:
        """The latent, which is the same at every level."""

    @abstractmethod
    def to_values(self, latent: Tensor, level: Tensor) -> Tensor:
        """Of every channel, as `Tokens` holds them once they are truncated."""

    @abstractmethod
    def quantize(self, images: Tensor, level: Tensor) -> Tensor:
        """The code."""

    @abstractmethod
    def decode(self, code: Tensor, level: Tensor, octets: bool = False) -> Tensor:
        """Patches, as `Decoder` gives them."""

    @abstractmethod
    def loss(self, images: Tensor, lesson: Lesson) -> Tensor:
        """The trade between distortion and rate, at levels of its own choosing."""


def spread(images: Tensor) -> Tensor:
    """A random number in [0, 1) for each image, evenly spread."""
    count, device = len(images), images.device
    return (torch.arange(count, device=device) + torch.rand(count, device=device)) / count
