"""Smooth motion, with no weights: (batch, 2, rows, columns) in pixels, across and down, a vector a patch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bsq_train.backbones.convolutional import PATCH
from bsq_train.backbones.layers import luma

_ROUNDS = ((8, 5), (4, 5), (4, 3), (2, 3), (2, 3), (1, 3))  # pixels a sample, and patches a window


def warp(images: Tensor, flow: Tensor, shrunk: int = 1, mode: str = "bicubic") -> Tensor:
    """`images` may be `shrunk` by a factor."""
    height, width = images.shape[2:]
    flow = F.interpolate(flow, scale_factor=PATCH // shrunk, mode="bilinear") * (2 / shrunk)
    across = (flow[:, 0] + (2 * torch.arange(width, device=flow.device) + 1)) / width
    down = (flow[:, 1] + (2 * torch.arange(height, device=flow.device)[:, None] + 1)) / height
    return F.grid_sample(images, torch.stack([across, down], -1) - 1, mode, "border", False)


@torch.no_grad()
def refined(flow: Tensor, frames: Tensor, earlier: Tensor) -> Tensor:
    """By Lucas and Kanade's method, from coarse to fine."""
    pair = torch.cat([luma(frames), luma(earlier)], 1)
    for shrunk, window in _ROUNDS:
        here, there = F.avg_pool2d(pair, shrunk).split(1, 1)
        moved = warp(there, flow, shrunk, "bilinear")
        mean = F.pad(moved + here, (1, 1, 1, 1), "replicate") * 0.25
        x, y = (
            mean[..., 1:-1, 2:] - mean[..., 1:-1, :-2],
            mean[..., 2:, 1:-1] - mean[..., :-2, 1:-1],
        )
        products = torch.cat(
            [x * x, y * y, x * y, x * (left := here - moved), y * left, left * left], 1
        )
        cells = F.avg_pool2d(products, PATCH // shrunk)
        xx, yy, xy, xl, yl, ll = (cells * 0.3 + _blurred(cells, window)).split(1, 1)
        xx, yy = xx + (damping := 2e-5 + 0.1 * ll), yy + damping
        change = torch.cat([yy * xl - xy * yl, xx * yl - xy * xl], 1) / (xx * yy - xy * xy)
        flow = (flow + _blurred(flow, 3)) * 0.5 + shrunk * change.clamp(-1, 1)
    return flow


def _blurred(x: Tensor, window: int) -> Tensor:
    return F.avg_pool2d(x, window, 1, window // 2, count_include_pad=False)
