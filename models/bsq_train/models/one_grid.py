"""Models whose code is one tensor, (batch, channels, rows, columns)."""

from abc import abstractmethod

import torch
from torch import Tensor

from bsq_runtime.entropy.coder import Array
from bsq_train.backbones.layers import fold, unfold
from bsq_train.models.base import Config, Graph, Lesson, Still, spread
from bsq_train.priors.alphabets import Signs
from bsq_train.priors.network import Prior
from bsq_train.quantizers import BSQ


class OneGrid(Still[Tensor]):
    @abstractmethod
    def to_values(self, latent: Tensor, level: Tensor) -> Tensor:
        """Of every channel, as `Tokens` holds them once they are truncated."""

    @abstractmethod
    def decode(self, code: Tensor, level: Tensor, octets: bool = False) -> Tensor:
        """Patches. With `octets` they are in [0, 256), ready to be truncated to bytes."""

    def reconstruct(self, code: Tensor, level: Tensor) -> Tensor:
        return unfold(self.decode(code, level), self.patches[1])

    def bits(self, code: Tensor, level: Tensor) -> Tensor:
        return self.grid_bits(code, level)

    def as_coded(self, code: Tensor) -> list[tuple[Array, Array | None]]:
        return [(self.alphabet.unsigned(code[0]).permute(1, 2, 0).cpu().numpy(), None)]

    def graphs(self) -> dict[str, Graph]:
        levels, channels = self.settings()
        counts = torch.tensor(channels)

        def quantize(latent: Tensor, setting: Tensor) -> tuple[Tensor]:
            values = self.to_values(latent.permute(0, 3, 1, 2), levels[setting])
            return (values.permute(0, 2, 3, 1).short(),)

        def decode(values: Tensor, setting: Tensor, *more: Tensor) -> tuple[Tensor]:
            code = self.alphabet.signed(values)
            if len(set(channels)) > 1:
                code = code * (torch.arange(sum(self.config.groups)) < counts[setting]).float()
            octets = self.decode(code.permute(0, 3, 1, 2), levels[setting], True, *more)
            return (self.to_pixels(octets),)

        return {
            "encoder.onnx": Graph(self.encoder_graph, ["pixels"], ["latent"]),
            "quantizer.onnx": Graph(quantize, ["latent", "setting"], ["values"]),
            "decoder.onnx": Graph(decode, ["values", "setting"], ["pixels"]),
        }


class Plain(OneGrid):
    """Plain BSQ, trained on nested prefixes of one code. A sign that is not sent is 0."""

    kind, alphabet = "plain", Signs()
    lengths: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.quantizer = BSQ(config.bits[-1])
        self.prior = Prior(config.groups, config.prior_width, binary=True)
        self.register_buffer("lengths", torch.tensor(config.bits), persistent=False)

    @abstractmethod
    def encode(self, patches: Tensor, noise: Tensor | None = None) -> Tensor: ...

    def settings(self) -> tuple[Tensor, list[int]]:
        return torch.linspace(0, 1, len(self.config.bits)), self.config.bits

    def to_values(self, latent: Tensor, level: Tensor) -> Tensor:
        return latent > 0

    def quantize(self, images: Tensor, level: Tensor, noise: Tensor | None = None) -> Tensor:
        lengths = self.lengths[(level * (len(self.lengths) - 1)).round().long()]
        sent = torch.arange(self.config.bits[-1], device=level.device) < lengths[:, None]
        signs = self.quantizer.signs(self.encode(fold(images, self.patches[0]), noise))
        return signs * sent[..., None, None]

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
