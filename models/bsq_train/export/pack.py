"""A trained model to a pack."""

import copy
import hashlib
import io
import json
import tempfile
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from bsq_runtime.entropy import prior
from bsq_runtime.entropy.coder import Array
from bsq_runtime.errors import FileError
from bsq_runtime.packs.pack import FORMAT, MANIFEST, Pack
from bsq_runtime.networks.sessions import Sessions
from bsq_train.training.data import as_images
from bsq_train.priors.exact import make_exact
from bsq_train.export.graphs import FRACTIONS, LOGITS, SCALES, Graph, Graphs
from bsq_train.models.base import Model
from bsq_train.export.tables import fit_tables

WEIGHT_PREFIX, STORED_SUFFIX = "model.", ".fp16"
CALIBRATION_TILES = 600


def check_destination(folder: Path) -> None:
    """Files made with a pack need that very pack, so one is never replaced."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileError(f"{folder} already exists: give the new pack another name")


def export(model: Model, tiles: Tensor, folder: Path, training: dict[str, Any]) -> Graphs:
    """`tiles` set the prior's integer ranges and tables. Returns the model exactly as exported."""
    check_destination(folder)
    model = copy.deepcopy(model).cpu().eval().requires_grad_(False)
    for network in model.children():
        if network is not model.prior:
            network.half().float()
    for parameter in model.parameters(recurse=False):
        parameter.copy_(parameter.half())
    tiles = tiles[torch.linspace(0, len(tiles) - 1, CALIBRATION_TILES).long().unique()].cpu()
    limits = make_exact(model.prior, lambda: _exercise(model, tiles[:: max(1, len(tiles) // 60)]))
    graphs = Graphs(model.requires_grad_(False))
    manifest = {
        "format": FORMAT,
        "stride": model.stride,
        "stages": model.stages,
        "groups": model.config.groups,
        "halo": model.halo(),
        "memory": graphs.memory,
        "model": asdict(model.config),
        "prior_limits": limits,
        "training": training,
        "channels": graphs.channels,
    }
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        draft = Path(scratch, "pack")
        draft.mkdir()
        files = {**_trace_all(graphs), "tables.npz": b""}
        files["tables.npz"] = fit_tables(
            _count_symbols(_write(draft, manifest, files), tiles.numpy())
        )
        _write(draft, manifest, files)
        draft.replace(folder)
    return graphs


def _exercise(model: Model, tiles: Tensor) -> None:
    for images in as_images(tiles).split(1):
        level = torch.tensor([0.0, 1.0])
        code, _ = model.quantize(images.expand(2, -1, -1, -1), level)
        model.bits(code, code, level)


def _write(folder: Path, manifest: dict[str, Any], files: dict[str, bytes]) -> Pack:
    for name, data in files.items():
        (folder / name).write_bytes(data)
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    lines = [
        f' "{key}": {json.dumps(value)}' for key, value in {**manifest, "files": hashes}.items()
    ]
    (folder / MANIFEST).write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return Pack(folder)


def example_inputs(graphs: Graphs, rows: int = 4, columns: int = 6) -> dict[str, Tensor]:
    """Enough to run every graph in order, each adding its outputs."""
    stride, top = graphs.model.stride, 2**graphs.model.stages
    inputs = {
        "pixels": torch.randint(256, (2, rows * stride, columns * stride, 3), dtype=torch.uint8),
        "setting": torch.tensor([len(graphs.channels) // 2]),
        "neighbours": torch.randint(-3, 4, (rows, 4, graphs.memory)).float(),
    }
    return inputs | {
        f"values{i}": torch.randint(top, (rows, n), dtype=torch.int16)
        for i, n in enumerate(graphs.groups)
    }


def _trace_all(graphs: Graphs) -> dict[str, bytes]:
    known, files = example_inputs(graphs), {}
    for name, graph in graphs.all().items():
        inputs = tuple(known[key] for key in graph.inputs)
        known |= zip(graph.outputs, graph.function(*inputs), strict=True)
        axes = {
            key: {axis: f"{key}_{axis}" for axis in range(3 if known[key].ndim == 4 else 1)}
            for key in (*graph.inputs, *graph.outputs)
            if key != "setting"
        }
        files[name] = _trace(graphs.model, graph, inputs, axes)
    return files


class _Traced(nn.Module):
    def __init__(self, model: Model, graph: Graph) -> None:
        super().__init__()
        self.model, self.function = model, graph.function

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.function(*inputs)


def _trace(
    model: Model, graph: Graph, inputs: tuple[Tensor, ...], axes: dict[str, dict[int, str]]
) -> bytes:
    """Weights keep their names and are not folded, so that training can resume from a pack."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Traced(model, graph).eval(),
            inputs,
            file := io.BytesIO(),  # type: ignore[arg-type]
            input_names=graph.inputs,
            output_names=graph.outputs,
            dynamic_axes=axes,
            opset_version=18,
            dynamo=False,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
        )
    proto = onnx.load_from_string(file.getvalue())
    for entry in [entry for entry in proto.graph.input if entry.name not in graph.inputs]:
        proto.graph.input.remove(entry)
    for weight in proto.graph.initializer:  # stored in fp16, and widened as the session loads
        name = weight.name
        weight.CopyFrom(
            numpy_helper.from_array(
                numpy_helper.to_array(weight).astype(np.float16), name + STORED_SUFFIX
            )
        )
        proto.graph.node.insert(
            0,
            onnx.helper.make_node(
                "Cast", [weight.name], [name], name + ".widen", to=onnx.TensorProto.FLOAT
            ),
        )
    return proto.SerializeToString()


def _count_symbols(pack: Pack, tiles: Array) -> Array:
    """How often each symbol follows each prediction, with the tiles spread over all settings."""
    sessions, symbols = Sessions(torch.get_num_threads()), 2**pack.stages
    seen = np.zeros((LOGITS if pack.stages == 1 else SCALES * FRACTIONS, symbols), np.int64)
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
