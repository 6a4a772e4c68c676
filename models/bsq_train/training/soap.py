"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient statistics.

Batches here are so small that a general implementation costs as much as the backward pass. This
one keeps the momentum rotated, samples the statistics, and multiplies in the training precision.
"""

from typing import Any

import torch
from torch import Tensor

BETA1, BETA2 = 0.95, 0.99
LARGEST_SIDE = 520  # longer sides are left unrotated
SAMPLE_EVERY, REFRESH_EVERY = 6, 60


class Soap:
    def __init__(self, paces: dict[Tensor, float], dtype: torch.dtype) -> None:
        """`paces` gives each parameter its multiple of the learning rate."""
        self.paces, self.dtype, self.steps = paces, dtype, 0
        self.state: list[dict[str, Any]] = []
        for parameter in paces:
            zeros = torch.zeros_like(_matrix(parameter))
            sides = [
                i for i, n in enumerate(zeros.shape) if parameter.ndim > 1 and n <= LARGEST_SIDE
            ]
            moments = {i: zeros.new_zeros(zeros.shape[i], zeros.shape[i]) for i in sides}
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
        early = self.steps < 2 * REFRESH_EVERY
        rate *= (1 - BETA2**self.steps) ** 0.5 / (1 - BETA1**self.steps)
        for (parameter, pace), state in zip(self.paces.items(), self.state, strict=True):
            if parameter.grad is None:
                continue
            gradient = _matrix(parameter.grad)
            if early or self.steps % SAMPLE_EVERY == 0:
                for side, moment in state["moments"].items():
                    rows = gradient.T if side else gradient
                    moment.addmm_(rows, rows.T, beta=0.97)
            if self.steps % (20 if early else REFRESH_EVERY) == 1:
                self._refresh(state)
            rotated = self._rotate(gradient, state["axes"]).float()
            state["mean"].lerp_(rotated, 1 - BETA1)
            state["square"].mul_(BETA2).addcmul_(rotated, rotated, value=1 - BETA2)
            update = state["square"].add(1e-18).rsqrt_().mul_(state["mean"])
            parameter.sub_(
                self._rotate(update, state["axes"], back=True).view(parameter.shape),
                alpha=rate * pace,
            )

    def _rotate(self, x: Tensor, axes: dict[int, Tensor], back: bool = False) -> Tensor:
        if 0 in axes:
            x = (axes[0] if back else axes[0].T) @ x.to(self.dtype)
        if 1 in axes:
            x = x.to(self.dtype) @ (axes[1].T if back else axes[1])
        return x

    def _refresh(self, state: dict[str, Any]) -> None:
        """One power iteration per side, keeping each variance with its direction."""
        mean = self._rotate(state["mean"], state["axes"], back=True)
        for side, moment in state["moments"].items():
            moment = moment / (moment.trace() + 1e-30)
            moment.diagonal().add_(1e-9)
            if side not in state["axes"]:
                axes = torch.linalg.eigh(moment.double())[1].flip(1)
            else:
                axes = state["axes"][side].float()
                product = moment @ axes
                order = (axes * product).sum(0).argsort(descending=True)
                state["square"] = state["square"].index_select(side, order)
                axes = torch.linalg.qr(product[:, order])[0]
            state["axes"][side] = axes.to(self.dtype).contiguous()
        state["mean"] = self._rotate(mean, state["axes"]).float()


def _matrix(x: Tensor) -> Tensor:
    return x.reshape(len(x), -1)
