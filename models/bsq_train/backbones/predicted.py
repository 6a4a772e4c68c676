"""The networks of a predicted frame, which code what two guesses at it leave unexplained.

Besides drawing a residual, they can rework the prediction: for each 4x4 pixels they weigh five
`changes` to it. `zoom` brings a typical residual to one size at every level.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bsq_train.backbones.layers import (
    Dial,
    blocks,
    fold,
    in_blocked_layout,
    luma,
    pointwise,
    unfold,
)

STRIDE, PATCH, CELL, CHANGES = 16, 8, 4, 5
_PER_PATCH = (PATCH // CELL) ** 2
_SEEN = 4 * PATCH**2 + 3 * _PER_PATCH


class Prediction(NamedTuple):
    mean: Tensor
    changes: list[Tensor]  # towards one guess, shifted across, shifted down, sharper, stronger

    @classmethod
    def of(cls, first: Tensor, second: Tensor) -> "Prediction":
        mean = (first + second) * 0.5
        wide = torch.cat([mean[..., :1], mean, mean[..., -1:]], 3)
        tall = torch.cat([mean[:, :, :1], mean, mean[:, :, -1:]], 2)
        left, right, up, down = wide[..., :-2], wide[..., 2:], tall[:, :, :-2], tall[:, :, 2:]
        fine = mean - (left + right + up + down) * 0.25
        detail = mean - F.interpolate(F.avg_pool2d(mean, PATCH), scale_factor=PATCH)
        return cls(mean, [first - second, right - left, down - up, fine, detail])

    def reworked(self, weights: Tensor) -> Tensor:
        """`weights` come by the patch."""
        each = (unfold(weights, PATCH // CELL).float() * 0.5).split(1, 1)
        pairs = zip(each, self.changes, strict=True)
        return sum((F.interpolate(weight, scale_factor=CELL) * x for weight, x in pairs), self.mean)

    def seen(self) -> Tensor:
        """Its patches, and how the guesses differ: as a shift, and in size."""
        doubt, *slopes = (x[:, 1:2] for x in self.changes[:3])
        size = (F.avg_pool2d(doubt * doubt, CELL) + 1e-5).log() * 0.25 + 2
        cells = fold(torch.cat([shares(doubt, slopes), size], 1), PATCH // CELL)
        return torch.cat([fold(self.mean, PATCH) * 2, fold(doubt, PATCH) * 4, cells], 1)


def shares(x: Tensor, parts: list[Tensor]) -> Tensor:
    """How much of each part is in x, cell by cell."""
    stack = torch.cat(parts, 1)
    return (F.avg_pool2d(stack * x, CELL) / (F.avg_pool2d(stack * stack, CELL) + 2e-4)).tanh() * 2


class ResidualEncoder(nn.Module):
    def __init__(self, dim: int, width: list[int], depth: list[int]) -> None:
        super().__init__()
        self.first = pointwise(3 * PATCH**2 + CHANGES * _PER_PATCH, width[0])
        self.look, self.level = pointwise(_SEEN, width[0]), Dial(width[0])
        self.near, self.far = blocks(width[0], depth[0]), blocks(width[1], depth[1])
        self.rework = pointwise(width[0], CHANGES * _PER_PATCH, zero=True)
        self.filter = pointwise(width[0], 3 * PATCH**2, zero=True)
        self.down, self.sense = pointwise(4 * width[0], width[1]), pointwise(dim, width[1])
        self.linear = nn.Conv2d(3 * STRIDE**2, dim, 1, bias=False)
        self.last, self.shrink = (pointwise(width[1], dim, zero=True) for _ in range(2))
        self.gain = Dial(dim)

    def forward(
        self, frames: Tensor, prediction: Prediction, level: Tensor, step: Tensor, zoom: Tensor
    ) -> Tensor:
        """Cells, not yet rounded."""
        left = frames - prediction.mean
        fits = shares(luma(left), [x[:, 1:2] for x in prediction.changes])
        x = self.first(torch.cat([fold(left, PATCH) * (8 * zoom), fold(fits, PATCH // CELL)], 1))
        x = self.near(x + self.look(prediction.seen()) + self.level(level).to(x.dtype))
        patches = fold(frames - prediction.reworked(self.rework(x)), PATCH)
        patches = fold(patches + self.filter(x) * (1 / 16 / zoom), 2)
        cells = self.linear(patches) * (self.gain(level).exp() / step)
        x = self.far(self.down(fold(x, 2)) + self.sense(cells.abs().clamp(max=2)))
        cells = cells + self.last(x) * 0.5
        return cells - torch.sigmoid(self.shrink(x) - 1) * cells.clamp(-0.75, 0.75)


class ResidualDecoder(nn.Module):
    def __init__(self, dim: int, width: list[int], depth: list[int]) -> None:
        super().__init__()
        self.look, self.level = pointwise(_SEEN, width[0]), Dial(width[0])
        self.first, self.down = pointwise(dim, width[1]), pointwise(4 * width[0], width[1])
        self.far, self.near = blocks(width[1], depth[1]), blocks(width[0], depth[0])
        self.scale, self.gain = pointwise(width[1], dim, zero=True), Dial(dim)
        self.linear = nn.Conv2d(dim, 3 * STRIDE**2, 1, bias=False)
        self.up = pointwise(width[1], 4 * width[0])
        self.see = pointwise(3 * PATCH**2, width[0])
        self.rework = pointwise(width[0], CHANGES * _PER_PATCH, zero=True)
        self.last = pointwise(width[0], 3 * PATCH**2, zero=True)

    def forward(
        self, code: Tensor, prediction: Prediction, level: Tensor, step: Tensor, zoom: Tensor
    ) -> Tensor:
        seen = self.look(prediction.seen())
        seen = seen + self.level(level).to(seen.dtype)
        latent = code * (self.gain(level).exp() * step * zoom)
        x = self.far(self.first(4 * latent) + self.down(fold(seen, 2)))
        patches = unfold(self.linear(latent + latent * self.scale(x).tanh()), 2)
        x = in_blocked_layout(unfold(self.up(x), 2), self.last.in_channels)
        x = self.near(x + seen + self.see(8 * patches))
        drawn = (patches.float() + self.last(x) * (1 / 16)) * (1 / zoom)
        return prediction.reworked(self.rework(x)) + unfold(drawn, PATCH)
