"""Models of shots, which are (frames, batch, 3, height, width)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bsq_runtime.entropy.coder import Array
from bsq_train.models.base import Coded, Model

Frame = Coded[list[Tensor]]  # its code is the grid, and what the prior is told of it


class Moving(Model[list[Tensor]]):
    def bits(self, code: list[Tensor], level: Tensor) -> Tensor:
        return self.grid_bits(code[0], level, context=code[1])

    def as_coded(self, code: list[Tensor]) -> list[tuple[Array, Array | None]]:
        values, context = (x[0].permute(1, 2, 0).cpu() for x in code)
        return [(self.alphabet.unsigned(values).numpy(), context.numpy())]


def joined(frames: Sequence[Frame]) -> Frame:
    """As one batch."""
    shown, decoded, codes, level = zip(*frames, strict=True)
    code = [torch.cat(same) for same in zip(*codes, strict=True)]
    return Coded(torch.cat(shown), torch.cat(decoded), code, torch.cat(level))
