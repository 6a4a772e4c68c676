"""One frame's steps: from references and vectors to cells, and from cells to pixels."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bsq_runtime.entropy.coder import Array
from bsq_runtime.networks.sessions import Arrays, Runner
from bsq_runtime.networks.tiling import Area, cut, filled
from bsq_runtime.packs.pack import Pack
from bsq_runtime.video import context, motion
from bsq_runtime.video.planes import Planes
from bsq_runtime.video.vectors import BOTH, FIRST, LONGEST, SECOND, as_motion

_PACE = 64  # frames, for a vector that says how fast a block moves
_MOST_BLOCKS = 72  # along the side of what the networks take at once


@dataclass
class Reference:
    """A decoded frame, and what later ones learn from it."""

    frame: int
    turn: int  # in the order of coding
    picture: Array
    trace: Array  # (1, rows, columns, TRACE)
    paces: Array  # (2, rows, columns, 2): forward in time, before it and after it

    @cached_property
    def patches(self) -> Array:
        return motion.patches_of(self.picture)

    @cached_property
    def planes(self) -> Planes:
        return Planes(self.picture)


def guessed_field(frame: int, references: list[Reference]) -> Array:
    """As if blocks kept the pace that they have in the newer reference."""
    newer = max(references, key=lambda reference: reference.turn)
    pace, ends = newer.paces[int(newer.frame < frame)], (references[0], references[-1])
    vectors = [(pace * (end.frame - frame) + _PACE // 2) // _PACE for end in ends]
    mode = np.full_like(pace[..., :1], FIRST if len(references) == 1 else BOTH)
    return np.concatenate([mode, *vectors], -1).clip(-LONGEST, LONGEST)


class Predicted:
    """A frame whose vectors are known."""

    def __init__(self, frame: int, references: list[Reference], field: Array) -> None:
        self.frame, self.references, self.field = frame, references, field
        self.motion = as_motion(field)
        traces = np.stack([references[0].trace, references[-1].trace], 1)
        self.followed = context.follow(traces, self.motion[None], np)

    def context(self) -> Array:
        return context.context_of(self.followed, self.motion[None], np)[0]

    @cached_property
    def guesses(self) -> Array:
        return motion.guesses([reference.patches for reference in self.references], self.motion)

    def as_reference(self, turn: int, picture: Array, cells: Array, setting: int) -> Reference:
        mode, ends = self.field[..., :1], (self.references[0], self.references[-1])
        before, after = (
            self.field[..., 1 + 2 * side : 3 + 2 * side] * _PACE // (end.frame - self.frame)
            for side, end in enumerate(ends)
        )
        paces = np.stack(
            [np.where(mode == SECOND, after, before), np.where(mode == FIRST, before, after)]
        )
        trace = context.next_trace(self.followed, cells[None], setting, np)
        return Reference(self.frame, turn, picture, trace, paces)


def keyframe(frame: int, turn: int, picture: Array, cells: Array, setting: int) -> Reference:
    paces = np.zeros((2, *cells.shape[:2], 2), np.int32)
    return Reference(frame, turn, picture, context.first_trace(cells[None], setting, np), paces)


@dataclass
class Residuals:
    """The pack's networks, on as many windows as a frame needs."""

    pack: Pack
    networks: Runner
    size: tuple[int, int]

    def values(self, picture: Array, guesses: Array, setting: int) -> Array:
        pixels = filled(picture, self.pack.stride)
        return self._run("encoder.onnx", 0, pixels, guesses, setting)

    def picture(self, values: Array, guesses: Array, setting: int) -> Array:
        return self._run("decoder.onnx", 1, values, guesses, setting)[
            : self.size[1], : self.size[0]
        ]

    def _run(self, graph: str, side: int, source: Array, guesses: Array, setting: int) -> Array:
        grid, stride, names = self.pack.grid(self.size), self.pack.stride, ("pixels", "values")
        rows: dict[int, list[Array]] = {}
        for area in cut(grid, max(-(-n // math.ceil(n / _MOST_BLOCKS)) for n in grid)):
            window = area.grown(self.pack.manifest.halo[side], grid)
            large_area, large = (Area(*(stride * edge for edge in each)) for each in (area, window))
            inputs: Arrays = {
                names[side]: source[None, *(large, window)[side].slices()],
                "first": guesses[:1, :, *large.slices()],
                "second": guesses[1:, :, *large.slices()],
                "setting": np.array([setting]),
            }
            made = self.networks.run(self.pack, graph, inputs)[names[1 - side]][0]
            inner = large_area.slices(large) if side else area.slices(window)
            rows.setdefault(area.top, []).append(made[inner])
        return np.concatenate([np.concatenate(row, 1) for row in rows.values()])
