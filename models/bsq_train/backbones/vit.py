"""A vision transformer on patches, whose attention may be causal from one frame to the next."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass
class Shape:
    """Of one transformer."""

    width: int
    depth: int
    heads: int
    hidden: int  # in each block's MLP
    window: int  # positions are learned for this many tokens a side
    frames: int = 1  # and for this many frames
    block: int = 0  # tokens see their own block of this many and earlier ones; 0: they see all
    norm_first: bool = True
    norm_last: bool = True
    head: int = 0  # units of a tanh layer before the output
    leaky: bool = False  # later blocks are not hidden, but favoured by 1: see importers/bsq_vit.py


class Block(nn.Module):
    """Attention and an MLP, each after a layer norm. Tensors are (batch, tokens, width)."""

    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.ask, self.answer = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        asked = self.ask(self.attention_norm(x)).reshape(*x.shape[:2], -1, self.head_width)
        with torch.autocast("cpu", enabled=False):  # a CPU's bf16 attention is slower than fp32
            asked = asked.to(self.ask.weight.dtype) if asked.is_cpu else asked
            query, key, value = asked.transpose(1, 2).split(self.heads, 1)
            heard = F.scaled_dot_product_attention(
                query, key, value, None if bias is None else bias.to(query.dtype)
            )
        x = x + self.answer(heard.transpose(1, 2).flatten(2))
        return x + self.narrow(F.gelu(self.widen(self.mlp_norm(x))))


class Transformer(nn.Module):
    """(batch x frames, channels, rows, columns) to the same grid, which is at most one window."""

    def __init__(self, n_in: int, n_out: int, shape: Shape) -> None:
        super().__init__()
        self.shape, width = shape, shape.width
        self.first = nn.Linear(n_in, width)
        self.places = nn.Parameter(0.02 * torch.randn(shape.window**2, width))
        self.times = nn.Parameter(torch.zeros(shape.frames, width))
        self.first_norm = nn.LayerNorm(width) if shape.norm_first else nn.Identity()
        self.blocks = nn.ModuleList(
            Block(width, shape.heads, shape.hidden) for _ in range(shape.depth)
        )
        self.last_norm = nn.LayerNorm(width) if shape.norm_last else nn.Identity()
        self.head = nn.Linear(width, shape.head) if shape.head else None
        self.last = nn.Linear(shape.head or width, n_out)

    def forward(self, x: Tensor, frames: int | Tensor = 1) -> Tensor:
        """A smaller grid has the positions of the window's top left corner."""
        count, _, rows, columns = x.shape
        side = self.shape.window
        times, down, across = (torch.arange(n, device=x.device) for n in (frames, rows, columns))  # type: ignore[arg-type]
        places = (side * down[:, None] + across).flatten()
        positions = (self.times[times][:, None] + self.places[places]).flatten(0, 1)
        x = self.first(x.permute(0, 2, 3, 1)).reshape(-1, *positions.shape)
        x, bias = self.first_norm(x + positions), None
        if self.shape.block:
            blocks = (side**2 * times[:, None] + places).flatten() // self.shape.block
            later = blocks[:, None] < blocks
            bias = (
                later.to(x.dtype) if self.shape.leaky else torch.where(later, -1e4, 0.0).to(x.dtype)
            )
        for block in self.blocks:
            x = block(x, bias)
        x = self.last_norm(x)
        x = self.last(self.head(x).tanh() if self.head else x)
        return x.reshape(count, rows, columns, -1).permute(0, 3, 1, 2)
