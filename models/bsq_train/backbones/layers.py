"""The parts that networks are built from."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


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


class Dial(nn.Module):
    """A vector that follows the level, in straight lines between knots half a level apart."""

    KNOTS = 4

    def __init__(self, size: int) -> None:
        super().__init__()
        self.knots = nn.Parameter(torch.zeros(self.KNOTS, size))

    def forward(self, level: Tensor) -> Tensor:
        """(batch,) to (batch, size, 1, 1)."""
        places = torch.arange(self.KNOTS, device=level.device)
        shares = (1 - (2 * level[:, None] - places).abs()).relu()
        return (shares[..., None] * self.knots).sum(1)[..., None, None]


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


def luma(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, 1)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def scaled(layer: nn.Conv2d, x: Tensor, scale: float, shift: float = 0.0) -> Tensor:
    """`layer(x) * scale + shift`, done to the weights, which are far smaller than the result."""
    return F.conv2d(x, layer.weight * scale, layer.get_parameter("bias") * scale + shift)


def in_blocked_layout(x: Tensor, width: int) -> Tensor:
    """The identity. ONNX Runtime keeps what a convolution makes in its fast layout, where the residual
    sums that follow fuse into their own; otherwise it converts there and back for each."""
    if not torch.onnx.is_in_onnx_export():
        return x
    return F.conv2d(x, torch.ones(width, 1, 1, 1), groups=width)
