"""The image encoder and decoder: a linear patch transform with a small network beside it.

All work is at 1/8 scale or coarser. Images are (batch, 3, height, width) in [-0.5, 0.5].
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


def _modulated(linear: Tensor, gain: Tensor) -> Tensor:
    """Lets the network make cells finer or coarser, place by place and channel by channel."""
    return linear + linear * gain.tanh()


class Encoder(nn.Module):
    """Folded 8x8 patches to a latent at stride 8, or at stride 16 when `depth` has two entries."""

    def __init__(self, dim: int, width: list[int], depth: list[int]) -> None:
        super().__init__()
        self.merge = len(depth)  # patches per token, along each side
        self.linear = pointwise(3 * (PATCH * self.merge) ** 2, dim, zero=True)
        self.first = pointwise(3 * PATCH**2, width[0])
        self.near = blocks(width[0], depth[0])
        if self.merge == 2:
            self.down = pointwise(4 * width[0], width[1])
            self.far = blocks(width[1], depth[1])
            self.gain = pointwise(width[1], dim, zero=True)
        self.last = pointwise(width[-1], dim, zero=True)

    def forward(self, patches: Tensor) -> Tensor:
        x = self.near(F.conv2d(patches, 2 * self.first.weight, self.first.bias))
        if self.merge == 1:
            return self.linear(patches).to(patches.dtype) + self.last(x)
        x = self.far(self.down(fold(x, 2)))
        return _modulated(
            self.linear(fold(patches, 2)).to(patches.dtype), self.gain(x)
        ) + self.last(x)


class Decoder(nn.Module):
    """The encoder's mirror. `level` tells it how coarsely the latent was quantized."""

    def __init__(self, dim: int, width: list[int], depth: list[int]) -> None:
        super().__init__()
        self.merge = len(depth)
        self.linear = pointwise(dim, 3 * (PATCH * self.merge) ** 2, zero=True)
        self.first = pointwise(dim, width[-1])
        self.level = nn.Parameter(torch.zeros(width[-1]))
        if self.merge == 2:
            self.far = blocks(width[1], depth[1])
            self.up = pointwise(width[1], 4 * width[0])
            self.gain = pointwise(width[1], dim, zero=True)
        self.near = blocks(width[0], depth[0])
        self.last = pointwise(width[0], 3 * PATCH**2, zero=True)

    def forward(self, latent: Tensor, level: Tensor, octets: bool = False) -> Tensor:
        """With `octets`, patches come in [0, 256), ready to be truncated to bytes."""
        scale, shift = (255, 128) if octets else (1, 0)
        x = self.first(latent) + ((4 * level[:, None] - 2) * self.level)[..., None, None]
        if self.merge == 1:
            patches = _scaled(self.linear, latent, scale).to(latent.dtype)
        else:
            x = self.far(_in_blocked_layout(x, self.up.in_channels))
            patches = _scaled(self.linear, _modulated(latent, self.gain(x)), scale)
            patches = unfold(patches.to(latent.dtype), 2)
            x = unfold(self.up(x), 2)
        x = self.near(_in_blocked_layout(x, self.last.in_channels))
        return patches + _scaled(self.last, x, scale / 4, shift)


def principal_axes(x: Tensor, count: int) -> Tensor:
    """(count, channels): the strongest directions among the vectors of a (b, c, h, w) tensor."""
    rows = x.permute(0, 2, 3, 1).flatten(0, 2).double()
    return torch.linalg.eigh(rows.T @ rows)[1].flip(1)[:, :count].T.float()


@torch.no_grad()
def start_from_pca(encoder: Encoder, decoder: Decoder, images: Tensor) -> None:
    """Make the linear paths a PCA whose first three channels are the patch's mean colour."""
    size = PATCH * encoder.merge
    means = F.avg_pool2d(images, size)
    detail = fold(fold(images - F.interpolate(means, scale_factor=size), PATCH), encoder.merge)
    colours = principal_axes(means, 3).repeat(1, size**2) / size
    basis = torch.cat([colours, principal_axes(detail, encoder.linear.out_channels - 3)])
    encoder.linear.weight.copy_(basis[..., None, None])
    decoder.linear.weight.copy_(basis.T[..., None, None])
