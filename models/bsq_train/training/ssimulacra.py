"""SSIMULACRA2 (Sneyers, 2022) with a gradient: its weighted errors, before they are made a score."""

from functools import cache

import torch
import torch.nn.functional as F
from ssimulacra2 import ssimulacra2 as published
from torch import Tensor

from bsq_train.training.windows import blurred, variance

SCALES = 5  # the sixth has next to no weight, and nor has colour in the first


def visible_error(out: Tensor, target: Tensor) -> Tensor:
    """Per square image. A score of 90 is about 0.5 here, 70 is 2.7, and 50 is 6."""
    opsin, opponent, weights = _constants(out.device)
    pair = torch.cat([out, target]).contiguous() + 0.5
    light = torch.where(pair > 0.04045, ((pair.clamp_min(0) + 0.055) / 1.055) ** 2.4, pair / 12.92)
    cones, total = opsin @ light.flatten(2) + published.kB0, out.new_zeros(len(out))
    for scale in range(SCALES):
        cones = F.avg_pool2d(cones, 2) if scale else cones.view_as(pair)
        used = slice(None) if scale else slice(1, 2)
        planes = opponent[used] @ cones.flatten(2).clamp_min(1e-3) ** (1 / 3)
        errors = _errors(*planes.unflatten(2, cones.shape[2:]).chunk(2))
        norms = torch.stack(
            [errors.mean(-1), (errors.square().square().mean(-1) + 1e-20) ** 0.25], 2
        )
        total = total + (norms * weights[used, scale]).sum((1, 2, 3))
    return total


def _errors(ours: Tensor, theirs: Tensor) -> Tensor:
    """Of structure, of edges added and of edges lost: (batch, planes, 3, pixels)."""
    (our_mean, our_spread), (their_mean, their_spread) = (
        (blurred(x, 1), variance(x, 1)) for x in (ours, theirs)
    )
    structure = variance(ours - theirs, 1) / (our_spread + their_spread + published.kC2)
    edges = (1 + (ours.mT - our_mean).abs()) / (1 + (theirs.mT - their_mean).abs()) - 1
    maps = structure + (our_mean - their_mean).square(), edges.relu(), (-edges).relu()
    return torch.stack(maps, 2).flatten(3)


@cache
def _constants(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    opponent = [[7, -7, 0], [0.5, 0.5, 0], [-0.5, -0.5, 1]]
    tables = published.kOpsinAbsorbanceMatrix, opponent, published.weights
    opsin, mix, weights = (torch.tensor(x, dtype=torch.float32, device=device) for x in tables)
    return opsin.view(3, 3), mix, weights.view(3, -1, 2, 3)
