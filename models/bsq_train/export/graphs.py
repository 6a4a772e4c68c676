"""A model as the graphs that the runtime calls. docs/format.md lists their inputs and outputs.

`values` are unsigned, as in `Tokens`.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bsq_runtime.entropy.passes import PASSES
from bsq_train.models.base import Codec, Model
from bsq_train.backbones.convolutional import PATCH, fold, unfold

CODEC_SETTINGS = 397  # four to each step of `quality`, about 0.8% apart in size
SCALES, FRACTIONS, SCALES_PER_UNIT, LOWEST_SPREAD = 72, 8, 12, -2.5  # the codec's predictions
LOGITS, LOGITS_PER_UNIT = 40, 4  # plain BSQ's


class Graph(NamedTuple):
    function: Callable[..., tuple[Tensor, ...]]
    inputs: list[str]
    outputs: list[str]


class Graphs:
    def __init__(self, model: Model) -> None:
        self.model, self.prior, self.groups = model, model.prior, model.config.groups
        self.codec = model if isinstance(model, Codec) else None
        self.channels = model.config.bits or [sum(self.groups)] * CODEC_SETTINGS
        self.middle = 2 ** (model.stages - 1)
        self.memory = self.prior.note + self.prior.smooth
        self.levels = torch.linspace(0, 1, len(self.channels))
        # What the prior is told of each setting, as whole multiples of powers of two.
        step = self.codec.step(self.levels) if self.codec else torch.ones_like(self.levels)
        self.steps = (step * 1024).round() / 1024
        self.eighths = (64 / self.steps).round() / 8  # of a cell, in one unit of predicted mean
        self.signed_levels = ((2 * self.levels - 1) * 128).round() / 128
        if not self.codec:
            self.sent = (
                torch.arange(sum(self.groups)) < torch.tensor(self.channels)[:, None]
            ).float()

    def all(self) -> dict[str, Graph]:
        """By file name, in an order in which each one's inputs exist."""
        graphs = {
            "encoder.onnx": Graph(self.encode, ["pixels"], ["latent"]),
            "quantizer.onnx": Graph(self.quantize, ["latent", "setting"], ["values"]),
            "decoder.onnx": Graph(self.decode, ["values", "setting"], ["pixels"]),
        }
        for index in range(PASSES):
            graphs[f"pass{index}.onnx"] = Graph(
                self.begin(index), ["neighbours", "setting"], ["state0", "base"]
            )
        graphs["step0.onnx"] = Graph(
            self.first_step, ["state0", "base", "setting"], ["table", "offset"]
        )
        for group in range(1, len(self.groups) + 1):
            inputs = [f"state{group - 1}", f"values{group - 1}", "base", "setting"]
            if group < len(self.groups):
                graph = Graph(self.next_step(group), inputs, [f"state{group}", "table", "offset"])
            else:
                graph = Graph(
                    self.remember, [*inputs, "values0"] if self.codec else inputs, ["memory"]
                )
            graphs[f"step{group}.onnx"] = graph
        return graphs

    def encode(self, pixels: Tensor) -> tuple[Tensor]:
        patches = fold(pixels.permute(0, 3, 1, 2), PATCH).float() * (1 / 255) - 0.5
        return (self.model.encode(patches).permute(0, 2, 3, 1),)

    def quantize(self, latent: Tensor, setting: Tensor) -> tuple[Tensor]:
        if not self.codec:
            return ((latent > 0).short(),)
        cells = self.codec.to_cells(latent.permute(0, 3, 1, 2), self.levels[setting]).permute(
            0, 2, 3, 1
        )
        return ((cells + (self.middle + 0.5)).clamp(0, 2 * self.middle - 1).short(),)

    def decode(self, values: Tensor, setting: Tensor) -> tuple[Tensor]:
        if self.codec:
            code = (values.int() - self.middle).float()  # in integers: fp16 could not hold the sum
        else:
            code = (2 * values.float() - 1) * self.sent[setting]
        patches = self.model.decode(code.permute(0, 3, 1, 2), self.levels[setting], True)
        octets = patches.clamp(0, 255).to(torch.uint8)
        return (unfold(octets, self.model.decoder.patch).permute(0, 2, 3, 1),)

    def begin(self, index: int) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
        def graph(neighbours: Tensor, setting: Tensor) -> tuple[Tensor, Tensor]:
            notes = neighbours[..., : self.prior.note].flatten(1)
            level = notes[:, :1] * 0 + self.signed_levels[setting]
            if not self.codec:
                return self.prior.context(index, notes, [level]), level
            colours = neighbours[..., self.prior.note :].flatten(1)
            base = self.prior.base(colours)
            state = self.prior.context(
                index, notes, [level, *self.prior.surroundings(colours, base, self.steps[setting])]
            )
            return state, F.pad(base, (0, self.groups[0] - self.prior.smooth))

        return graph

    def first_step(self, state: Tensor, base: Tensor, setting: Tensor) -> tuple[Tensor, Tensor]:
        return self._predict(0, state, base + self.middle, setting)

    def next_step(self, group: int) -> Callable[..., tuple[Tensor, ...]]:
        def graph(
            state: Tensor, values: Tensor, base: Tensor, setting: Tensor
        ) -> tuple[Tensor, ...]:
            state = self._absorb(group - 1, state, values, base, setting)
            return state, *self._predict(group, state, self.middle, setting)

        return graph

    def remember(
        self, state: Tensor, values: Tensor, base: Tensor, setting: Tensor, *first: Tensor
    ) -> tuple[Tensor]:
        note = self.prior.summary(self._absorb(len(self.groups) - 1, state, values, base, setting))
        return (
            torch.cat([note, first[0].float()[:, : self.prior.smooth] - self.middle], 1)
            if first
            else note,
        )

    def _absorb(
        self, group: int, state: Tensor, values: Tensor, base: Tensor, setting: Tensor
    ) -> Tensor:
        if self.codec:
            signed = values.float() - (self.middle if group else base + self.middle)
        else:
            signed = (2 * values.float() - 1) * self.sent[:, sum(self.groups[:group])][setting]
        return state + self.prior.embed[group](self.prior.features(signed, self.steps[setting]))

    def _predict(
        self, group: int, state: Tensor, base: Tensor | int, setting: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Per value: which distribution it has, and around which integer."""
        out = self.prior.predict(group, state)
        if not self.codec:
            return (out.abs() * LOGITS_PER_UNIT).clamp(max=LOGITS - 1).short(), (out > 0).short()
        mean, spread = out.split(self.groups[group], 1)
        eighths = (mean.clamp(-32, 32) * self.eighths[setting] + (FRACTIONS + 1) / 2).floor()
        whole = (eighths * (1 / FRACTIONS)).floor()
        scale = (
            (spread * SCALES_PER_UNIT - LOWEST_SPREAD * SCALES_PER_UNIT)
            .clamp(0, SCALES - 1)
            .floor()
        )
        return ((scale - whole) * FRACTIONS + eighths).short(), (whole + base).short()
