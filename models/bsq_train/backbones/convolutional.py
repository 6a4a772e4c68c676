"""The image encoder and decoder: a linear patch transform with a small network beside it.

Nearly all work is at 1/8 scale or coarser. Images are (batch, 3, height, width) in [-0.5, 0.5].
At stride 16 there may be `extra` channels, which are linear and hold what the latent has no room for.
"""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from bsq_train.backbones.layers import (
    Dial,
    blocks,
    fold,
    in_blocked_layout,
    pointwise,
    scaled,
    unfold,
)

PATCH = 8


def _halo(depth: list[int], last_filter: int) -> int:
    """How many tokens a network looks to each side."""
    near, *far = depth
    stride = PATCH * len(depth)
    return max(1, math.ceil((near * PATCH + sum(far) * stride + last_filter) / stride))


class Encoder(nn.Module):
    """Folded 8x8 patches to a latent at stride 8, or at stride 16 when `depth` has two entries."""

    def __init__(self, dim: int, width: list[int], depth: list[int], extra: int = 0) -> None:
        super().__init__()
        self.stride = PATCH * len(depth)
        self.halo = _halo(depth, 0)
        self.linear = pointwise(3 * self.stride**2, dim, zero=True)
        self.first = pointwise(3 * PATCH**2, width[0])
        self.near = blocks(width[0], depth[0])
        if self.stride > PATCH:
            self.filter = pointwise(width[0], 3 * PATCH**2, zero=True)
            self.down = pointwise(4 * width[0], width[1])
            self.far = blocks(width[1], depth[1])
        self.last = pointwise(width[-1], dim, zero=True)
        if extra:
            self.extra = nn.Conv2d(3 * self.stride**2, extra, 1, bias=False)

    def arrange(self, images: Tensor) -> Tensor:
        """Pixels, in the order in which the linear paths take them."""
        return fold(fold(images, PATCH), self.stride // PATCH)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """The latent, and the features that it was made from."""
        x = self.near(F.conv2d(patches, 2 * self.first.weight, self.first.bias))
        if self.stride > PATCH:
            patches = fold(patches + scaled(self.filter, x, 1 / 4), 2)
            x = self.far(self.down(fold(x, 2)))
        return self.linear(patches).to(patches.dtype) + self.last(x), x

    def remainder(self, patches: Tensor) -> Tensor:
        """The extra channels."""
        return self.extra(fold(patches, 2)).to(patches.dtype)


class Decoder(nn.Module):
    """The encoder's mirror. `level` tells it how coarsely the latent was quantized.

    At stride 16 it also scales the latent place by place, sees what the linear paths drew, and ends
    with a filter on 4x4 patches, which takes the ringing off edges.
    """

    def __init__(self, dim: int, width: list[int], depth: list[int], extra: int = 0) -> None:
        super().__init__()
        self.stride = PATCH * len(depth)
        self.patch = PATCH // len(depth)  # the side of the patches that it returns
        self.halo = _halo(depth, self.patch if self.stride > PATCH else 0)
        self.linear = pointwise(dim, 3 * self.stride**2, zero=True)
        self.first = pointwise(dim, width[-1])
        self.first_level = Dial(width[-1])
        if self.stride > PATCH:
            self.far = blocks(width[1], depth[1])
            self.up = pointwise(width[1], 4 * width[0])
            self.gain = pointwise(width[1], dim, zero=True)
            self.see = pointwise(3 * PATCH**2, width[0], zero=True)
            fine = 3 * self.patch**2
            self.edges = nn.Conv2d(fine, fine, 3, padding=1)
            self.polish = pointwise(fine, fine, zero=True)
            self.near_level, self.last_level = Dial(width[0]), Dial(width[0])
            self.polish_level = Dial(fine)
        self.near = blocks(width[0], depth[0])
        self.last = pointwise(width[0], 3 * PATCH**2, zero=True)
        if extra:
            self.extra = nn.Conv2d(extra, 3 * self.stride**2, 1, bias=False)

    def arrange(self, images: Tensor) -> Tensor:
        """Pixels, in the order in which the linear paths make them."""
        return fold(fold(fold(images, 4), 2), 2) if self.stride > PATCH else fold(images, PATCH)

    def forward(
        self, latent: Tensor, level: Tensor, octets: bool = False, extra: Tensor | None = None
    ) -> Tensor:
        """With `octets`, patches come in [0, 256), ready to be truncated to bytes."""
        scale, shift = (255, 128) if octets else (1, 0)
        x = self.first(latent)
        x = in_blocked_layout(x + self.first_level(level).to(x.dtype), self.first.out_channels)
        if self.stride == PATCH:
            patches = scaled(self.linear, latent, scale).to(latent.dtype)
            return patches + scaled(self.last, self.near(x), scale / 4, shift)
        x = self.far(x)
        patches = scaled(self.linear, latent + latent * self.gain(x).tanh(), scale).to(latent.dtype)
        if extra is not None:
            patches = patches + F.conv2d(extra, self.extra.weight * scale)
        patches = unfold(patches, 2)
        x = unfold(self.up(x), 2) + self.near_level(level).to(x.dtype)
        x = in_blocked_layout(x, self.last.in_channels)
        x = self.near(x + F.conv2d(patches, self.see.weight * (4 / scale), self.see.bias))
        x = x * self.last_level(level).exp().to(x.dtype)
        patches = unfold(patches + scaled(self.last, x, scale / 4), 2)
        edges = F.conv2d(patches, self.edges.weight * (4 / scale), self.edges.bias, padding=1)
        edges = edges.relu() * self.polish_level(level).exp().to(edges.dtype)
        return patches + scaled(self.polish, edges, scale / 10, shift)
