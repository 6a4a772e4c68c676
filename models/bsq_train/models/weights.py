"""Float models from packs and checkpoints, and back to checkpoints."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import onnx
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from bsq_runtime.packs.catalog import Catalog
from bsq_runtime.errors import InvalidArgument
from bsq_runtime.packs.pack import MANIFEST, Pack
from bsq_train.export.pack import STORED_SUFFIX, WEIGHT_PREFIX
from bsq_train.models.base import Config, Model, build


def save_model(model: Model, path: Path) -> None:
    state = {name: tensor.contiguous().cpu() for name, tensor in model.state_dict().items()}
    save_file(state, path, {"config": json.dumps(asdict(model.config))})


def load_model(source: str) -> Model:
    """`source` is a shipped pack's name, a pack's folder or a .safetensors checkpoint."""
    if source.endswith(".safetensors"):
        with safe_open(source, "pt") as file:
            config, state = json.loads(file.metadata()["config"]), load_file(source)
    else:
        pack = Pack(Path(source)) if Path(source, MANIFEST).exists() else Catalog().named(source)
        config = json.loads((pack.folder / MANIFEST).read_bytes())["model"]
        state = {
            weight.name.removeprefix(WEIGHT_PREFIX).removesuffix(STORED_SUFFIX): torch.tensor(
                onnx.numpy_helper.to_array(weight)
            )
            for name in pack.manifest.files
            if name.endswith(".onnx")
            for weight in onnx.load_from_string(pack.read(name)).graph.initializer
        }
    model = build(Config(**config))
    model.load_state_dict(state)
    return model


def deepen(model: Model, encoder: int, decoder: int) -> Model:
    """The same function with that many more blocks at stride 8, since a new block is the identity."""
    if min(encoder, decoder) < 0:
        raise InvalidArgument("a network can only grow")
    (first, *rest), (second, *others) = model.config.encoder_depth, model.config.decoder_depth
    grown = build(
        replace(
            model.config,
            encoder_depth=[first + encoder, *rest],
            decoder_depth=[second + decoder, *others],
        )
    )
    grown.load_state_dict(model.state_dict(), strict=False)
    return grown
