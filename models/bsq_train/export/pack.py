"""A trained model to a pack."""

import copy
import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bsq_runtime.entropy import prior
from bsq_runtime.entropy.coder import Array
from bsq_runtime.errors import FileError
from bsq_runtime.formats.version2 import VERSION
from bsq_runtime.networks.sessions import Sessions
from bsq_runtime.packs.manifest import MANIFEST
from bsq_runtime.packs.pack import Pack
from bsq_train.export.graphs import Graphs
from bsq_train.export.tables import fit_tables
from bsq_train.export.tracing import trace_all
from bsq_train.models.base import Model, Still, spread
from bsq_train.models.moving import Moving
from bsq_train.priors.exact import make_exact
from bsq_train.training.data import as_images
from bsq_train.training.shots import draw_shots

CALIBRATION_TILES, RANGE_SAMPLES = 600, 120
SHOTS_PER_DRAW, TILES_PER_DRAW = 3, 15


class Sample(NamedTuple):
    setting: int
    code: Any  # of one image


def check_destination(folder: Path) -> None:
    """Files made with a pack need that very pack, so one is never replaced."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileError(f"{folder} already exists: give the new pack another name")


def export(
    model: Model, tiles: Tensor, folder: Path, training: dict[str, Any], shots: Tensor | None = None
) -> Graphs:
    """With weights in fp16. `tiles` set the prior's ranges and tables. Returns the model as exported."""
    check_destination(folder)
    model = copy.deepcopy(model).cpu().eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if not name.startswith("prior."):
            parameter.copy_(parameter.half())
    tiles = tiles[torch.linspace(0, len(tiles) - 1, CALIBRATION_TILES).long().unique()].cpu()
    if isinstance(model, Moving):  # a GPU's fp16 would leave its references unlike a CPU's
        samples = _frame_samples(model, tiles, shots if shots is None else shots.cpu())
        return export_exactly(model, samples, folder, {"training": training, "half": False})
    assert isinstance(model, Still)
    return export_exactly(model, _samples(model, tiles), folder, {"training": training})


@torch.no_grad()
def export_exactly(
    model: Model, samples: Iterable[Sample], folder: Path, notes: dict[str, Any]
) -> Graphs:
    """It makes the model's prior exact, in place. Without `samples` the pack has no prior."""
    samples, graphs = iter(samples), Graphs(model.eval())
    manifest = {"format": VERSION, "kind": model.kind, "model": asdict(model.config)} | notes
    manifest |= {"tokenizer": model.section(), "prior": None}
    files = {"tokenizer": trace_all(graphs, model.graphs())}
    if first := list(islice(samples, RANGE_SAMPLES)):
        model.prior.bound()
        manifest["prior_limits"] = make_exact(
            model.prior, lambda: [model.bits(code, graphs.levels[[at]]) for at, code in first]
        )
        manifest["prior"] = {"groups": model.config.groups, "memory": graphs.memory}
        files["prior"] = trace_all(graphs, graphs.of_the_prior() | model.prior_variants()) | {
            "tables.npz": b""
        }
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        (draft := Path(scratch, "pack")).mkdir()
        pack = _write(draft, manifest, files)
        if first:
            seen = _count_symbols(pack, model, chain(first, samples))
            files["prior"]["tables.npz"] = fit_tables(seen, model.alphabet)
            _write(draft, manifest, files)
        draft.replace(folder)
    return graphs


def _samples(model: Still, tiles: Tensor) -> Iterator[Sample]:
    """Some tiles at both ends of the settings, and then all of them spread over the settings."""
    levels, _ = model.settings()
    few = tiles[:: -(-2 * len(tiles) // RANGE_SAMPLES)]
    rounds = min(-(-100 // len(tiles)), 8, len(levels))  # a small set is seen at several settings
    spread = np.random.default_rng(0).integers(len(levels), size=(len(tiles), rounds)).tolist()
    ends = [(tile, {0, len(levels) - 1}) for tile in few]
    for tile, settings in chain(ends, zip(tiles, spread, strict=True)):
        for setting in settings:
            yield Sample(setting, model.quantize(as_images(tile[None]), levels[[setting]]))


def _frame_samples(model: Moving, tiles: Tensor, shots: Tensor | None) -> Iterator[Sample]:
    """Each draw of shots spans the settings."""
    last = len(model.settings()[0]) - 1
    for _ in range(-(-len(tiles) // TILES_PER_DRAW)):
        times = model.times(SHOTS_PER_DRAW, False, tiles.device)
        assert times is not None
        batch = draw_shots(tiles, shots, times, model.crops[1])
        for frame in model.coded(batch, times, spread(batch[0])):
            for index, level in enumerate(frame.level.tolist()):
                yield Sample(round(level * last), [part[index, None] for part in frame.code])


def _write(folder: Path, manifest: dict[str, Any], files: dict[str, dict[str, bytes]]) -> Pack:
    for section, own in files.items():
        manifest[section]["files"] = {
            name: hashlib.sha256(data).hexdigest() for name, data in own.items()
        }
        for name, data in own.items():
            (folder / name).write_bytes(data)
    lines = [f' "{key}": {json.dumps(value)}' for key, value in manifest.items()]
    (folder / MANIFEST).write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return Pack(folder)


def _count_symbols(pack: Pack, model: Model, samples: Iterable[Sample]) -> Array:
    """How often each symbol follows each prediction."""
    sessions = Sessions(torch.get_num_threads())
    seen = np.zeros((model.alphabet.predictions, 2**pack.stages), np.int64)

    def count(symbols: Array, tables: Array) -> None:
        np.add.at(seen, (tables, symbols), 1)

    for setting, code in samples:
        for values, context in model.as_coded(code):
            prior.observe(pack, sessions, values, setting, count, context)
    return seen
