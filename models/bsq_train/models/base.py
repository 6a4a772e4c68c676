"""What training and export ask of a model. `level` is (batch,), and grows from 0 with the bits spent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from bsq_runtime.entropy.coder import Array
from bsq_train.backbones.convolutional import PATCH
from bsq_train.backbones.layers import fold, unfold
from bsq_train.priors.alphabets import Alphabet
from bsq_train.priors.network import Prior, in_order

Distortion = Callable[[Tensor, Tensor], Tensor]  # of decoded images against theirs, per image
Code = TypeVar("Code", Tensor, list[Tensor])


@dataclass
class Config:
    dim: int  # channels between the encoder and the decoder
    width: list[int]  # convolutional only: at stride 8, then perhaps at stride 16
    encoder_depth: list[int]
    decoder_depth: list[int]
    prior_width: int
    groups: list[int]  # channels in each of the prior's steps
    bits: list[int] = field(default_factory=list)  # tokens only: the nested code lengths
    extra: int = 0  # codec only: linear channels that the high settings add
    architecture: str = ""  # "scales", "vit" or "infinity"; else `bits` says codec or tokenizer
    details: dict[str, Any] = field(default_factory=dict)  # of that architecture


@dataclass
class Lesson:
    """How one step of training treats its batch."""

    distortion: Distortion
    rare: bool = False  # one step in six, for what is costly and seldom needed
    rate_weight: float = 1.0
    noise: Tensor | None = None  # makes plain BSQ's signs random near their margin; it falls to 0
    prior_only: bool = False  # the rest is frozen, and the prior sees the true tokens
    rest: Sequence[Tensor] = ()  # what `Model.examples` gave after the batch


class Coded(NamedTuple, Generic[Code]):
    shown: Tensor
    decoded: Tensor
    code: Code
    level: Tensor


class Graph(NamedTuple):
    """docs/format.md lists their inputs and outputs. `values` are unsigned, as in `Tokens`."""

    function: Callable[..., tuple[Tensor, ...]]
    inputs: list[str]
    outputs: list[str]
    example: Callable[[dict[str, Tensor]], dict[str, Tensor]] = lambda known: {}  # more inputs
    planar: tuple[str, ...] = ()  # those whose channels come before their rows and columns


class Model(nn.Module, ABC, Generic[Code]):
    kind: str  # of its pack
    alphabet: Alphabet
    ssim = 0.0  # the share of its distortion that follows MS-SSIM, unless told otherwise
    prior: Prior
    stride: int
    patches = (PATCH, PATCH)  # the sides of the patches that it takes, and that it draws
    crops = (128, 256)  # the sides of what it learns from, early and late
    reuse = 1  # steps for each call of `examples`

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config

    def initialise(self, images: Tensor) -> None:
        """Give a new model better starting weights than random ones."""

    @abstractmethod
    def halo(self) -> list[int]:
        """How many tokens the encoder, and the decoder, look to each side."""

    @abstractmethod
    def settings(self) -> tuple[Tensor, list[int]]:
        """Of each setting of its pack: the level, and the channels sent."""

    def times(self, count: int, rare: bool, device: torch.device) -> Tensor | None:
        """Which frames of `count` shots it learns from, (frames, count), if not from single pictures."""
        return None

    def examples(self, batch: Tensor, times: Tensor | None) -> list[Tensor]:
        """What `loss` learns from."""
        return [batch]

    @abstractmethod
    def coded(self, batch: Tensor, times: Tensor | None, level: Tensor) -> Iterator[Coded[Code]]:
        """The pictures, or each frame of the shots, there and back."""

    @abstractmethod
    def bits(self, code: Code, level: Tensor) -> Tensor:
        """Per image, under the prior."""

    @abstractmethod
    def loss(self, images: Tensor, lesson: Lesson) -> Tensor:
        """The trade between distortion and rate, at levels of its own choosing."""

    @abstractmethod
    def graphs(self) -> dict[str, Graph]:
        """The tokenizer's, by file name, in an order in which each one's inputs exist."""

    @abstractmethod
    def as_coded(self, code: Code) -> list[tuple[Array, Array | None]]:
        """One image's grids of values as the runtime's prior gets them, each with its context."""

    def prior_variants(self) -> dict[str, Graph]:
        """Further graphs that use the prior's weights."""
        return {}

    def section(self) -> dict[str, Any]:
        """What the manifest says of the tokenizer."""
        shape = {"stride": self.stride, "stages": self.alphabet.stages, "halo": self.halo()}
        return shape | {"channels": self.settings()[1]}

    def told(self, level: Tensor) -> tuple[Tensor, Tensor]:
        """The size of a cell, and the level, as the prior is told them."""
        return torch.ones_like(level), 2 * level - 1

    def grid_bits(
        self,
        grid: Tensor,
        level: Tensor,
        coded: Tensor | None = None,
        context: Tensor | None = None,
    ) -> Tensor:
        """Per image. `coded` stands in for the grid, to give the rate a useful gradient."""
        step, signed = self.told(level[:, None])
        base, outputs = self.prior(grid, step, signed, context)
        away = in_order(grid if coded is None else coded) - base
        return self.alphabet.bits(away, outputs, step).sum((0, 2))

    def from_pixels(self, pixels: Tensor) -> Tensor:
        """uint8 (batch, height, width, 3) to the patches that `encode` takes."""
        return fold(pixels.permute(0, 3, 1, 2), self.patches[0]).float() * (1 / 255) - 0.5

    def to_pixels(self, octets: Tensor) -> Tensor:
        return unfold(octets.clamp(0, 255).to(torch.uint8), self.patches[1]).permute(0, 2, 3, 1)


class Still(Model[Code]):
    """A model of single pictures."""

    @abstractmethod
    def encode(self, patches: Tensor) -> Tensor:
        """The latent, which is the same at every level."""

    @abstractmethod
    def quantize(self, images: Tensor, level: Tensor) -> Code: ...

    @abstractmethod
    def reconstruct(self, code: Code, level: Tensor) -> Tensor: ...

    def coded(self, batch: Tensor, times: Tensor | None, level: Tensor) -> Iterator[Coded[Code]]:
        code = self.quantize(batch, level)
        yield Coded(batch, self.reconstruct(code, level), code, level)

    def encoder_graph(self, pixels: Tensor) -> tuple[Tensor]:
        return (self.encode(self.from_pixels(pixels)).permute(0, 2, 3, 1),)


def spread(images: Tensor) -> Tensor:
    """A random number in [0, 1) for each image, evenly spread."""
    count, device = len(images), images.device
    return (torch.arange(count, device=device) + torch.rand(count, device=device)) / count
