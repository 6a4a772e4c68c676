"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient statistics.

Batches here are so small that a general implementation costs as much as the backward pass. This
one keeps the momentum rotated, samples the statistics, and multiplies in the training precision.
Matrices of one shape are stacked, so that a GPU gets few operations.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

BETA1, BETA2 = 0.95, 0.99
LARGEST_SIDE = 520  # longer sides are left unrotated
SAMPLE_EVERY, REFRESH_EVERY = 6, 60
REFRESH_ON_GPU = 200  # there a refresh takes as long as twenty steps


class Soap:
    def __init__(self, paces: dict[Tensor, float], dtype: torch.dtype) -> None:
        """`paces` gives each parameter its multiple of the learning rate."""
        self.dtype, self.steps = dtype, 0
        self.stacks = defaultdict[tuple[float, torch.Size], list[Tensor]](list)
        for parameter, pace in paces.items():
            self.stacks[pace, _matrix(parameter).shape].append(parameter)
        self.state: list[dict[str, Any]] = []
        for (_, shape), stack in self.stacks.items():
            zeros = stack[0].new_zeros(len(stack), *shape)
            sides = [i for i, n in enumerate(shape) if shape[1] > 1 and n <= LARGEST_SIDE]
            moments = {i: zeros.new_zeros(len(stack), shape[i], shape[i]) for i in sides}
            self.state.append(
                {"mean": zeros, "square": zeros.clone(), "moments": moments, "axes": {}}
            )

    def load(self, state: list[dict[str, Any]], steps: int) -> None:
        """The state may come from a machine that trains in another precision."""
        self.state, self.steps = state, steps
        for entry in state:
            entry["axes"] = {side: axes.to(self.dtype) for side, axes in entry["axes"].items()}

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self.steps += 1
        rate *= (1 - BETA2**self.steps) ** 0.5 / (1 - BETA1**self.steps)
        for ((pace, _), stack), state in zip(self.stacks.items(), self.state, strict=True):
            if not (taught := [i for i, each in enumerate(stack) if each.grad is not None]):
                continue
            gradients = [_matrix(0 * each if each.grad is None else each.grad) for each in stack]
            update = self._update(torch.stack(gradients), state).float().unbind()
            changes = [update[i].view_as(stack[i]) for i in taught]
            torch._foreach_sub_([stack[i] for i in taught], changes, alpha=rate * pace)

    def _update(self, gradient: Tensor, state: dict[str, Any]) -> Tensor:
        early, state["steps"] = self.steps < 2 * REFRESH_EVERY, state.get("steps", 0) + 1
        if early or state["steps"] % SAMPLE_EVERY == 0:
            for side, moment in state["moments"].items():
                rows = gradient.mT if side else gradient
                moment.baddbmm_(rows, rows.mT, beta=0.97)
        later = REFRESH_ON_GPU if gradient.is_cuda else REFRESH_EVERY
        if state["steps"] % (20 if early else later) == 1:
            self._refresh(state)
        rotated = self._rotate(gradient, state["axes"]).float()
        state["mean"].lerp_(rotated, 1 - BETA1)
        state["square"].mul_(BETA2).addcmul_(rotated, rotated, value=1 - BETA2)
        update = state["square"].add(1e-18).rsqrt_().mul_(state["mean"])
        return self._rotate(update, state["axes"], back=True)

    def _rotate(self, x: Tensor, axes: dict[int, Tensor], back: bool = False) -> Tensor:
        if 0 in axes:
            x = (axes[0] if back else axes[0].mT) @ x.to(self.dtype)
        if 1 in axes:
            x = x.to(self.dtype) @ (axes[1].mT if back else axes[1])
        return x

    def _refresh(self, state: dict[str, Any]) -> None:
        """One power iteration per side, keeping each variance with its direction."""
        mean = self._rotate(state["mean"], state["axes"], back=True)
        for side, moment in state["moments"].items():
            moment = moment / (moment.diagonal(0, 1, 2).sum(1)[:, None, None] + 1e-30)
            moment.diagonal(0, 1, 2).add_(1e-9)
            if side not in state["axes"]:
                axes = torch.linalg.eigh(moment.double())[1].flip(2)
            else:
                axes = state["axes"][side].float()
                product = moment @ axes
                order = (axes * product).sum(1).argsort(descending=True)
                state["square"] = state["square"].take_along_dim(
                    order.unsqueeze(2 - side), 1 + side
                )
                axes = torch.linalg.qr(product.take_along_dim(order[:, None], 2))[0]
            state["axes"][side] = axes.to(self.dtype).contiguous()
        state["mean"] = self._rotate(mean, state["axes"]).float()


def _matrix(x: Tensor) -> Tensor:
    return x.reshape(len(x), -1)
