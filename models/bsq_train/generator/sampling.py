"""Parallel decoding: each step reveals many groups of bits at once."""

import argparse
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bsq import Client
from bsq_runtime.errors import DamagedFile, InvalidArgument
from bsq_train.generator.data import to_tokens
from bsq_train.generator.design import read_generator
from bsq_train.generator.masking import reveal_times
from bsq_train.generator.network import Network, in_order

TOKENS_AT_ONCE = 4096
REPAIR_TEMPERATURE = 0.7  # a hole should hold nothing surprising


@dataclass(frozen=True)
class Manner:
    steps: int = 16  # for each scale
    guidance: float = 1.0  # 0 follows the label only as far as the data does
    temperature: float = 0.9

    def __post_init__(self) -> None:
        if not (1 <= self.steps <= 4096 and 0 <= self.guidance < math.inf > self.temperature > 0):
            raise InvalidArgument(
                "--steps must be 1 to 4096, --guidance not negative, and --temperature positive"
            )

    @classmethod
    def asked(cls, arguments: argparse.Namespace, inpaints: bool = False) -> "Manner":
        usual = REPAIR_TEMPERATURE if inpaints else cls.temperature
        temperature = usual if arguments.temperature is None else arguments.temperature
        return cls(arguments.steps, arguments.guidance, temperature)


@dataclass
class Sampler:
    network: Network
    client: Client
    manner: Manner

    @torch.no_grad()
    def fill(
        self,
        code: list[Tensor],
        holes: list[Tensor],
        labels: list[int],
        randoms: list[torch.Generator],
    ) -> list[Tensor]:
        """`code` with new tokens where `holes` is true. Each picture has its own random numbers."""
        device, steps = self.network.label.weight.device, self.manner.steps
        code, told = (
            [scale.to(device, copy=True) for scale in code],
            torch.tensor(labels).to(device),
        )
        for index, (scale, hole) in enumerate(zip(code, holes, strict=True)):
            shape = scale.shape[1:]
            times = torch.stack([reveal_times(shape, random) for random in randoms])
            draws = torch.stack([torch.rand(shape, generator=random) for random in randoms]).to(
                device
            )
            turns = ((times * steps).ceil().clamp(1, steps) * hole[..., None]).to(device)
            for turn in turns[turns > 0].unique().tolist():
                asked = turns == turn
                chances = self._chances(code[: index + 1], turns >= turn, asked, told).cumsum(1)
                below = chances < in_order(draws)[in_order(asked)][:, None] * chances[:, -1:]
                in_order(scale)[in_order(asked)] = below.sum(1)
        return code

    def _chances(self, code: list[Tensor], hidden: Tensor, asked: Tensor, labels: Tensor) -> Tensor:
        logits, none = self.network(code, hidden, asked, labels), self.network.no_label
        if self.manner.guidance and (labels != none).any():
            unguided = self.network(code, hidden, asked, torch.full_like(labels, none))
            logits = logits + self.manner.guidance * (logits - unguided)
        return (logits / self.manner.temperature).softmax(1)

    def pictures(self, count: int, label: str | None, seed: int) -> Iterator[Image.Image]:
        """Without `label` they take the generator's labels in turn."""
        design = self.network.design
        at_once = max(1, TOKENS_AT_ONCE // math.prod(design.grids[-1]))
        for start in range(0, count, at_once):
            numbers = range(start, min(start + at_once, count))
            holes = [torch.ones(len(numbers), *grid, dtype=torch.bool) for grid in design.grids]
            blank = [
                torch.zeros(*hole.shape, len(design.groups), dtype=torch.long) for hole in holes
            ]
            labels = [
                number % max(1, len(design.labels)) if label is None else design.number_of(label)
                for number in numbers
            ]
            code = self.fill(blank, holes, labels, [random_for(seed, number) for number in numbers])
            yield from map(self.client.detokenize, to_tokens(code, design))


def random_for(seed: int, number: int) -> torch.Generator:
    if seed < 0:
        raise InvalidArgument("--seed must not be negative")
    return torch.Generator().manual_seed(int(np.random.default_rng([seed, number]).integers(2**62)))


def client_for(model: str | None, tokenizer: str) -> Client:
    """A client whose pack has that tokenizer: `model`, or else any that is at hand."""
    client = Client(model=model, threads=torch.get_num_threads(), device="cpu")
    name = client.pack_name()
    packs = [p for p in client.info().packs if name in (None, p.id, p.name)]
    if not (fitting := [pack for pack in packs if pack.tokenizer == tokenizer]):
        found = f"pack {model} is not it" if model else "no pack at hand has it"
        raise InvalidArgument(
            f"the tokens are of tokenizer {tokenizer}, and {found}: give its pack with --model"
        )
    return client if model else client.changed(model=fitting[0].id)


def open_sampler(
    folder: Path, model: str | None, manner: Manner, device: torch.device
) -> tuple[Sampler, dict[str, Any]]:
    """Also returns where the generator's dataset and pack were."""
    design, state, sources = read_generator(folder)
    try:
        (network := Network(design)).load_state_dict(state)
    except (RuntimeError, TypeError, ValueError) as error:
        raise DamagedFile(f"the weights in {folder} do not fit their design") from error
    client = client_for(model or sources.get("model"), design.tokenizer)
    return Sampler(network.to(device).eval(), client, manner), sources


def sheet(pictures: list[Image.Image], columns: int) -> Image.Image:
    width, height = pictures[0].size
    page = Image.new("RGB", (width * columns, height * -(-len(pictures) // columns)), "white")
    for index, picture in enumerate(pictures):
        page.paste(picture, (index % columns * width, index // columns * height))
    return page
