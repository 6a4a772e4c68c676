"""The pipeline of a causal pack: each frame's tokens build on a state that earlier frames left."""

from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np

from bsq_runtime.entropy import prior
from bsq_runtime.entropy.coder import Array
from bsq_runtime.formats.contents import Contents, Layout
from bsq_runtime.networks.sessions import Arrays
from bsq_runtime.networks.tiling import Area, filled
from bsq_runtime.stills.one_grid import OneGrid
from bsq_runtime.tokens import Tokens
from bsq_runtime.video.turns import EARLIER, GRAPHS, MEMORY, STEERING, context_of, turn_of


class Causal(OneGrid):
    def tokenize_run(self, frames: Array, setting: int) -> Tokens:
        known, values = self._start(), []
        for index, frame in enumerate(frames):
            known |= {
                "pixels": filled(frame, self.pack.stride)[None],
                "turn": np.array([turn_of(index)]),
            }
            self._run(known, *GRAPHS)
            values.append(np.concatenate([known["steering"], known["values"]], -1)[0])
            self.progress(index + 1, len(frames))
        return Tokens(np.array(values, np.uint8), self.size, self.pack.tokenizer)

    def detokenize_run(self, tokens: Tokens, setting: int) -> Array:
        known, (width, height) = self._start(), self.size
        frames = np.empty((tokens.frames, height, width, 3), np.uint8)
        for index, values in enumerate(tokens.values):
            steering, rest = np.split(values[None].astype(np.int16), [STEERING], -1)
            known |= {"steering": steering, "values": rest, "turn": np.array([turn_of(index)])}
            self._run(known, "expect.onnx", "decoder.onnx")
            frames[index] = known["pixels"][0, :height, :width]
            self.progress(index + 1, len(frames))
        return frames

    def encode(self, tokens: Tokens, setting: int) -> Contents:
        def one(place: tuple[int, Area]) -> bytes:
            values = tokens.values[:, *place[1].slices()]
            told = self._context(values, place[0])
            return prior.encode_tile(self.pack, self.cpu, values[place[0]], setting, told)

        coded = self.each(one, product(range(tokens.frames), self.tiles))
        return self._contents(coded, setting, Layout.FRAMES)

    def _of_frames(self, chunks: Iterable[tuple[Area, bytes]], setting: int) -> Iterator[Array]:
        shape = (self.pack.manifest.frames, *self.grid, self.pack.manifest.width)
        run = np.zeros(shape, np.uint8)
        for index, (tile, data) in enumerate(chunks):
            frame, values = index // len(self.tiles) % len(run), run[:, *tile.slices()]
            told = self._context(values, frame)
            values[frame] = prior.decode_tile(self.pack, self.cpu, data, tile.grid, setting, told)
            self.progress(index % len(self.tiles) + 1, len(self.tiles))
            yield values[frame]

    def _context(self, values: Array, frame: int) -> Array:
        place = frame % self.pack.manifest.frames
        earlier = values[frame - min(place, EARLIER) : frame] * np.float32(2) - 1
        return context_of(list(earlier), place, np.zeros(values.shape[1:], np.float32), np)

    def _start(self) -> Arrays:
        (rows, columns), stride = self.grid, self.pack.stride
        shapes = {
            "picture": (3, rows * stride, columns * stride),
            "flow": (2, rows, columns),
            "memory": (MEMORY, rows, columns),
        }
        return {name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()}

    def _run(self, known: Arrays, *graphs: str) -> None:
        for graph in graphs:
            known |= self.networks.run(
                self.pack, graph, {name: known[name] for name in GRAPHS[graph]}
            )
