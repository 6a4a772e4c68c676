"""A model's prior as the graphs that the runtime calls."""

from functools import partial
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor

from bsq_runtime.entropy.passes import PASSES
from bsq_runtime.formats.version2 import ending
from bsq_train.models.base import Graph, Model


class Graphs:
    def __init__(self, model: Model) -> None:
        self.model, self.prior, self.groups = model, model.prior, model.config.groups
        self.alphabet, (self.levels, self.channels) = model.alphabet, model.settings()
        self.memory = self.prior.note + self.prior.smooth
        # What the prior is told of each setting, as whole multiples of powers of two.
        step, level = model.told(self.levels)
        self.steps, self.signed_levels = (step * 1024).round() / 1024, (level * 128).round() / 128
        self.inverses = (64 / self.steps).round() / 64

    def of_the_prior(self) -> dict[str, Graph]:
        """By file name, in an order in which each one's inputs exist."""
        told = ["neighbours", "setting", *["context"] * bool(self.prior.context)]
        graphs = {
            f"pass{index}.onnx": Graph(partial(self.begin, index), told, ["state0", "base"])
            for index in range(PASSES)
        }
        first = ["carried1", "table", "offset"]
        graphs["step0.onnx"] = Graph(self.first_step, ["state0", "base", "setting"], first)
        for group, sent in enumerate(accumulate(self.groups), 1):
            known = [f"state{group - 1}", f"values{group - 1}", "base", "setting"]
            if group < len(self.groups):
                made = [f"state{group}", f"carried{group + 1}", "table", "offset"]
                step = Graph(partial(self.next_step, group), [f"carried{group}", *known], made)
                graphs[f"step{group}.onnx"] = step
            if sent in self.channels:
                inputs = known + ["values0"] * (group > 1)
                graphs[ending(group)[1]] = Graph(partial(self.remember, group), inputs, ["memory"])
        return graphs

    def begin(
        self, index: int, neighbours: Tensor, setting: Tensor, context: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        note, smooth = self.prior.note, self.prior.smooth
        notes, colours = neighbours[..., :note].flatten(1), neighbours[..., note:].flatten(1)
        state = self.prior.begin(
            index, notes, colours, self.steps[setting], self.signed_levels[setting], context
        )
        base = (
            F.pad(self.prior.base(colours), (0, self.groups[0] - smooth))
            if smooth
            else 0 * notes[:, :1]
        )
        return state, base

    def first_step(self, state: Tensor, base: Tensor, setting: Tensor) -> tuple[Tensor, ...]:
        return self._predict(0, state, None, base, setting)

    def next_step(self, group: int, carried: Tensor, *known: Tensor) -> tuple[Tensor, ...]:
        state = self._seen(group - 1, *known)
        return state, *self._predict(group, state, carried, 0, known[-1])

    def remember(self, sent: int, *known: Tensor) -> tuple[Tensor]:
        state, step = self._seen(sent - 1, *known[:4]), self.steps[known[3]]
        note = self.prior.remember(state, sent, step)
        if not self.prior.smooth:
            return (note,)
        first = self.alphabet.signed(known[4 if sent > 1 else 1])
        return (torch.cat([note, first[:, : self.prior.smooth]], 1),)

    def _seen(
        self, group: int, state: Tensor, values: Tensor, base: Tensor, setting: Tensor
    ) -> Tensor:
        code = self.alphabet.signed(values)
        return state + self.prior.see(group, code if group else code - base, self.steps[setting])

    def _predict(
        self, group: int, state: Tensor, carried: Tensor | None, base: Tensor | int, setting: Tensor
    ) -> tuple[Tensor, ...]:
        output, carried = self.prior.predict(group, state, carried)
        table, offset = self.alphabet.choose(output, base, self.inverses[setting])
        return carried, table.short(), offset.short()
