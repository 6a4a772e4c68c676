"""Networks whose positions are learned for one size see a tile as separate windows of that size."""

from dataclasses import dataclass

import numpy as np

from bsq_runtime.networks.sessions import Arrays, Runner
from bsq_runtime.networks.tiling import Area, cut
from bsq_runtime.packs.pack import Pack


@dataclass
class Windowed:
    """Runs an encoder or a decoder. Windows at the right and the bottom may be smaller."""

    runner: Runner

    def run(self, pack: Pack, graph: str, inputs: Arrays) -> Arrays:
        if not (side := pack.manifest.window):
            return self.runner.run(pack, graph, inputs)
        encodes = "pixels" in inputs
        given, made = ("pixels", "latent") if encodes else ("values", "pixels")
        step, source = pack.stride if encodes else 1, inputs[given]
        rows: dict[int, list[np.ndarray]] = {}
        for area in cut((source.shape[1] // step, source.shape[2] // step), side):
            part = source[:, *Area(*(step * edge for edge in area)).slices()]
            result = self.runner.run(pack, graph, inputs | {given: part})[made]
            rows.setdefault(area.top, []).append(result)
        return {made: np.concatenate([np.concatenate(row, 2) for row in rows.values()], 1)}
