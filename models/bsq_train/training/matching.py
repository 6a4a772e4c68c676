"""Block motion for a whole batch on the device, standing in for the runtime's search while training."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from bsq_runtime.video import motion as blocks
from bsq_runtime.video.motion import BLOCK, PATCH
from bsq_train.backbones.layers import luma

REACH = 9  # of the first scan, in steps of four pixels
_STEPS = (0, 8, 4, 2, 1, 0, 1, 0)  # in quarter pixels; at 0 blocks try their neighbours' vectors


def guesses(references: Tensor, motion: Tensor) -> Tensor:
    """Both are (batch, 2, 3, height, width)."""
    motion, line = blocks.ringed(motion, torch), torch.arange(PATCH, device=motion.device)
    top, left = (
        (corner[..., None] + line).clamp(0, side - 1)
        for corner, side in zip(blocks.corners(motion, torch), references.shape[-2:], strict=True)
    )
    batch = torch.arange(len(motion), device=motion.device).view(-1, 1, 1, 1, 1, 1)
    patches = references[batch, motion[..., :1, None], :, top[..., None], left[..., None, :]]
    return blocks.blended(patches.movedim(-1, -3), motion, torch, _filters(motion.device))


@cache
def _filters(device: torch.device) -> tuple[Tensor, Tensor]:
    down, across = (torch.from_numpy(each).to(device) for each in blocks.FILTERS)
    return down, across


def match(frames: Tensor, references: Tensor, price: Tensor, lone: Tensor) -> Tensor:
    """`price` is the squared error that a bit is worth. A `lone` frame has one reference, twice."""
    here = luma(frames).repeat_interleave(2, 0)
    there, price = luma(references.flatten(0, 1)), price.view(-1, 1, 1, 1)
    vectors = _scan(here, there)
    for step in _STEPS:
        ring = F.pad(vectors, (1, 1, 1, 1), "replicate")
        near = torch.stack(
            [ring[..., :-2, 1:-1], ring[..., 2:, 1:-1], ring[..., 1:-1, :-2], ring[..., 1:-1, 2:]],
            1,
        )
        axes = step * torch.eye(2, device=frames.device)[..., None, None]
        others = vectors[:, None] + torch.cat([axes, -axes]) if step else near
        tried = torch.cat([vectors[:, None], others, *[0 * vectors[:, None]] * (not step)], 1)
        apart = (tried[:, :, None] - near[:, None]).abs()
        bits = (2 * apart.log1p().sum(3) + 2 * apart.sum(3).clamp(max=1)).mean(2)
        costs = _errors(_moved(there, tried), here) + price.repeat_interleave(2, 0) * bits
        vectors = tried.take_along_dim(costs.argmin(1)[:, None, None], 1)[:, 0]
    moved = _moved(there, vectors[:, None]).unflatten(0, (-1, 2))[:, :, 0]
    both = _errors(moved.mean(1, keepdim=True), here[::2]) - 2 * price
    mode = torch.cat([_errors(moved, here[::2]), both], 1).argmin(1) * ~lone[:, None, None]
    chosen = torch.stack([mode == 1, mode > 0], 1).long()[..., None]
    vectors = vectors.unflatten(0, (-1, 2)).permute(0, 1, 3, 4, 2).long()
    return torch.cat([chosen, vectors.take_along_dim(chosen, 1)], -1)


def _scan(here: Tensor, there: Tensor) -> Tensor:
    small, side = F.avg_pool2d(here, 4), 2 * REACH + 1
    around = F.pad(F.avg_pool2d(there, 4), (REACH,) * 4, "replicate")[:, 0]
    shifted = around.unfold(1, small.shape[2], 1).unfold(2, small.shape[3], 1)
    errors = F.avg_pool2d((shifted - small[:, None]).square_().flatten(1, 2), 4)
    line = torch.arange(-REACH, REACH + 1, device=here.device).abs()
    far = 2e-6 * (line[:, None] + line).view(-1, 1, 1)
    best = (errors + F.avg_pool2d(errors, 3, 1, 1) + far).argmin(1)
    return 16.0 * (torch.stack([best // side, best % side], 1) - REACH)


def _moved(there: Tensor, tried: Tensor) -> Tensor:
    """Every second pixel, under each of (batch, tries, 2, rows, columns)."""
    height, width = there.shape[2:]
    flow = F.interpolate(tried.flatten(1, 2), scale_factor=BLOCK // 2).unflatten(1, (-1, 2)) / 2
    down = (flow[:, :, 0] + torch.arange(1, 2 * height, 4, device=there.device)[:, None]) / height
    across = (flow[:, :, 1] + torch.arange(1, 2 * width, 4, device=there.device)) / width
    grid = torch.stack([across, down], -1).flatten(1, 2) - 1
    return F.grid_sample(there, grid, "bicubic", "border", False).view_as(down)


def _errors(moved: Tensor, here: Tensor) -> Tensor:
    return F.avg_pool2d((moved - here[..., ::2, ::2]).square(), BLOCK // 2) * BLOCK**2
