"""The autoregressive prior: five spatial passes times a few channel groups.

It uses only matrix products, sums and clips, so that export can make it exact in integers.
"""

import numpy as np
import torch
from torch import Tensor, nn

from bsq_runtime.passes import PASSES, passes

SMOOTH = 3  # the codec's first channels hold the mean colour, which neighbours predict well


class Dense(nn.Linear):
    """A linear layer, after an optional ReLU. Export swaps each one for its integer twin."""

    def __init__(self, n_in: int, n_out: int, relu: bool = True, zero: bool = False) -> None:
        super().__init__(n_in, n_out)
        self.relu = relu
        if zero:
            nn.init.zeros_(self.weight)
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.relu() if self.relu else x)


class Prior(nn.Module):
    """Predicts each group of a token from its earlier groups and from four earlier tokens.

    Tensors are (tokens, ..., channels). `values` are whole cells, or +-1 when `binary`.
    `step` is the size of a cell, and `level` runs from -1 (coarsest) to 1.
    """

    def __init__(self, groups: list[int], width: int, binary: bool) -> None:
        super().__init__()
        self.groups, self.binary = groups, binary
        self.smooth = 0 if binary else SMOOTH
        per_value, self.note = (1 if binary else 2), width // 2
        context = 4 * (self.note + 2 * self.smooth) + self.smooth + 1
        self.look = nn.ModuleList(Dense(context, width, relu=False) for _ in range(PASSES))
        self.think = Dense(width, width)
        self.embed = nn.ModuleList(Dense(per_value * g, width, relu=False) for g in groups)
        self.hidden = nn.ModuleList(Dense(width, width) for _ in groups)
        self.head = nn.ModuleList(Dense(width, per_value * g, zero=True) for g in groups)
        self.summary = Dense(width, self.note)

    def features(self, values: Tensor, step: Tensor) -> Tensor:
        """What the network sees of coded values: each one, and roughly the log of its size."""
        if self.binary:
            return values
        size = values.abs()
        log_size = size.clamp(max=2) / 4 + size.clamp(max=8) / 16 + size.clamp(max=32) / 32
        return torch.cat([values * step, log_size], -1)

    def base(self, colours: Tensor) -> Tensor:
        """The rounded mean of four neighbours' smooth channels, which come side by side."""
        total = sum(colours.split(self.smooth, -1), 2.0)
        mean = torch.as_tensor(total) / 4
        return mean + (mean.floor() - mean).detach()

    def context(self, index: int, notes: Tensor, extra: list[Tensor]) -> Tensor:
        """A token's first state, from its neighbours' notes side by side."""
        state = self.look[index](torch.cat([notes, *extra], -1))
        return state + self.think(state)

    def surroundings(self, colours: Tensor, base: Tensor, step: Tensor) -> list[Tensor]:
        return [self.features(colours - torch.cat([base] * 4, -1), step), base * step / 8]

    def predict(self, group: int, state: Tensor) -> Tensor:
        return self.head[group](self.hidden[group](state))

    @staticmethod
    def in_order(grid: Tensor) -> Tensor:
        """(batch, channels, rows, columns) to (tokens in coding order, batch, channels)."""
        order = np.concatenate([p.tokens for p in passes(*grid.shape[2:])])
        return (
            grid.flatten(2)
            .permute(2, 0, 1)
            .index_select(0, torch.from_numpy(order).to(grid.device))
        )

    def over_grid(self, code: Tensor, step: Tensor, level: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Every step at once, since in training all values are known.

        Returns the values in coding order, then the part of them that `base` predicts followed by
        each group's output.
        """
        values = self.in_order(code)
        plan = [torch.from_numpy(p.neighbours).to(code.device) for p in passes(*code.shape[2:])]
        base, extras = torch.zeros_like(values), [[level.expand(len(p), -1, -1)] for p in plan]
        if self.smooth:
            known = torch.cat([base[:1, :, : self.smooth], values[..., : self.smooth]])
            colours = _around(known, torch.cat(plan))
            mean = self.base(colours)
            base = nn.functional.pad(mean, (0, values.shape[-1] - self.smooth))
            near = torch.cat(self.surroundings(colours, mean, step), -1)
            for extra, part in zip(extras, near.split([len(p) for p in plan]), strict=True):
                extra.append(part)
        parts = (values - base).split(self.groups, -1)
        seen = [e(self.features(part, step)) for e, part in zip(self.embed, parts, strict=True)]
        own = sum(seen[1:], seen[0]).split([len(p) for p in plan])

        notes, states = seen[0].new_zeros(1, values.shape[1], self.note), []
        for index, neighbours in enumerate(plan):
            states.append(self.context(index, _around(notes, neighbours), extras[index]))
            if index < PASSES - 1:
                notes = torch.cat([notes, self.summary(states[-1] + own[index])])

        state, outputs = torch.cat(states), [base]
        for group, known in enumerate(seen):
            outputs.append(self.predict(group, state).float())
            state = state + known
        return values, outputs


def _around(known: Tensor, neighbours: Tensor) -> Tensor:
    """(places, batch, c) and (n, 4) to (n, batch, 4c)."""
    return (
        known.index_select(0, neighbours.flatten()).unflatten(0, (-1, 4)).transpose(1, 2).flatten(2)
    )
