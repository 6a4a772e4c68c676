"""Filling the holes of a picture of any size, one window of the generator's size at a time."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bsq_train.generator.data import to_code, to_tokens
from bsq_train.generator.sampling import Sampler
from bsq_train.training.data import Pixels

SMOOTHINGS = 24  # at each level of the pyramid


def smooth_fill(values: Tensor, hole: Tensor) -> Tensor:
    """(channels, height, width), with the (height, width) hole spanned like a soap film."""
    known = (~hole).float()[None]
    values = values * known
    if hole.all() or not hole.any():
        return values
    sums, shares = (F.avg_pool2d(x, 2, ceil_mode=True) for x in (values, known))
    coarse = smooth_fill(sums / shares.clamp_min(1e-6), shares[0] == 0)
    filled = torch.where(hole, F.interpolate(coarse[None], hole.shape, mode="bilinear")[0], values)
    for _ in range(SMOOTHINGS):
        filled = torch.where(hole, F.avg_pool2d(filled, 3, 1, 1, count_include_pad=False), values)
    return filled


def inpaint(
    sampler: Sampler, pixels: Pixels, mask: np.ndarray, label: int, random: torch.Generator
) -> Pixels:
    """(height, width, 3), changed only under `mask`. What was there has no effect."""
    (height, width), window = mask.shape, sampler.network.design.size[::-1]
    padding = [(0, max(0, want - have)) for want, have in zip(window, mask.shape, strict=True)]
    picture, left = np.pad(pixels, [*padding, (0, 0)], "edge"), np.pad(mask, padding, "edge")
    for row in np.flatnonzero(left.any(1)).tolist():
        while left[row].any():
            near = max(0, left[row].argmax() - window[1] // 4)
            first = (row, int(near + left[row : row + window[0] // 2, near:].any(0).argmax()))
            area, kept = zip(*map(_span, first, window, left.shape), strict=True)
            drawn = _filled(sampler, picture[area], left[area], label, random)
            picture[area][kept] = np.where(
                left[area][kept][..., None], drawn[kept], picture[area][kept]
            )
            left[area][kept] = False
    return picture[:height, :width]


def _span(first: int, side: int, whole: int) -> tuple[slice, slice]:
    """A window that sees a quarter of its side before `first`, and the part of it that is kept."""
    start = min(max(0, first - side // 4), whole - side)
    return slice(start, start + side), slice(None if start + side == whole else side - side // 4)


def _filled(
    sampler: Sampler, pixels: Pixels, mask: np.ndarray, label: int, random: torch.Generator
) -> Pixels:
    design, client, hole = sampler.network.design, sampler.client, torch.from_numpy(mask)
    smooth = smooth_fill(torch.from_numpy(pixels).permute(2, 0, 1).float(), hole)
    tokens = client.tokenize(_as_pixels(smooth), design.bits)
    code = to_code([[scale.ids for scale in tokens.scales]], design)
    shares = [F.adaptive_avg_pool2d(hole[None].float(), (r, c)) for r, c in design.grids]
    # A coarse token also holds what lies around the hole, so it stays unless it is wholly inside.
    holes = [share > (0 if share.shape == shares[-1].shape else 0.999) for share in shares]
    (made,) = to_tokens(sampler.fill(code, holes, [label], [random]), design)
    drawn = torch.from_numpy(np.array(client.detokenize(made))).permute(2, 0, 1)
    return _as_pixels(drawn + smooth_fill(smooth - drawn, hole))  # so that no seam shows


def _as_pixels(values: Tensor) -> Pixels:
    return values.round().clamp(0, 255).to(torch.uint8).permute(1, 2, 0).numpy()
