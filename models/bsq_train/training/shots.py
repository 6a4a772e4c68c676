"""Frames to train on: crops of real shots, and shots imagined by moving photographs over each other.

Shots are (frames, batch, 3, size, size). `times` is (frames, batch), and counts frames.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from bsq_train.backbones.layers import luma
from bsq_train.training.data import SIDE

LENGTH, HEIGHT, WIDTH = 17, 256, 384  # of a real shot
REAL_SHARE, LAYERS = 1 / 3, 3


def draw_shots(tiles: Tensor, real: Tensor | None, times: Tensor, size: int) -> Tensor:
    """`real` is (n, LENGTH, HEIGHT, WIDTH, 3). Nothing here waits for the device."""
    count = 0 if real is None else round(REAL_SHARE * times.shape[1])
    shots = _imagined(tiles, times[:, count:], size)
    if real is not None:
        shots = torch.cat([_cropped(real, times[:, :count], size), shots], 1)
    chance = torch.rand(6, times.shape[1], 1, 1, 1, device=tiles.device)
    shots = torch.where(chance[0] < 0.5, shots.flip(-1), shots)
    shots = torch.where(chance[1] < 0.25, shots.mT, shots)
    shots = torch.where(chance[2] < 0.15, shots.flip(2), shots)
    grain = torch.randn_like(shots[:, :, :1]) * (chance[3] < 0.5) * 3 * chance[4] ** 2
    shots = torch.where(chance[5] < 0.85, _subsampled(shots), shots) + grain
    return shots.round().clamp(0, 255) / 255 - 0.5


def _subsampled(shots: Tensor) -> Tensor:
    """With colour at half the size, as nearly all video has it."""
    frames = shots.flatten(0, 1)
    colour = F.avg_pool2d(frames - (grey := luma(frames)), 2)
    return (grey + F.interpolate(colour, scale_factor=2, mode="bilinear")).view_as(shots)


def _cropped(real: Tensor, times: Tensor, size: int) -> Tensor:
    """Time runs back and forth."""
    count, device, turn = times.shape[1], real.device, LENGTH - 1
    shot, top, left, way = (
        torch.randint(n, (count, 1, 1), device=device)
        for n in (len(real), HEIGHT - size + 1, WIDTH - size + 1, 2)
    )
    frame = ((times[..., None, None] + way * turn) % (2 * turn) - turn).abs()
    line = torch.arange(size, device=device)
    return real[shot, frame, top + line[:, None], left + line].float().permute(0, 1, 4, 2, 3)


def _imagined(tiles: Tensor, times: Tensor, size: int) -> Tensor:
    """Each layer drifts, turns, zooms and ripples. The upper ones show through a blob."""
    (length, count), device = times.shape, tiles.device

    def normal(*shape: int) -> Tensor:
        return torch.randn(count, *shape, device=device)

    def uniform() -> Tensor:
        return torch.rand(count, 1, 1, 1, device=device)

    def field(channels: int, cells: int, side: int) -> Tensor:
        return F.interpolate(normal(channels, cells, cells), side, mode="bicubic")

    t = (times.float() - times.float().mean(0))[..., None, None, None]
    line = torch.linspace(-size / 2, size / 2, coarse := size // 8 + 1, device=device)
    places = torch.stack(torch.meshgrid(line, line, indexing="xy"))
    pace = 2.5 * (-3 * uniform()).exp()  # pixels a frame
    shake = 0.5 * uniform() ** 3 * torch.randn(length, count, 2, 1, 1, device=device)
    camera = (uniform() < 0.75) * (0.7 * pace * t * normal(2, 1, 1) + shake)
    shots = torch.zeros((), device=device)
    for layer in range(LAYERS):
        lively = pace * (1.0 if layer else 0.4 * (uniform() < 0.6))
        whirl = normal(1, 1, 1) * places + normal(1, 1, 1) * torch.stack([places[1], -places[0]])
        drift = normal(2, 1, 1) * bool(layer) + whirl / 250 + uniform() * field(2, 4, coarse) / 3
        swing = (t * uniform() / 2 + 7 * uniform()).sin()
        ripple = 4 * swing * uniform() ** 2 * field(2, 7, coarse)
        moved = (places + camera + lively * (t * drift + ripple)) * (0.8 + 0.7 * uniform())
        moved = (moved + 30 * normal(2, 1, 1)).flatten(0, 1) * (2 / SIDE)
        grid = F.interpolate(moved, size, mode="bilinear", align_corners=True)
        grid = grid.view(length, count, 2, size, size).permute(1, 0, 3, 4, 2).flatten(1, 2)
        photos = tiles[torch.randint(len(tiles), (count,), device=device)].permute(0, 3, 1, 2)
        light = 1 + (uniform() < 0.3) * t * (0.004 * normal(1, 1, 1) + 0.002 * field(1, 4, size))
        drawn = light * _sampled(photos.float(), grid, "bicubic", length)
        if layer:
            blob = field(1, 9, 96) + 0.3 * field(1, 30, 96) - 0.4 - 2 * uniform()
            drawn = torch.lerp(
                shots, drawn, (25 * _sampled(blob, grid, "bilinear", length)).clamp(0, 1)
            )
        shots = drawn
    return shots


def _sampled(images: Tensor, grid: Tensor, mode: str, length: int) -> Tensor:
    stacked = F.grid_sample(images, grid, mode, "reflection", align_corners=False)
    return stacked.unflatten(2, (length, -1)).permute(2, 0, 1, 3, 4)
