"""Multi-scale models. A code is a list of signs, coarsest first, each (batch, bits, rows, columns)."""

from abc import abstractmethod
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bsq_runtime.entropy.coder import Array
from bsq_runtime.entropy.context import context_of, context_width
from bsq_runtime.networks.tiling import Area, Grid
from bsq_runtime.packs.schedules import Schedule
from bsq_train.backbones.layers import fold, unfold
from bsq_train.models.base import Config, Graph, Lesson, Still
from bsq_train.priors.alphabets import Signs
from bsq_train.priors.network import Prior


class Pyramid(Still[list[Tensor]]):
    kind, alphabet = "scales", Signs()
    schedule: Schedule
    span: int  # the runtime gives its networks up to this many cells, squared, at once

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        (self.length,) = config.bits
        self.prior = Prior(config.groups, config.prior_width, True, 0, context_width(self.length))

    @abstractmethod
    def add(
        self, index: int, total: Tensor, latent: Tensor | None, given: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """A scale's signs and the new total. They are `given`, or where that is 0 made from `latent`."""

    @abstractmethod
    def decode(self, total: Tensor, count: Tensor, octets: bool = False) -> Tensor:
        """Patches, from the total of `count` scales."""

    def settings(self) -> tuple[Tensor, list[int]]:
        return torch.ones(1), self.config.bits

    def section(self) -> dict[str, Any]:
        shape = {"dim": self.config.dim, "span": self.span}
        return super().section() | shape | asdict(self.schedule)

    def climb(self, images: Tensor, noise: Tensor | None) -> tuple[list[Tensor], list[Tensor]]:
        """The code, and the total after each scale."""
        latent = self.encode(fold(images, self.patches[0])).to(images.dtype)
        code, totals = [], [torch.zeros_like(latent)]
        for index, grid in enumerate(self.schedule.grids((latent.shape[2], latent.shape[3]))):
            undecided = latent.new_zeros(len(latent), self.length, *grid)
            signs, total = self.add(index, totals[-1], latent, undecided, noise)
            code.append(signs)
            totals.append(total)
        return code, totals[1:]

    def quantize(self, images: Tensor, level: Tensor) -> list[Tensor]:
        return self.climb(images, None)[0]

    def reconstruct(self, code: list[Tensor], level: Tensor, cells: Grid | None = None) -> Tensor:
        cells = cells or self.schedule.cells([(s.shape[2], s.shape[3]) for s in code])
        total = code[0].new_zeros(len(code[0]), self.config.dim, *cells)
        for index, signs in enumerate(code):
            _, total = self.add(index, total, None, signs, None)
        return unfold(self.decode(total, torch.full_like(level, len(code))), self.patches[1])

    def as_coded(self, code: list[Tensor]) -> list[tuple[Array, Array | None]]:
        scales = [self.alphabet.unsigned(s[0]).permute(1, 2, 0).cpu().numpy() for s in code]
        return [
            (v, context_of(scales[:index], v.shape[:2], Area(0, 0, *v.shape[:2]), self.length))
            for index, v in enumerate(scales)
        ]

    def bits(self, code: list[Tensor], level: Tensor) -> Tensor:
        images = [self.as_coded([s[[image]] for s in code]) for image in range(len(level))]
        total = torch.zeros_like(level)
        for index, signs in enumerate(code):
            context = torch.from_numpy(np.array([image[index][1] for image in images]))
            total = total + self.grid_bits(
                signs, level, None, context.permute(0, 3, 1, 2).to(signs)
            )
        return total

    def loss(self, images: Tensor, lesson: Lesson) -> Tensor:
        """Most images keep all scales or all but one, and a few fewer. The prior only follows."""
        with torch.set_grad_enabled(not lesson.prior_only):
            code, totals = self.climb(images, lesson.noise)
        cost, place = images.new_zeros(len(images)), torch.arange(len(images), device=images.device)
        if lesson.rare or lesson.prior_only:
            bits = self.bits([signs.detach() for signs in code], cost + 1)
            cost = bits / images[0, 0].numel()
        if not lesson.prior_only:
            coarse = torch.rand_like(cost) < 0.05
            fewer = torch.where(coarse, torch.randint_like(place, len(code)), place % 2)
            count = len(code) - fewer
            decoded = self.decode(torch.stack(totals)[count - 1, place], count.float())
            error = lesson.distortion(unfold(decoded, self.patches[1]), images)
            cost = cost + (error + 4e-4).log() * (1 - 0.75 * coarse)
        return cost.mean()

    def graphs(self) -> dict[str, Graph]:
        def add(index: int, *inputs: Tensor) -> tuple[Tensor, Tensor]:
            latent, total, given = (x.permute(0, 3, 1, 2).float() for x in inputs)
            signs, total = self.add(index, total, latent, given, None)
            return (signs > 0).permute(0, 2, 3, 1).short(), total.permute(0, 2, 3, 1)

        def example(index: int, known: dict[str, Tensor]) -> dict[str, Tensor]:
            count, rows, columns, _ = (latent := known["latent"]).shape
            grid = self.schedule.grids((rows, columns))[index]
            given = torch.randint(-1, 2, (count, *grid, self.length), dtype=torch.int8)
            return {"total": known.get("sum", latent / 2), "given": given}

        def decode(total: Tensor, setting: Tensor) -> tuple[Tensor]:
            return (self.to_pixels(self.decode(total.permute(0, 3, 1, 2), setting + 1.0, True)),)

        inputs = ["latent", "total", "given"]
        return {
            "encoder.onnx": Graph(self.encoder_graph, ["pixels"], ["latent"]),
            **{
                name: Graph(partial(add, index), inputs, ["values", "sum"], partial(example, index))
                for index, name in enumerate(self.schedule.graphs())
            },
            "decoder.onnx": Graph(decode, ["total", "setting"], ["pixels"]),
        }
