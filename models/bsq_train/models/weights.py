"""Float models from packs and checkpoints, and back to checkpoints."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import onnx
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from bsq_runtime.errors import DamagedFile, InvalidArgument
from bsq_runtime.files import write_atomically
from bsq_runtime.packs.catalog import Catalog, user_folders
from bsq_runtime.packs.manifest import MANIFEST
from bsq_train.export.tracing import STORED_SUFFIX, WEIGHT_PREFIX
from bsq_train.models.base import Config, Model
from bsq_train.models.codec import Codec
from bsq_train.models.tokenizer import Tokenizer

State = dict[str, Tensor]


def build(config: Config) -> Model:
    return Tokenizer(config) if config.bits else Codec(config)


def save_model(model: Model, path: Path) -> None:
    state = {name: tensor.contiguous().cpu() for name, tensor in model.state_dict().items()}
    with write_atomically(path, force=True) as file:
        file.write(save(state, {"config": json.dumps(asdict(model.config))}))


def load_model(source: str) -> Model:
    """`source` is a pack's name, id or folder, or a .safetensors checkpoint."""
    try:
        config, state = _checkpoint(source) if source.endswith(".safetensors") else _pack(source)
        model = build(Config(**config))
        model.load_state_dict(_upgraded(state, model) if "decoder.level" in state else state)
    except (SafetensorError, KeyError, TypeError, RuntimeError) as error:
        raise DamagedFile(f"{source} does not hold weights that bsq-train made: {error}") from error
    return model


def _checkpoint(path: str) -> tuple[dict[str, Any], State]:
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["config"]), load_file(path)


def _pack(name: str) -> tuple[dict[str, Any], State]:
    pack = Catalog(user_folders()).open(name)
    state = {
        weight.name.removeprefix(WEIGHT_PREFIX).removesuffix(STORED_SUFFIX): torch.tensor(
            onnx.numpy_helper.to_array(weight)
        )
        for file in pack.manifest.files
        if file.endswith(".onnx")
        for weight in onnx.load_from_string(pack.read(file)).graph.initializer
    }
    return json.loads((pack.folder / MANIFEST).read_bytes())["model"], state


def _upgraded(state: State, model: Model) -> State:
    """Format 1's weights, as the same function: straight lines become knots, and new layers do nothing."""
    knots = torch.tensor([0, 0.5, 1, 1])[:, None]
    state["decoder.first_level.knots"] = (4 * knots - 2) * state.pop("decoder.level")
    if "gain" in state:
        for name, (low, high) in zip(
            ("in", "out"), state.pop("gain").float().view(2, 2, -1), strict=True
        ):
            state[f"gain_{name}.knots"] = low + knots * (high - low)
    return {name: zeros for name, zeros in model.state_dict().items() if not zeros.any()} | state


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
