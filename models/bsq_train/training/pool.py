"""Examples that cost more to make than to learn from are kept, and drawn at random."""

import torch
from torch import Tensor

DRAWS = 40  # the newest are kept


class Pool:
    def __init__(self) -> None:
        self.parts: list[Tensor] = []
        self.added = 0

    def add(self, examples: list[Tensor]) -> None:
        """Examples of a new shape replace all others."""
        if not self.parts or self.parts[0].shape[1:] != examples[0].shape:
            self.parts, self.added = [x.new_empty(DRAWS, *x.shape) for x in examples], 0
        for part, new in zip(self.parts, examples, strict=True):
            part[self.added % DRAWS] = new
        self.added += 1

    def draw(self) -> list[Tensor]:
        """As many as were added at once."""
        count = self.parts[0].shape[1]
        chosen = torch.randint(
            count * min(self.added, DRAWS), (count,), device=self.parts[0].device
        )
        return [part.flatten(0, 1)[chosen] for part in self.parts]
