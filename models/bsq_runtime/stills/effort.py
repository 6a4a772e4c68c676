"""More effort: descend on a tile's cells, for fewer bytes at no more error.

Each step of `effort` adds a round to the same descent, and a round's result is kept only if the real
coder and decoder find it better. So a higher effort never gives a larger file.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from bsq_runtime.entropy import prior
from bsq_runtime.entropy.coder import Array
from bsq_runtime.entropy.passes import passes
from bsq_runtime.formats.contents import ChunkType, Contents
from bsq_runtime.media.picture import Picture
from bsq_runtime.networks.tiling import Area
from bsq_runtime.packs.manifest import GRADIENT, variant
from bsq_runtime.stills.cells import Window
from bsq_runtime.stills.pipeline import Pipeline

ROUNDS = (4, 4, 6, 10, 16, 24, 36, 60)  # steps that each effort from 2 adds
MARGIN = 3  # tokens around a tile in which its error counts too
HOT, COLD = 0.22, 0.07  # how softly cells are rounded as a round begins, and as it ends
PACE, NOISY_FROM = 0.05, 16  # a shorter round has no time to gain from noise
ATTEMPTS = 4  # further steps, to bring a round's error to where it should be
FIRST_WEIGHT, AIM = 0.66, 0.99  # of the error: against training's weight, and against effort 1's


def improved(line: Pipeline, picture: Picture, file: Contents, effort: int) -> Contents:
    """`file`, which was made at effort 1, with smaller learned tiles."""
    keys, rounds = [key for key in file.chunks if key[0] == ChunkType.LEARNED], ROUNDS[: effort - 1]
    done, setting = count(1), file.header.setting

    def stepped() -> None:
        line.progress(next(done), len(keys) * sum(rounds))

    def one(key: tuple[ChunkType, int]) -> bytes:
        descent = Descent(line, picture, line.tiles[key[1]], setting, stepped)
        return min([file.chunks[key], *descent.results(rounds)], key=len)

    smaller = zip(keys, line.each(one, keys, report=False), strict=True)
    return replace(file, chunks=file.chunks | dict(smaller))


class Descent:
    """Adam on bits + weight * error. The weight is steered so that the error stays as it began."""

    def __init__(
        self,
        line: Pipeline,
        picture: Picture,
        tile: Area,
        setting: int,
        stepped: Callable[[], None],
    ) -> None:
        wide, near = (
            tile.grown(by, line.grid) for by in (max(MARGIN, line.pack.manifest.halo[0]), MARGIN)
        )
        self.around = Window(line, picture, wide, setting).cells()[near.slices(wide)]
        self.line, self.setting, self.stepped = line, setting, stepped
        self.window, self.own = Window(line, picture, near, setting), tile.slices(near)
        self.cells, self.around = self.around[self.own].copy(), self.around.round()
        self.allowed, self.weight = self._error(), FIRST_WEIGHT
        self.mean, self.square, self.steps = 0 * self.cells, 0 * self.cells, 0
        self.random = np.random.default_rng(0)

    def results(self, rounds: tuple[int, ...]) -> Iterator[bytes]:
        """Of each round, the tile coded as it last was within the allowed error."""
        for length in rounds:
            noise, good = min(1, length / 24) * (length >= NOISY_FROM), None
            for left in reversed(range(length)):
                self._step(left / (length - 1), noise, self.weight)
                self.stepped()
            for attempt in range(ATTEMPTS + 1):
                ratio = self._error() / self.allowed
                good = self.window.values(self.cells) if ratio <= 1 else good
                miss = min(max(ratio / AIM, 0.93), 1.07)
                self.weight *= 1 if attempt else miss**3  # the error goes as about its cube root
                if attempt == ATTEMPTS or AIM**3 <= ratio <= 1:
                    break
                self._step(0.3, 0, self.weight * (1.3 if ratio > 1 else 0.8))
            if good is not None:
                yield prior.encode_tile(self.line.pack, self.line.cpu, good, self.setting)

    def _step(self, ahead: float, noise: float, weight: float) -> None:
        """`ahead` is the share of the round that is still to come."""
        heat, low = COLD + (HOT - COLD) * ahead, np.floor(self.cells)
        away = self.cells - low - 0.5
        if noise:  # the most for a cell that lies halfway
            away += (
                noise
                * ahead
                * (self.random.random(away.shape, np.float32) - 0.5)
                * (1 - 4 * away**2)
            )
        bent, reach = np.tanh(away / heat), 0.5 / math.tanh(0.5 / heat)
        soft = low + 0.5 + reach * bent
        gradient = self._of_bits(soft) + weight * self._of_error(soft)
        gradient *= (1 - bent**2) * (reach / heat)
        self.steps += 1
        self.mean += 0.2 * (gradient - self.mean)
        self.square += 0.01 * (gradient**2 - self.square)
        pace = PACE * (0.2 + 0.8 * ahead) * math.sqrt(1 - 0.99**self.steps) / (1 - 0.8**self.steps)
        self.cells -= pace * self.mean / (np.sqrt(self.square) + 1e-8)

    def _error(self) -> float:
        self.around[self.own] = self.cells
        away = self.window.drawn(self.around).astype(np.float32) - self.window.pixels
        return 1 + float(np.square(away).sum(dtype=np.float64, where=self.window.counted))

    def _of_error(self, soft: Array) -> Array:
        self.around[self.own] = soft
        given = {
            "cells": self.around,
            "pixels": self.window.pixels,
            "counted": self.window.counted.view(np.uint8),
        }
        return self._gradient("decoder", {name: array[None] for name, array in given.items()})[0][
            self.own
        ]

    def _of_bits(self, soft: Array) -> Array:
        """The graph needs a token in every pass, which a grid of 3x3 has."""
        rows, columns, channels = soft.shape
        soft = np.pad(soft, [(0, max(0, 3 - rows)), (0, max(0, 3 - columns)), (0, 0)], "edge")
        plan = passes(*soft.shape[:2])
        order = np.concatenate([each.tokens for each in plan])
        given = {f"neighbours{index}": each.neighbours for index, each in enumerate(plan)}
        gradient = self._gradient("prior", given | {"cells": soft.reshape(-1, 1, channels)[order]})
        return gradient[order.argsort()].reshape(soft.shape)[:rows, :columns]

    def _gradient(self, stem: str, inputs: dict[str, Array]) -> Array:
        graph = variant(stem, self.cells.shape[2], GRADIENT)
        return self.line.cpu.run(
            self.line.pack, graph, inputs | {"setting": np.array([self.setting])}
        )["gradient"]
