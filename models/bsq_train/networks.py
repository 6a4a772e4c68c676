"""The image encoder and decoder: a linear patch transform with a small network beside it.

Nearly all work is at 1/8 scale or coarser. Images are (batch, 3, height, width) in [-0.5, 0.5].
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PATCH = 8


def pointwise(n_in: int, n_out: int, zero: bool = False) -> nn.Conv2d:
    layer = nn.Conv2d(n_in, n_out, 1)
    if zero:
        for parameter in layer.parameters():
            nn.init.zeros_(parameter)
    return layer


class Block(nn.Module):
    """A 3x3 depthwise mix and a gated MLP. It starts as the identity, so a net can grow deeper."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
        self.mix.weight.data[:, 0, 1, 1] += 1
        self.value = pointwise(width, 3 * width // 2)
        self.gate = pointwise(width, 3 * width // 2)
        self.out = pointwise(3 * width // 2, width, zero=True)

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.mix(x)
        return x + self.out(self.value(mixed) * torch.sigmoid(self.gate(mixed)))


def blocks(width: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(Block(width) for _ in range(count)))


def fold(x: Tensor, size: int) -> Tensor:
    """Move each size x size patch into the channels, in (row, column, channel) order."""
    b, c, h, w = x.shape
    x = x.permute(0, 2, 3, 1).reshape(b, h // size, size, w // size, size * c)
    return x.transpose(2, 3).reshape(b, h // size, w // size, size * size * c).permute(0, 3, 1, 2)


def unfold(x: Tensor, size: int) -> Tensor:
    """The inverse of `fold`."""
    b, c, h, w = x.shape
    x = x.permute(0, 2, 3, 1).reshape(b, h, w, size, c // size)
    return x.transpose(2, 3).reshape(b, h * size, w * size, c // size**2).permute(0, 3, 1, 2)


def _scaled(layer: nn.Conv2d, x: Tensor, scale: float, shift: float = 0.0) -> Tensor:
    """`layer(x) * scale + shift`, done to the weights, which are far smaller than the result."""
    return F.conv2d(x, layer.weight * scale, layer.get_parameter("bias") * scale + shift)


def _in_blocked_layout(x: Tensor, width: int) -> Tensor:
    """The identity. ONNX Runtime keeps what a convolution makes in its fast layout, where the residual
    sums that follow fuse into their own; otherwise it converts there and back for each."""
    if not torch.onnx.is_in_onnx_export():
        return x
    return F.conv2d(x, torch.ones(width, 1, 1, 1), groups=width)


class Encoder(nn.Module):
    """Folded 8x8 patches to a latent at stride 8, or at stride 16 when `depth` has two entries."""

    def __init__(self, dim: int, width: list[int], depth: list[int]) -> None:
        super().__init__()
        self.stride = PATCH * len(depth)
        self.linear = pointwise(3 * self.stride**2, dim, zero=True)
        self.first = pointwise(3 * PATCH**2, width[0])
        self.near = blocks(width[0], depth[0])
        if self.stride > PATCH:
            self.filter = pointwise(width[0], 3 * PATCH**2, zero=True)
            self.down = pointwise(4 * width[0], width[1])
            self.far = blocks(width[1], depth[1])
        self.last = pointwise(width[-1], dim, zero=True)

    def arrange(self, images: Tensor) -> Tensor:
        """Pixels, in the order in which the linear path takes them."""
        return fold(fold(images, PATCH), self.stride // PATCH)

    def forward(self, patches: Tensor) -> Tensor:
        x = self.near(F.conv2d(patches, 2 * self.first.weight, self.first.bias))
        if self.stride > PATCH:
            patches = fold(patches + _scaled(self.filter, x, 1 / 4), 2)
            x = self.far(self.down(fold(x, 2)))
        return self.linear(patches).to(patches.dtype) + self.last(x)


class Decoder(nn.Module):
    """The encoder's mirror. `level` tells it how coarsely the latent was quantized.

    At stride 16 it also scales the latent place by place, sees what the linear path drew, and ends
    with a filter on 4x4 patches, which takes the ringing off edges.
    """

    def __init__(self, dim: int, width: list[int], depth: list[int]) -> None:
        super().__init__()
        self.stride = PATCH * len(depth)
        self.patch = PATCH // len(depth)  # the side of the patches that it returns
        self.linear = pointwise(dim, 3 * self.stride**2, zero=True)
        self.first = pointwise(dim, width[-1])
        self.level = nn.Parameter(torch.zeros(width[-1]))
        if self.stride > PATCH:
            self.far = blocks(width[1], depth[1])
            self.up = pointwise(width[1], 4 * width[0])
            self.gain = pointwise(width[1], dim, zero=True)
            self.see = pointwise(3 * PATCH**2, width[0], zero=True)
            fine = 3 * self.patch**2
            self.edges = nn.Conv2d(fine, fine, 3, padding=1)
            self.polish = pointwise(fine, fine, zero=True)
        self.near = blocks(width[0], depth[0])
        self.last = pointwise(width[0], 3 * PATCH**2, zero=True)

    def arrange(self, images: Tensor) -> Tensor:
        """Pixels, in the order in which the linear path makes them."""
        return fold(fold(fold(images, 4), 2), 2) if self.stride > PATCH else fold(images, PATCH)

    def forward(self, latent: Tensor, level: Tensor, octets: bool = False) -> Tensor:
        """With `octets`, patches come in [0, 256), ready to be truncated to bytes."""
        scale, shift = (255, 128) if octets else (1, 0)
        x = self.first(latent) + ((4 * level[:, None] - 2) * self.level)[..., None, None]
        if self.stride == PATCH:
            x = self.near(_in_blocked_layout(x, self.last.in_channels))
            patches = _scaled(self.linear, latent, scale).to(latent.dtype)
            return patches + _scaled(self.last, x, scale / 4, shift)
        x = self.far(_in_blocked_layout(x, self.up.in_channels))
        patches = unfold(_scaled(self.linear, latent + latent * self.gain(x).tanh(), scale), 2)
        x = _in_blocked_layout(unfold(self.up(x), 2), self.last.in_channels)
        x = self.near(x + F.conv2d(patches, self.see.weight * (4 / scale), self.see.bias))
        patches = unfold(patches.to(latent.dtype) + _scaled(self.last, x, scale / 4), 2)
        edges = F.conv2d(patches, self.edges.weight * (4 / scale), self.edges.bias, padding=1)
        return patches + _scaled(self.polish, edges.relu(), scale / 10, shift)
