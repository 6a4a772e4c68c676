"""Float models from packs and checkpoints, and back to checkpoints."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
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
from bsq_runtime.packs.pack import Pack
from bsq_train.export.tracing import STORED_SUFFIX, WEIGHT_PREFIX
from bsq_train.models.base import Config, Model, Still
from bsq_train.models.clips import Clips
from bsq_train.models.codec import Codec
from bsq_train.models.infinity import Infinity
from bsq_train.models.scales import Scales
from bsq_train.models.tokenizer import Tokenizer
from bsq_train.models.video import Video
from bsq_train.models.vit import VitTokenizer

State = dict[str, Tensor]


def _video(config: Config) -> Model:
    """Its keyframes may be named in any way. From then on they are named by id, if they have one."""
    if not isinstance(still := load_model(source := config.details["keyframes"]), Codec):
        raise InvalidArgument(f"keyframes need a still codec, and {source} is not one")
    if not source.endswith(".safetensors"):
        config = replace(config, details={"keyframes": Catalog(user_folders()).open(source).id})
    return Video(config, still)


_ARCHITECTURES: dict[str, Callable[[Config], Model]] = {
    "": lambda config: Tokenizer(config) if config.bits else Codec(config),
    "scales": Scales,
    "vit": VitTokenizer,
    "infinity": Infinity,
    "clips": Clips,
    "video": _video,
}


def build(config: Config) -> Model:
    return _ARCHITECTURES[config.architecture](config)


def without_prior(state: State, model: Model) -> State:
    """A tokenizer's weights, completed by the model's untrained prior."""
    return model.prior.state_dict(prefix="prior.") | state


def save_model(model: Model, path: Path) -> None:
    state = {name: tensor.contiguous().cpu() for name, tensor in model.state_dict().items()}
    with write_atomically(path, force=True) as file:
        file.write(save(state, {"config": json.dumps(asdict(model.config))}))


def load_model(source: str) -> Model:
    """`source` is a pack's name, id, folder or address, or a .safetensors checkpoint."""
    if source.endswith(".safetensors"):
        return _load(source, partial(_checkpoint, source))
    return load_pack(Catalog(user_folders()).open(source))


def load_pack(pack: Pack) -> Model:
    return _load(f"pack {pack.name}", partial(_pack, pack))


def _load(name: str, read: Callable[[], tuple[dict[str, Any], State]]) -> Model:
    try:
        config, state = read()
        with torch.random.fork_rng([]):  # loading must not move the caller's random numbers
            model = build(Config(**config))
        if not any(key.startswith("prior.") for key in state):
            state = without_prior(state, model)
        model.load_state_dict(_upgraded(state, model) if "decoder.level" in state else state)
    except (SafetensorError, KeyError, TypeError, RuntimeError) as error:
        raise DamagedFile(f"{name} does not hold weights that bsq-train made: {error}") from error
    return model


def _checkpoint(path: str) -> tuple[dict[str, Any], State]:
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["config"]), load_file(path)


def _pack(pack: Pack) -> tuple[dict[str, Any], State]:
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
    if not (encoder or decoder):
        return model
    if not (model.config.width and isinstance(model, Still)):
        raise InvalidArgument("only our convolutional networks for stills can be deepened")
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
