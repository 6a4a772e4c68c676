"""A codec's further graphs: narrow ones for the settings without extra channels, and gradients.

None stores weights: each borrows those of the pack's plain graphs.
"""

from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from bsq_runtime.entropy.passes import PASSES, passes
from bsq_runtime.packs.manifest import GRADIENT, variant
from bsq_train.backbones.layers import fold
from bsq_train.export.backward import with_backward
from bsq_train.models.base import Graph

if TYPE_CHECKING:
    from bsq_train.models.codec import Codec

NEIGHBOURS = [f"neighbours{index}" for index in range(PASSES)]


class Variants:
    def __init__(self, codec: "Codec") -> None:
        self.codec, (self.levels, channels) = codec, codec.settings()
        self.counts = sorted(set(channels))

    def of_the_tokenizer(self) -> dict[str, Graph]:
        narrow = {
            variant("encoder", self.codec.dim): Graph(self.encode, ["pixels"], ["latent"]),
            variant("quantizer", self.codec.dim): self.quantizer(),
            variant("decoder", self.codec.dim): Graph(
                self.decode, ["values", "setting"], ["pixels"]
            ),
        }
        inputs, outputs = ["cells", "pixels", "counted", "setting"], ["gradient"]
        return (narrow if len(self.counts) > 1 else {}) | {
            variant("decoder", count, GRADIENT): Graph(
                self.error, inputs, outputs, partial(_in_a_grid, count)
            )
            for count in self.counts
        }

    def of_the_prior(self) -> dict[str, Graph]:
        inputs = ["cells", *NEIGHBOURS, "setting"]
        return {
            variant("prior", count, GRADIENT): Graph(
                self.bits, inputs, ["gradient"], partial(_in_order, count)
            )
            for count in self.counts
        }

    def quantizer(self) -> Graph:
        return Graph(self.quantize, ["latent", "setting"], ["values", "cells"])

    def encode(self, pixels: Tensor) -> tuple[Tensor]:
        return (self.codec.encode(self.codec.from_pixels(pixels), False).permute(0, 2, 3, 1),)

    def quantize(self, latent: Tensor, setting: Tensor) -> tuple[Tensor, Tensor]:
        cells = self.codec.to_cells(latent.permute(0, 3, 1, 2), self.levels[setting])
        return self.codec.values_of(cells := cells.permute(0, 2, 3, 1)).short(), cells

    def decode(self, values: Tensor, setting: Tensor) -> tuple[Tensor]:
        return (self.codec.to_pixels(self._draw(self.codec.alphabet.signed(values), setting)),)

    def error(
        self, cells: Tensor, pixels: Tensor, counted: Tensor, setting: Tensor
    ) -> tuple[Tensor]:
        """The gradient of what the error is worth in bits, in the samples where `counted` is 1."""
        octets, pull = with_backward(partial(self._draw, setting=setting), cells)
        target, mask = (
            fold(x.permute(0, 3, 1, 2), self.codec.patches[1]).float() for x in (pixels, counted)
        )
        away = ((octets - 0.5).clamp(0, 255) - target) * mask
        return (pull(away) * (2 * self.codec.worth(self.levels[setting])),)

    def bits(self, cells: Tensor, *rest: Tensor) -> tuple[Tensor]:
        """The gradient of what cells in coding order cost. Each costs what lies on the line between
        its two nearest whole values."""
        *plan, setting = rest
        step, level = self.codec.told(self.levels[setting][:, None])
        low = cells.floor()

        def cost(soft: Tensor) -> Tensor:
            base, outputs = self.codec.prior.in_passes(soft, plan, step, level)
            return self.codec.alphabet.bits(torch.stack([low, low + 1]) - base, outputs, step)

        costs, pull = with_backward(cost, cells)
        return (pull(torch.stack([low + 1 - cells, cells - low])) + costs[1] - costs[0],)

    def _draw(self, cells: Tensor, setting: Tensor) -> Tensor:
        return self.codec.decode(cells.permute(0, 3, 1, 2), self.levels[setting], True)


def _in_a_grid(channels: int, known: dict[str, Tensor]) -> dict[str, Tensor]:
    cells = torch.randn(*known["latent"].shape[:3], channels)
    return {"cells": cells, "counted": torch.randint_like(known["pixels"], 2)}


def _in_order(channels: int, known: dict[str, Tensor]) -> dict[str, Tensor]:
    rows, columns = len(known["neighbours"]) + 1, 9
    plan = (torch.from_numpy(each.neighbours) for each in passes(rows, columns))
    return {"cells": torch.randn(rows * columns, 1, channels)} | dict(
        zip(NEIGHBOURS, plan, strict=True)
    )
