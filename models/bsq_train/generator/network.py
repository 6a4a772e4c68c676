"""A bidirectional transformer that predicts the hidden parts of one scale's tokens.

A code is a list of scales, coarsest first, each (batch, rows, columns, groups) of small whole numbers.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bsq_train.backbones.vit import Block
from bsq_train.generator.design import Design
from bsq_train.quantizers.codes import unpack_signs

HEAD_WIDTH = 32


class Layer(nn.Module):
    """A transformer block that is told the label, after a 3x3 mix that spares it learning what is near."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.near = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
        self.tell, self.block = (
            nn.Linear(width, width),
            Block(width, width // HEAD_WIDTH, 3 * width),
        )
        for layer in (self.near, self.block.answer, self.block.narrow):
            layer.weight.data.mul_(0.2)

    def forward(self, x: Tensor, label: Tensor) -> Tensor:
        x = x + self.near(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.block(x.flatten(1, 2) + 0.2 * self.tell(label)[:, None]).view_as(x)


class Network(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design, self.groups, width = design, design.groups, design.width
        self.ways = 2 ** self.groups[0]
        self.no_label = len(design.labels)
        self.label = nn.Embedding(self.no_label + 1, width)
        self.places = nn.ParameterList(0.3 * torch.randn(r * c, width) for r, c in design.grids)
        features = design.bits + len(self.groups)
        self.see = nn.ModuleList(nn.Conv2d(features, width, 3, padding=1) for _ in design.grids)
        self.recall = nn.ModuleList(nn.Conv2d(features, width, 1) for _ in design.grids[:-1])
        self.layers = nn.ModuleList(Layer(width) for _ in range(design.depth))
        self.norm = nn.LayerNorm(width)
        self.heads = nn.ModuleList(
            nn.Linear(width, 2**bits) for _ in design.grids for bits in self.groups
        )

    def forward(self, code: list[Tensor], hidden: Tensor, asked: Tensor, labels: Tensor) -> Tensor:
        """(places asked, ways): logits for the last scale of `code`, group by group, as `in_order` lists."""
        scale, grid = len(code) - 1, hidden.shape[1:3]
        x = self.see[scale](self._features(code[-1], hidden))
        for recall, coarser in zip(self.recall, code[:-1], strict=False):
            known = recall(self._features(coarser, torch.zeros_like(coarser, dtype=torch.bool)))
            x = x + F.interpolate(known, grid, mode="bilinear")
        x, label = x.permute(0, 2, 3, 1) + self.places[scale].view(*grid, -1), self.label(labels)
        for layer in self.layers:
            x = layer(x, label)
        x, logits = self.norm(x), []
        for group, bits in enumerate(self.groups):
            own = self.heads[scale * len(self.groups) + group](x[asked[..., group]]).float()
            logits.append(F.pad(own, (0, self.ways - 2**bits), value=-1e4))
        return torch.cat(logits)

    def _features(self, parts: Tensor, hidden: Tensor) -> Tensor:
        """The signs, with 0 for a hidden one, and which groups are hidden."""
        signs = [
            unpack_signs(parts[..., group], bits) * ~hidden[..., group, None]
            for group, bits in enumerate(self.groups)
        ]
        return torch.cat([*signs, hidden], -1).permute(0, 3, 1, 2)


def in_order(parts: Tensor) -> Tensor:
    """A view with the groups first, so that a mask picks from it in the order of the logits."""
    return parts.movedim(-1, 0)
