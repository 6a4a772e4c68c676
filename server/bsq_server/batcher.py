"""One thread feeds the GPU. It takes whatever tiles are waiting, and never waits for more."""

import math
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from bsq_runtime.networks.sessions import Arrays, Runner
from bsq_runtime.packs.pack import Pack
from bsq_server import metrics

LONGEST_WAIT = 60  # seconds for a tile: a GPU that hangs must not hold its workers for good


@dataclass(eq=False)
class _Tile:
    pack: Pack
    graph: str
    inputs: Arrays
    done: Future[Arrays] = field(default_factory=Future)

    def __post_init__(self) -> None:
        self.grids = {name: array for name, array in self.inputs.items() if array.ndim == 4}
        name, first = next(iter(self.grids.items()))
        self.pixels = math.prod(first.shape[:3]) * (1 if name == "pixels" else self.pack.stride**2)
        # Padding would change a tile's result, so only tiles of one shape share a batch.
        numbers = [array.tolist() for array in self.inputs.values() if array.ndim != 4]
        self.kind = (self.pack.id, self.graph, first.shape, numbers)


class Batcher:
    def __init__(self, runner: Runner, budget: float) -> None:
        """`budget` is the most pixels in a batch. A single larger tile still runs, alone."""
        self.runner, self.budget = runner, budget
        self._waiting: list[_Tile] = []
        self._arrived = threading.Condition()
        threading.Thread(target=self._feed, name="batcher", daemon=True).start()

    def run(self, pack: Pack, graph: str, inputs: Arrays) -> Arrays:
        tile = _Tile(pack, graph, inputs)
        with self._arrived:
            self._waiting.append(tile)
            self._arrived.notify()
        return tile.done.result(LONGEST_WAIT)

    def warm_up(self, pack: Pack) -> None:
        """Run a full budget first, so that the runtime's memory pool has room for any later batch."""
        side = pack.manifest.window or max(1, int(self.budget**0.5) // pack.stride)
        pixels = np.zeros((1, side * pack.stride, side * pack.stride, 3), np.uint8)
        numbers = {"setting": np.array([0]), "frames": np.array([1])}
        latent = self.run(pack, "encoder.onnx", {"pixels": pixels} | numbers)["latent"]
        values = np.zeros((1, side, side, pack.manifest.width), np.int16)
        given = {"total": latent} if pack.manifest.pyramid else {"values": values}
        self.run(pack, "decoder.onnx", given | numbers)

    def _take(self) -> list[_Tile]:
        with self._arrived:
            oldest = self._arrived.wait_for(lambda: self._waiting)[0]
            alike = [tile for tile in self._waiting if tile.kind == oldest.kind]
            most = max(1, min(len(alike), int(self.budget // oldest.pixels)))
            batch = alike[: 2 ** (most.bit_length() - 1)]  # each change of shape is planned anew
            self._waiting = [tile for tile in self._waiting if tile not in batch]
        return batch

    def _feed(self) -> None:
        while batch := self._take():
            first = batch[0]
            metrics.BATCH.observe(len(batch))
            try:
                stacked = {
                    name: np.concatenate([tile.grids[name] for tile in batch])
                    for name in first.grids
                }
                outputs = self.runner.run(first.pack, first.graph, first.inputs | stacked)
            except Exception as error:
                for tile in batch:
                    tile.done.set_exception(error)
            else:
                parts = {name: np.split(array, len(batch)) for name, array in outputs.items()}
                for index, tile in enumerate(batch):
                    tile.done.set_result({name: each[index] for name, each in parts.items()})
