"""The still codec: residual BSQ at stride 16, with one set of weights for every quality."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bsq_train.backbones.basis import start_extra_paths, start_linear_paths
from bsq_train.backbones.convolutional import PATCH, Decoder, Encoder
from bsq_train.backbones.layers import Dial, fold, pointwise
from bsq_train.export.variants import Variants
from bsq_train.models.base import Config, Graph, Lesson, spread
from bsq_train.models.one_grid import OneGrid
from bsq_train.priors.alphabets import Cells
from bsq_train.priors.network import Prior
from bsq_train.quantizers import ResidualBSQ

SETTINGS = 397  # four to each step of `quality`
COARSEST, SPAN = 0.8, 15.0  # the cell at level 0, and its ratio to the cell at level 1
# With extra channels: the level from which they are sent, and the highest level.
EXTRA_FROM, TOP = 0.8, 1.5
TRADE = 23.4  # bits a pixel that are worth a mean squared error of one cell
FEELINGS = 64  # what the quantizer knows of a token's surroundings


def codec_config() -> Config:
    groups = [4, 12, 24, 40, 64, 96, 144, 128, 256]
    return Config(384, [128, 192], [3, 3], [3, 3], 256, groups, extra=384)


class Codec(OneGrid):
    kind, alphabet, ssim = "residual", Cells(), 0.3

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.encoder = Encoder(config.dim, config.width, config.encoder_depth, config.extra)
        self.decoder = Decoder(config.dim, config.width, config.decoder_depth, config.extra)
        self.stride, self.patches = self.encoder.stride, (PATCH, self.decoder.patch)
        self.dim, self.width = config.dim, config.dim + config.extra
        self.quantizer = ResidualBSQ(config.dim, Cells.stages, radius=48.0)
        self.prior = Prior(config.groups, config.prior_width, binary=False, smooth=3)
        self.gain_in, self.gain_out = Dial(self.width), Dial(self.width)
        self.centroid = nn.Parameter(torch.zeros(self.width))
        self.sense, self.mood = pointwise(config.dim, FEELINGS), Dial(FEELINGS)
        self.feel = pointwise(config.width[-1], FEELINGS, zero=True)
        self.shrink = pointwise(FEELINGS, self.width, zero=True)
        self.nudge = pointwise(FEELINGS, config.dim, zero=True)

    def initialise(self, images: Tensor) -> None:
        start_linear_paths(self.encoder, self.decoder, images, sparse=True)
        if self.config.extra:
            start_extra_paths(self.encoder, self.decoder, images)

    def halo(self) -> list[int]:
        return [self.encoder.halo, self.decoder.halo]

    def settings(self) -> tuple[Tensor, list[int]]:
        """The last quarter of them stretches to the top, where there are extra channels."""
        level = torch.linspace(0, 1, SETTINGS)
        if self.config.extra:
            level = level + (TOP - 1) * 4 * (level - 0.75).relu()
        return level, [self.width if one >= EXTRA_FROM else self.dim for one in level]

    @staticmethod
    def step(level: Tensor) -> Tensor:
        return COARSEST * torch.exp(-math.log(SPAN) * level)

    def worth(self, level: Tensor) -> Tensor:
        """In bits, of a squared error of one level of 255 in one sample."""
        return TRADE / (3 * 255**2) / self.step(level).square()

    def told(self, level: Tensor) -> tuple[Tensor, Tensor]:
        """A finer cell than level 1's would be lost in the prior's integers."""
        return self.step(level.clamp(max=1)), 2 * level - 1

    def encode(self, patches: Tensor, wide: bool = True) -> Tensor:
        """The feelings, then the channels: the extra ones too, if `wide`."""
        z, features = self.encoder(patches)
        parts = [self.feel(features).to(z.dtype), self.quantizer.project(z, 1)]
        if wide and self.config.extra:
            parts.append(self.encoder.remainder(patches))
        return torch.cat(parts, 1)

    def to_cells(self, latent: Tensor, level: Tensor) -> Tensor:
        """Not yet rounded. A small network moves them, and drops those not worth their bits."""
        feelings, point = latent.split([FEELINGS, channels := int(latent.shape[1]) - FEELINGS], 1)
        gains = self.gain_in(level)[:, :channels].exp() / self.step(level).view(-1, 1, 1, 1)
        cells = point * gains
        sensed = self.sense(cells[:, : self.dim].abs().clamp(max=2))
        hidden = (sensed + feelings + self.mood(level)).relu()
        nudge = F.pad(self.nudge(hidden), (0, 0, 0, 0, 0, channels - self.dim))
        cells = cells + nudge / 4
        weight, bias = (parameter[:channels] for parameter in self.shrink.parameters())
        return cells - torch.sigmoid(F.conv2d(hidden, weight, bias - 2)) * cells.clamp(-0.75, 0.75)

    def to_values(self, latent: Tensor, level: Tensor) -> Tensor:
        return self.values_of(self.to_cells(latent, level))

    def values_of(self, cells: Tensor) -> Tensor:
        middle = self.quantizer.middle
        return (cells + (middle + 0.5)).clamp(0, 2 * middle - 1)

    def _cells_of(self, images: Tensor, level: Tensor, wide: bool) -> Tensor:
        return self.to_cells(self.encode(fold(images, PATCH), wide), level)

    def quantize(self, images: Tensor, level: Tensor) -> Tensor:
        return self.quantizer.cells(self._cells_of(images, level, bool(level.max() >= EXTRA_FROM)))

    def decode(self, code: Tensor, level: Tensor, octets: bool = False) -> Tensor:
        channels, code = int(code.shape[1]), code.permute(0, 2, 3, 1)  # last-axis sums are faster
        gains = self.gain_out(level)[:, :channels].exp() * self.step(level).view(-1, 1, 1, 1)
        point = (code + self.centroid[:channels] * code.clamp(-1, 1)) * gains.permute(0, 2, 3, 1)
        extra = None
        if channels > self.dim:
            point, extra = point[..., : self.dim], point[..., self.dim :].permute(0, 3, 1, 2)
        latent = self.quantizer.unproject(point).permute(0, 3, 1, 2)
        return self.decoder(latent, level, octets, extra)

    def graphs(self) -> dict[str, Graph]:
        more = Variants(self)
        return super().graphs() | {"quantizer.onnx": more.quantizer()} | more.of_the_tokenizer()

    def prior_variants(self) -> dict[str, Graph]:
        return Variants(self).of_the_prior()

    def loss(self, images: Tensor, lesson: Lesson) -> Tensor:
        level, wide = spread(images), bool(self.config.extra) and lesson.rare
        if wide:
            images, level = _with_grain(images), EXTRA_FROM + (TOP - EXTRA_FROM) * level
        elif self.config.extra:
            level = level * EXTRA_FROM
        with torch.set_grad_enabled(not lesson.prior_only):
            cells = self._cells_of(images, level, wide)
        code, step = self.quantizer.cells(cells), self.step(level)
        noisy = None if lesson.prior_only else cells + (torch.rand_like(cells) - 0.5)
        cost = lesson.rate_weight * self.grid_bits(code, level, noisy) / images[0, 0].numel()
        if not lesson.prior_only:
            cost = cost + TRADE * lesson.distortion(self.reconstruct(code, level), images) / step**2
        return 2 * (5 * step * cost + 0.05).sqrt().mean()  # so that no crop of noise rules a batch


def _with_grain(images: Tensor) -> Tensor:
    """Sensor noise on half of them: resized photographs lack what the top settings must keep."""
    sizes = torch.rand(2, len(images), 1, 1, 1, device=images.device)
    grain = 3 * sizes[0] * torch.randn_like(images[:, :1]) + 1.5 * sizes[1] * torch.randn_like(
        images
    )
    chosen = torch.rand_like(sizes[0]) < 0.5
    return (images + (grain * chosen).round() / 255).clamp(-0.5, 0.5)
