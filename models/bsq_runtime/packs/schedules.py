"""Which grids of tokens a multi-scale pack makes of a picture. This is part of the file format."""

from dataclasses import dataclass
from fractions import Fraction

from bsq_runtime.networks.tiling import Grid


@dataclass(frozen=True)
class Factors:
    """A token of scale k covers a square of `factors[k]` cells a side, and sees only its surroundings."""

    factors: list[int]

    def grids(self, cells: Grid) -> list[Grid]:
        return [(-(-cells[0] // factor), -(-cells[1] // factor)) for factor in self.factors]

    def cells(self, grids: list[Grid]) -> Grid:
        """Of the largest picture that has these first scales."""
        factor = self.factors[: len(grids)][-1]
        return grids[-1][0] * factor, grids[-1][1] * factor

    def graph(self, scale: int) -> str:
        return f"scale{scale}.onnx"

    def graphs(self) -> list[str]:
        return [self.graph(scale) for scale in range(len(self.factors))]


@dataclass(frozen=True)
class Ladders:
    """Each scale is stretched over the whole picture. A ladder lists the grids for one upright shape."""

    ladders: list[list[Grid]]

    def grids(self, cells: Grid) -> list[Grid]:
        """The rungs that fit, of the ladder nearest in shape, and then the cells themselves."""
        tall, wide = sorted(cells, reverse=True)

        def mismatch(ladder: list[Grid]) -> Fraction:
            ratio = Fraction(tall, wide) / Fraction(*ladder[-1])
            return max(ratio, 1 / ratio)

        nearest = min(self.ladders, key=mismatch)
        rungs = [(r, c) for r, c in nearest if r <= tall and c <= wide and (r, c) != (tall, wide)]
        return [*((r, c) if cells[0] == tall else (c, r) for r, c in rungs), cells]

    def cells(self, grids: list[Grid]) -> Grid:
        return grids[-1]

    def graph(self, scale: int) -> str:
        return "scale0.onnx"

    def graphs(self) -> list[str]:
        return [self.graph(0)]


Schedule = Factors | Ladders
