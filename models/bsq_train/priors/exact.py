"""Makes the prior exact, so that every machine computes the same probabilities.

Activations become whole multiples of 1 / UNIT within a set limit, and each row of weights whole
multiples of a power of two. If no sum of products can reach 2 ** 24 of the smallest step, fp32
holds every partial sum exactly, in whatever order a library adds them.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bsq_train.priors.network import Carry, Dense, Prior

UNIT = 128
EXACT_BELOW = 2**24
LARGEST_WEIGHT = 2047  # in its row's steps: what fp16 stores exactly
LARGEST_OUTPUT = 2**20  # in 1 / UNIT: the state is a sum of up to 16 outputs


class ExactDense(nn.Module):
    def __init__(self, layer: Dense, limit: float) -> None:
        super().__init__()
        self.relu, self.limit = layer.relu, limit
        bias = (layer.bias.detach().half().double() * UNIT).round() / UNIT
        weight = layer.weight.detach().double()
        room = (EXACT_BELOW - 1) / (UNIT * (limit * weight.abs().sum(1) + bias.abs()) + 1)
        finest = (
            torch.minimum(room, LARGEST_WEIGHT / weight.abs().amax(1)).log2().floor().clamp(max=20)
        )
        for _ in range(2):  # rounding up can just cross the bound
            self.weight = nn.Parameter(
                ((weight * 2 ** finest[:, None]).round() / 2 ** finest[:, None]).float()
            )
            self.bias = nn.Parameter(bias.float())
            finest = finest - (self.largest_sums() * 2**finest >= EXACT_BELOW).double()
        self.prove()

    def largest_sums(self) -> Tensor:
        """Per output, in 1 / UNIT: the most that any partial sum can be, for any input at all."""
        return (
            UNIT * (self.limit * self.weight.double().abs().sum(1) + self.bias.double().abs()) + 0.5
        )

    def prove(self) -> None:
        """From the weights alone."""
        sums = self.largest_sums()
        steps = 2 ** ((EXACT_BELOW - 1) / sums).log2().floor()
        scaled = self.weight.double() * steps[:, None]
        if not (
            torch.equal(scaled, scaled.round()) and steps.min() >= 2 and sums.max() < LARGEST_OUTPUT
        ):
            raise ArithmeticError("the prior's weights are too large to be exact in fp32")

    def forward(self, x: Tensor) -> Tensor:
        if self.relu:  # its input comes from other exact layers, so it is whole already
            total = F.linear(x.clamp(0, self.limit), self.weight * UNIT, self.bias * UNIT + 0.5)
        else:
            whole = (x.clamp(-self.limit, self.limit) * UNIT).floor()
            total = F.linear(whole, self.weight, self.bias * UNIT + 0.5)
        return total.floor() * (1 / UNIT)


class ExactCarry(nn.Module):
    def __init__(self, layer: Carry, limit: float) -> None:
        super().__init__()
        whole = (layer.weight.detach() * 256).round().clamp(-LARGEST_WEIGHT, LARGEST_WEIGHT)
        self.weight, self.limit = nn.Parameter(whole / 256), limit

    def forward(self, x: Tensor) -> Tensor:
        """A limit of 64 is 2 ** 13 units, and a weight under 2 ** 11 steps."""
        return (x.clamp(0, self.limit) * (self.weight * UNIT) + 0.5).floor() * (1 / UNIT)


@torch.no_grad()
def make_exact(prior: Prior, exercise: Callable[[], object]) -> dict[str, int]:
    """Swap each layer for its exact twin, with room for the inputs it meets while `exercise` runs."""
    layers = {
        name: layer for name, layer in prior.named_modules() if isinstance(layer, Dense | Carry)
    }
    peaks = dict.fromkeys(layers.values(), 1.0)

    def watch(layer: Dense | Carry, inputs: tuple[Tensor, ...]) -> None:
        if (x := inputs[0]).numel():  # on a tiny grid some passes are empty
            peaks[layer] = max(peaks[layer], float((x if layer.relu else x.abs()).max()))

    for layer in layers.values():
        layer.register_forward_pre_hook(watch)
    exercise()
    limits = {name: min(math.ceil(peaks[layer]), 64) for name, layer in layers.items()}
    for name, layer in layers.items():
        limit = limits[name]
        twin = ExactDense(layer, limit) if isinstance(layer, Dense) else ExactCarry(layer, limit)
        prior.set_submodule(name, twin)
    return limits
