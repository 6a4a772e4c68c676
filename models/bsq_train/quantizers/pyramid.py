"""One scale of residual BSQ: a token for each block of cells, made from what coarser scales left."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bsq_train.backbones.basis import principal_axes
from bsq_train.backbones.layers import Block, fold, pointwise, unfold
from bsq_train.quantizers.codes import jittered, sign_through

GROUP = 8  # signs that are decided at once
ATTENTION = 64  # what a token knows of where its next signs are needed


class Scale(nn.Module):
    """Each group of signs steps along its own directions, under gains that follow all earlier signs.

    So the same bit can refine an edge in one token and a colour in the next. `total` is the latent
    as the coarser scales drew it.
    """

    def __init__(self, factor: int, dim: int, bits: int) -> None:
        super().__init__()
        self.factor, self.split = factor, min(factor, 2)  # a coarse token paints four quarters
        self.bits = bits
        width, groups = dim * self.split**2, range(bits // GROUP)
        self.down = nn.ModuleList(nn.Linear(width, GROUP) for _ in groups)
        self.up = nn.ModuleList(nn.Linear(GROUP, width, bias=False) for _ in groups)
        self.look = nn.Sequential(pointwise(2 * width, ATTENTION), Block(ATTENTION))
        self.hear = nn.ModuleList(nn.Linear(GROUP, ATTENTION) for _ in groups[1:])
        self.think = nn.ModuleList(nn.Linear(ATTENTION, ATTENTION) for _ in groups[1:])
        self.gain = nn.ModuleList(nn.Linear(ATTENTION, width) for _ in groups)
        for parameter in self.gain.parameters():
            nn.init.zeros_(parameter)

    def blocks(self, latent: Tensor) -> Tensor:
        """(batch, dim, rows, columns) to one vector for each token."""
        if self.factor == 1:
            return latent
        padded = latent.permute(0, 2, 3, 1)
        for axis in (1, 2):  # the edge is repeated to fill the last token
            side = padded.shape[axis]
            places = torch.arange((side + self.factor - 1) // self.factor * self.factor)
            padded = padded.index_select(axis, places.clamp(max=side - 1).to(latent.device))
        padded = padded.permute(0, 3, 1, 2)
        return fold(F.avg_pool2d(padded, self.factor // self.split), self.split)

    @torch.no_grad()
    def initialise(self, left: Tensor) -> None:
        """Each group takes the principal axes of what the groups before it left."""
        left = self.blocks(left).permute(0, 2, 3, 1)
        for down, up in zip(self.down, self.up, strict=True):
            axes = principal_axes(left.permute(0, 3, 1, 2), GROUP)
            size = (left @ axes.T).abs().mean((0, 1, 2))[:, None]
            down.get_parameter("bias").zero_()
            down.get_parameter("weight").copy_(axes / size / 8)
            up.get_parameter("weight").copy_((axes * size).T)
            left = left - up(down(left).sign())

    def forward(
        self,
        total: Tensor,
        latent: Tensor | None = None,
        given: Tensor | None = None,
        noise: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The signs, as `given` or where that is 0 made from `latent`, and `total` with this scale added."""
        known = self.blocks(total)
        attention = self.look(torch.cat([known, 4 * known.abs()], 1) / 2).permute(0, 2, 3, 1)
        left = None if latent is None else self.blocks(latent - total).permute(0, 2, 3, 1)
        given = known.new_zeros(1, self.bits, 1, 1) if given is None else given
        given = given.permute(0, 2, 3, 1)
        made, part = list[Tensor](), total.new_zeros(1)
        for index, (down, up) in enumerate(zip(self.down, self.up, strict=True)):
            if made:
                heard = (attention + self.hear[index - 1](made[-1])).relu()
                attention = attention + self.think[index - 1](heard)
            gain = self.gain[index](attention) + 1
            signs = given[..., GROUP * index : GROUP * (index + 1)]
            if left is not None:
                z = (8 * down((left - part) * gain)).to(total.dtype).tanh()
                signs = torch.where(signs == 0, sign_through(jittered(z, noise)), signs)
            made.append(signs)
            part = part + up(made[-1]) * gain
        return torch.cat(made, -1).permute(0, 3, 1, 2), total + self._painted(part, total)

    def _painted(self, part: Tensor, total: Tensor) -> Tensor:
        part = part.permute(0, 3, 1, 2)
        if self.factor == 1:
            return part
        part = unfold(part, self.split)
        if self.factor > self.split:
            part = F.interpolate(part, scale_factor=self.factor // self.split, mode="bilinear")
        return part[:, :, : total.shape[2], : total.shape[3]]
