"""Finite Scalar Quantization."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bsq_train.quantizers.codes import Quantized, round_through, widened


class FSQ(nn.Module):
    """Finite Scalar Quantization (Mentzer et al., 2023): each channel bounded, then rounded to its `levels`."""

    levels: Tensor
    places: Tensor

    def __init__(self, levels: Sequence[int]) -> None:
        super().__init__()
        if not levels or min(levels) < 2 or math.prod(levels) > 2**63:
            raise ValueError(
                "each channel needs at least 2 levels, and an index holds 2 ** 63 codes"
            )
        self.dim = len(levels)
        self.register_buffer("levels", torch.tensor(levels), persistent=False)
        self.register_buffer("places", torch.tensor([1, *levels[:-1]]).cumprod(0), persistent=False)

    def forward(self, z: Tensor) -> Quantized:
        wide, even = widened(z, self.dim), self.levels % 2 == 0
        reach, middle = (self.levels - 1) * 1.001 / 2, self.levels // 2
        bounded = (wide + (even / 2 / reach).atanh()).tanh() * reach - even / 2
        cells = round_through(bounded.clamp(-middle - 0.49, self.levels - middle - 0.51))
        indices = ((cells.long() + middle) * self.places).sum(-1)
        return Quantized((cells / middle).to(z.dtype), indices, wide.new_zeros(()))

    def codes_of(self, indices: Tensor) -> Tensor:
        middle = self.levels // 2
        return (indices[..., None] // self.places % self.levels - middle) / middle
