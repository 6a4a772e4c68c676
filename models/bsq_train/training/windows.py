"""Local statistics of square images, as matrix products, which are far faster than pooling.

Each leaves the two sides swapped.
"""

from functools import cache

import torch
from torch import Tensor


def halved(square: Tensor) -> Tensor:
    return _filter(square, _halving(square.shape[-1], square.device))


def blurred(square: Tensor, stride: int) -> Tensor:
    """Under SSIM's Gaussian window."""
    return _filter(square, _windows(square.shape[-1], stride, square.device))


def variance(square: Tensor, stride: int) -> Tensor:
    return (blurred(square * square, stride) - blurred(square, stride).square()).clamp_min(0)


def _filter(square: Tensor, matrix: Tensor) -> Tensor:
    return (square @ matrix).mT @ matrix


@cache
def _halving(side: int, device: torch.device) -> Tensor:
    return torch.eye(side // 2, device=device).repeat_interleave(2, 0) / 2


@cache
def _windows(side: int, stride: int, device: torch.device) -> Tensor:
    places = torch.arange(side, device=device)
    apart = places[:, None] - places[::stride] - (stride - 1) / 2
    return (-apart.square() / (2 * 1.5**2)).softmax(0).clamp_min(1e-12)
