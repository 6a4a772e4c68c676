"""The autoregressive prior: five spatial passes times a few channel groups.

A token's forward pass is `begin`, then `predict` and `see` for each group, then `remember`. Training
runs it on a whole grid at once, and export cuts it into graphs. It uses only products, sums and
clips, so that export can make it exact in integers.
"""

from functools import cache
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn

from bsq_runtime.entropy.passes import PASSES, passes

LARGEST_ROW = 120  # in sum of sizes: with inputs up to 64, this is within `exact.LARGEST_OUTPUT`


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


class Carry(nn.Module):
    """A ReLU and a gain for each channel. It has an integer twin too."""

    relu = True

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return x.relu() * self.weight.to(x.dtype)


class Prior(nn.Module):
    """Predicts each group of a token from its earlier groups and from four earlier tokens.

    Tensors are (tokens, ..., channels). `values` are whole cells, or +-1 when `binary`, and 0 when not
    sent. `step` is the size of a cell, and `level` grows with quality from -1. The first `smooth`
    channels hold the mean colour, and are coded as their distance from the neighbours' mean. `context`
    is how many whole numbers a prior across scales is told of each token.
    """

    def __init__(
        self, groups: list[int], width: int, binary: bool, smooth: int = 0, context: int = 0
    ) -> None:
        super().__init__()
        self.groups, self.binary, self.smooth = groups, binary, smooth
        per_value, self.note = (1 if binary else 2), width // 2
        around = 4 * (self.note + 2 * smooth) + smooth + 1
        self.look = nn.ModuleList(Dense(around, width, relu=False) for _ in range(PASSES))
        self.context = context
        if context:
            self.hint = Dense(context, width, relu=False)
        self.think = Dense(width, width)
        self.embed = nn.ModuleList(Dense(per_value * g, width, relu=False) for g in groups)
        self.hidden = nn.ModuleList(Dense(width, width) for _ in groups)
        self.head = nn.ModuleList(Dense(width, per_value * g, zero=True) for g in groups)
        self.carry = nn.ModuleList(Carry(width) for _ in groups[1:])
        self.summary = Dense(width, self.note)

    @torch.no_grad()
    def bound(self) -> None:
        """Keep each output's weights small enough to be made exact. A unit that seldom fires drifts."""
        for layer in self.modules():
            if isinstance(layer, Dense):
                shrink = (LARGEST_ROW / layer.weight.abs().sum(1)).clamp(max=1)
                layer.weight.mul_(shrink[:, None])
                layer.bias.mul_(shrink)

    def base(self, colours: Tensor) -> Tensor:
        """The rounded mean of four neighbours' smooth channels, which come side by side."""
        if not self.smooth:
            return colours
        mean = torch.as_tensor(sum(colours.split(self.smooth, -1), 2.0)) / 4
        return mean + (mean.floor() - mean).detach()

    def begin(
        self,
        index: int,
        notes: Tensor,
        colours: Tensor,
        step: Tensor,
        level: Tensor,
        context: Tensor | None = None,
    ) -> Tensor:
        """The first state of tokens of pass `index`, from their neighbours' notes side by side."""
        inputs = [notes, notes[..., :1].detach() * 0 + level]
        if self.smooth:
            base = self.base(colours)
            inputs += [self._features(colours - torch.cat([base] * 4, -1), step), base * step / 8]
        state = self.look[index](torch.cat([x.to(notes.dtype) for x in inputs], -1))
        if context is not None:
            state = state + self.hint(context)
        return state + self.think(state)

    def predict(self, group: int, state: Tensor, carried: Tensor | None) -> tuple[Tensor, Tensor]:
        """The group's distribution, and the thoughts to carry to the next group.

        They stay out of `state`, so that training can make every note before any prediction.
        """
        hidden = self.hidden[group](state if carried is None else state + carried)
        kept = self.carry[group](hidden) if group < len(self.carry) else hidden
        return self.head[group](hidden), kept if carried is None else carried + kept

    def see(self, group: int, values: Tensor, step: Tensor) -> Tensor:
        """What a group's values, less their base, add to the state."""
        return self.embed[group](self._features(values, step))

    def remember(self, state: Tensor, sent: int, step: Tensor) -> Tensor:
        """A token's note for its neighbours, from the state that has seen its `sent` groups."""
        for group in range(sent, len(self.groups)):
            state = state + self.see(group, step.new_zeros(1, self.groups[group]), step[:1])
        return self.summary(state)

    def _features(self, values: Tensor, step: Tensor) -> Tensor:
        """Each value, and roughly the log of its size."""
        if self.binary:
            return values
        size = values.abs()
        log_size = size.clamp(max=2) / 4 + size.clamp(max=8) / 16 + size.clamp(max=32) / 32
        return torch.cat([values * step, log_size], -1)

    def forward(
        self, code: Tensor, step: Tensor, level: Tensor, context: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """For a (batch, channels, rows, columns) code, in coding order: its base, and each group's output."""
        _, *plan = _plan(code.shape[2], code.shape[3], code.device)
        return self.in_passes(in_order(code), plan, step, level, context)

    def in_passes(
        self,
        values: Tensor,
        plan: list[Tensor],
        step: Tensor,
        level: Tensor,
        context: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """`forward`, for values in coding order. `plan` has each pass's neighbours."""
        sizes = [neighbours.shape[0] for neighbours in plan]
        smooth = values[..., : self.smooth]
        colours = _around(torch.cat([0 * smooth[:1], smooth]), torch.cat(plan))
        base = nn.functional.pad(self.base(colours), (0, values.shape[-1] - self.smooth))
        groups = self.groups[: list(accumulate(self.groups)).index(values.shape[-1]) + 1]
        seen = [self.see(g, part, step) for g, part in enumerate((values - base).split(groups, -1))]
        own = sum(seen[1:], seen[0]).split(sizes)

        hints = [None] * PASSES if context is None else in_order(context).split(sizes)
        notes, states = seen[0].new_zeros(1, values.shape[1], self.note), []
        for index, near in enumerate(colours.split(sizes)):
            states.append(
                self.begin(index, _around(notes, plan[index]), near, step, level, hints[index])
            )
            if index < PASSES - 1:
                note = self.remember(states[-1] + own[index], len(groups), step)
                notes = torch.cat([notes, note])

        state, carried, outputs = torch.cat(states), None, []
        for group, known in enumerate(seen):
            output, carried = self.predict(group, state, carried)
            outputs.append(output.float())
            state = state + known
        return base, outputs


def in_order(grid: Tensor) -> Tensor:
    """(batch, channels, rows, columns) to (tokens in coding order, batch, channels)."""
    order, *_ = _plan(grid.shape[2], grid.shape[3], grid.device)
    return grid.flatten(2).permute(2, 0, 1).index_select(0, order)


@torch.compiler.assume_constant_result
def _plan(rows: int, columns: int, device: torch.device) -> tuple[Tensor, ...]:
    """The tokens in coding order, then each pass's neighbours."""
    return _plan_on(rows, columns, device)


@cache
def _plan_on(rows: int, columns: int, device: torch.device) -> tuple[Tensor, ...]:
    tokens, neighbours = zip(*passes(rows, columns), strict=True)
    return tuple(torch.from_numpy(x).to(device) for x in (np.concatenate(tokens), *neighbours))


def _around(known: Tensor, neighbours: Tensor) -> Tensor:
    """(places, batch, c) and (n, 4) to (n, batch, 4c)."""
    rows = known.index_select(0, neighbours.flatten())
    return rows.reshape(*neighbours.shape, *known.shape[1:]).transpose(1, 2).flatten(2)
