"""What a prior's outputs mean, for signs and for cells: their cost, and the table that codes each."""

import math
from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor


class Alphabet(ABC):
    stages: int  # sign bits in a value
    predictions: int  # how many different things the prior can say of one

    @abstractmethod
    def signed(self, values: Tensor) -> Tensor:
        """The code, from values as `Tokens` holds them."""

    @abstractmethod
    def unsigned(self, code: Tensor) -> Tensor:
        """The inverse of `signed`."""

    @abstractmethod
    def bits(self, away: Tensor, outputs: list[Tensor], step: Tensor) -> Tensor:
        """Of each value, from its distance to its base and each group's output."""

    @abstractmethod
    def choose(self, output: Tensor, base: Tensor | int, inverse: Tensor) -> tuple[Tensor, Tensor]:
        """Per value: its prediction, and the integer that it is coded around. `inverse` is 1 / step."""

    @abstractmethod
    def meaning(self, prediction: int) -> tuple[float, float]:
        """The scale and mean of the logistic that a prediction stands for. Close ones are the same."""


class Signs(Alphabet):
    stages, predictions, PER_LOGIT = 1, 40, 4

    def signed(self, values: Tensor) -> Tensor:
        return 2 * values.float() - 1

    def unsigned(self, code: Tensor) -> Tensor:
        return (code > 0).short()

    def bits(self, away: Tensor, outputs: list[Tensor], step: Tensor) -> Tensor:
        logit = torch.cat(outputs, -1)
        return (F.softplus(logit) - (away + 1) / 2 * logit) * away.detach().abs() / math.log(2)

    def choose(self, output: Tensor, base: Tensor | int, inverse: Tensor) -> tuple[Tensor, Tensor]:
        return (output.abs() * self.PER_LOGIT).clamp(max=self.predictions - 1), output > 0

    def meaning(self, prediction: int) -> tuple[float, float]:
        return 0.5 / ((prediction + 0.5) / self.PER_LOGIT), 0.0


class Cells(Alphabet):
    """The prior gives a mean and a spread. A prediction is the spread, and the mean's fraction."""

    SPREADS, FRACTIONS, PER_SPREAD, LOWEST = 72, 8, 12, -2.5
    stages, predictions, middle = 12, SPREADS * FRACTIONS, 2**11

    def signed(self, values: Tensor) -> Tensor:
        return (values.int() - self.middle).float()  # in integers: fp16 could not hold the values

    def unsigned(self, code: Tensor) -> Tensor:
        return (code.round() + self.middle).short()

    @staticmethod
    def scale(spread: Tensor) -> Tensor:
        return 0.04 + (2 * spread - 1).clamp(max=6).exp()

    def bits(self, away: Tensor, outputs: list[Tensor], step: Tensor) -> Tensor:
        mean, spread = (torch.cat([o.chunk(2, -1)[half] for o in outputs], -1) for half in (0, 1))
        away, sharpness = (away - mean / step).abs(), 1 / self.scale(spread)
        mass = torch.sigmoid((0.5 - away) * sharpness) - torch.sigmoid((-0.5 - away) * sharpness)
        return -(mass + 1e-7).log2()

    def choose(self, output: Tensor, base: Tensor | int, inverse: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = output.split(int(output.shape[1]) // 2, 1)
        parts = (
            mean.clamp(-32, 32) * (inverse * self.FRACTIONS) + (self.FRACTIONS + 1) / 2
        ).floor()
        whole = (parts * (1 / self.FRACTIONS)).floor()
        row = (spread * self.PER_SPREAD - self.LOWEST * self.PER_SPREAD).clamp(0, self.SPREADS - 1)
        return (row.floor() - whole) * self.FRACTIONS + parts, whole + (base + self.middle)

    def meaning(self, prediction: int) -> tuple[float, float]:
        index, fraction = divmod(prediction, self.FRACTIONS)
        spread = (index + 0.5) / self.PER_SPREAD + self.LOWEST
        if spread < -1:  # down here the scale's floor makes neighbouring steps nearly equal
            spread = (index // 2 * 2 + 1) / self.PER_SPREAD + self.LOWEST
        scale = float(self.scale(torch.tensor(spread)))
        span = 1 if scale < 0.3 else 2 if scale < 0.7 else 4 if scale < 1.5 else 8
        return scale, (fraction // span * span + (span - 1) / 2) / self.FRACTIONS - 0.5
