"""The deep convolutional networks of VQGAN and its descendants, built from a list of layers."""

import torch.nn.functional as F
from torch import Tensor, nn

Layer = tuple[str, int, int]  # its kind, and the channels in and out


def _norm(channels: int) -> nn.GroupNorm:
    return nn.GroupNorm(24 if channels % 32 else 32, channels, eps=1e-6)


class Plain(nn.Module):
    def __init__(self, n_in: int, n_out: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(n_in, n_out, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x)


class Normed(Plain):
    def __init__(self, n_in: int, n_out: int) -> None:
        super().__init__(n_in, n_out)
        self.norm = _norm(n_in)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(F.silu(self.norm(x)))


class Halve(Plain):
    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(F.pad(x, (0, 1, 0, 1)), self.conv.weight, self.conv.bias, 2)


class Double(Plain):
    def forward(self, x: Tensor) -> Tensor:
        return self.conv(F.interpolate(x, scale_factor=2))


class Residual(nn.Module):
    def __init__(self, n_in: int, n_out: int) -> None:
        super().__init__()
        self.first, self.second = Normed(n_in, n_out), Normed(n_out, n_out)
        self.skip = nn.Identity() if n_in == n_out else nn.Conv2d(n_in, n_out, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.skip(x) + self.second(self.first(x))


def network(layers: list[Layer]) -> nn.Sequential:
    kinds = {kind.__name__.lower(): kind for kind in (Plain, Normed, Halve, Double, Residual)}
    return nn.Sequential(*(kinds[kind](n_in, n_out) for kind, n_in, n_out in layers))
