"""When each group of each token is revealed. Training and sampling follow the same clock, from 0 to 1."""

import torch
from torch import Tensor

OVERLAP = 1.25  # a group's turn lasts this many times the wait for the next group's
EASING = 0.55  # under 1, the first tokens, which decide most, are revealed slowly


def reveal_times(
    shape: torch.Size | tuple[int, ...], random: torch.Generator | None = None
) -> Tensor:
    """(..., groups), each in (0, 1]. Low bits tend to come first, since packs put the coarse ones there."""
    groups = shape[-1]
    turn = torch.arange(groups) + OVERLAP * (1 - torch.rand(shape, generator=random))
    return (turn / (groups - 1 + OVERLAP)) ** EASING


def lesson(shape: torch.Size) -> tuple[Tensor, Tensor]:
    """For a batch of one scale: what is hidden, and the part of it that comes soon enough to ask for.

    Half of the pictures are hidden only within a rectangle, as in inpainting.
    """
    count, rows, columns, groups = shape
    times = reveal_times(shape)
    now = ((torch.arange(count) + torch.rand(count)) / count)[torch.randperm(count)].view(
        -1, 1, 1, 1
    )
    hole = _spans(count, rows)[:, :, None] & _spans(count, columns)[:, None]
    hidden = (times > now) & (hole | (torch.rand(count, 1, 1) < 0.5))[..., None]
    current = now ** (1 / EASING) * (groups - 1 + OVERLAP)
    return hidden, hidden & (torch.arange(groups) <= current + 0.5)


def _spans(count: int, side: int) -> Tensor:
    length = (side * (0.3 + 0.6 * torch.rand(count, 1))).ceil()
    start = ((side - length + 1) * torch.rand(count, 1)).floor()
    return (torch.arange(side) >= start) & (torch.arange(side) < start + length)
