"""A trained model to a pack."""

import copy
import hashlib
import json
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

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
from bsq_train.models.base import Model
from bsq_train.priors.exact import make_exact
from bsq_train.training.data import as_images

CALIBRATION_TILES = 600


def check_destination(folder: Path) -> None:
    """Files made with a pack need that very pack, so one is never replaced."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileError(f"{folder} already exists: give the new pack another name")


def export(model: Model, tiles: Tensor, folder: Path, training: dict[str, Any]) -> Graphs:
    """`tiles` set the prior's integer ranges and tables. Returns the model exactly as exported."""
    check_destination(folder)
    model = copy.deepcopy(model).cpu().eval().requires_grad_(False)
    model.prior.bound()
    for network in model.children():
        if network is not model.prior:
            network.half().float()
    for parameter in model.parameters(recurse=False):
        parameter.copy_(parameter.half())
    tiles = tiles[torch.linspace(0, len(tiles) - 1, CALIBRATION_TILES).long().unique()].cpu()
    limits = make_exact(model.prior, lambda: _exercise(model, tiles[:: max(1, len(tiles) // 60)]))
    graphs = Graphs(model.requires_grad_(False))
    shape = {"stride": model.stride, "stages": model.alphabet.stages, "halo": model.halo()}
    manifest = {
        "format": VERSION,
        "kind": model.kind,
        "model": asdict(model.config),
        "training": training,
        "prior_limits": limits,
        "tokenizer": shape | {"channels": graphs.channels},
        "prior": {"groups": model.config.groups, "memory": graphs.memory},
    }
    files = {
        "tokenizer": trace_all(graphs, graphs.tokenizer()),
        "prior": trace_all(graphs, graphs.of_the_prior()) | {"tables.npz": b""},
    }
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        (draft := Path(scratch, "pack")).mkdir()
        seen = _count_symbols(
            _write(draft, manifest, files), tiles.numpy(), model.alphabet.predictions
        )
        files["prior"]["tables.npz"] = fit_tables(seen, model.alphabet)
        _write(draft, manifest, files)
        draft.replace(folder)
    return graphs


def _exercise(model: Model, tiles: Tensor) -> None:
    levels, _ = model.settings()
    for images in as_images(tiles).split(1):
        for level in (levels[:1], levels[-1:]):
            model.bits(model.quantize(images, level), level)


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


def _count_symbols(pack: Pack, tiles: Array, predictions: int) -> Array:
    """How often each symbol follows each prediction, with the tiles spread over all settings."""
    sessions, symbols = Sessions(torch.get_num_threads()), 2**pack.stages
    seen = np.zeros((predictions, symbols), np.int64)
    rounds = -(-100 // len(tiles))  # a small set is seen at several settings
    settings = np.random.default_rng(0).integers(
        len(pack.manifest.channels), size=(len(tiles), min(rounds, 8))
    )
    for tile, row in zip(tiles, settings, strict=True):
        known = sessions.run(pack, "encoder.onnx", {"pixels": tile[None]})
        for setting in row.tolist():
            values = sessions.run(pack, "quantizer.onnx", known | {"setting": np.array([setting])})[
                "values"
            ][0]
            prior.observe(
                pack,
                sessions,
                values,
                setting,
                lambda symbol, table: np.add.at(seen, (table, symbol), 1),
            )
    return seen
