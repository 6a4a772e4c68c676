"""The multi-scale tokenizer: the codec's networks around six scales of 64-bit tokens."""

import torch
from torch import Tensor, nn

from bsq_runtime.packs.schedules import Factors
from bsq_train.backbones.basis import start_linear_paths
from bsq_train.backbones.convolutional import PATCH, Decoder, Encoder
from bsq_train.backbones.layers import fold
from bsq_train.models.base import Config
from bsq_train.models.pyramid import Pyramid
from bsq_train.quantizers.pyramid import Scale

SPAN = 82  # a tile of 64 cells, and the decoder's halo


def scales_config() -> Config:
    details = {"factors": [16, 8, 4, 2, 1, 1]}
    return Config(192, [128, 192], [2, 1], [6, 5], 192, [16] * 4, [64], 0, "scales", details)


class Scales(Pyramid):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.encoder = Encoder(config.dim, config.width, config.encoder_depth)
        self.decoder = Decoder(config.dim, config.width, config.decoder_depth)
        self.stride, self.patches = self.encoder.stride, (PATCH, self.decoder.patch)
        self.schedule, self.span = Factors(factors := config.details["factors"]), SPAN
        self.scales = nn.ModuleList(Scale(factor, config.dim, self.length) for factor in factors)

    @torch.no_grad()
    def initialise(self, images: Tensor) -> None:
        start_linear_paths(self.encoder, self.decoder, images, sparse=True)
        total = torch.zeros_like(latent := self.encode(fold(images, PATCH)))
        for scale in self.scales:
            assert isinstance(scale, Scale)
            scale.initialise(latent - total)
            _, total = scale(total, latent)

    def halo(self) -> list[int]:
        return [self.encoder.halo, self.decoder.halo]

    def encode(self, patches: Tensor) -> Tensor:
        return self.encoder(patches)[0]

    def add(
        self, index: int, total: Tensor, latent: Tensor | None, given: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        return self.scales[index](total, latent, given, noise)

    def decode(self, total: Tensor, count: Tensor, octets: bool = False) -> Tensor:
        """The decoder's level tells the last four counts apart."""
        return self.decoder(total, (count + 3 - len(self.scales)).relu() / 2, octets)
