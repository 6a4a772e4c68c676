"""The checkpoints of Infinity's tokenizer (Han et al., 2024)."""

from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any

from torch import Tensor

from bsq_train.backbones.resnet import Layer
from bsq_train.importers.checkpoint import Weights
from bsq_train.models.base import Config
from bsq_train.models.infinity import infinity_config

_PARTS = {  # of each kind of layer: their names, and ours. The first convolution gives its shape
    "plain": {"conv.": "conv"},
    "halve": {"conv.conv.": "conv"},
    "double": {"conv.conv.": "conv"},
    "normed": {"conv_out.conv.": "conv", "norm_out.norm.": "norm"},
    "residual": {
        "conv1.conv.": "first.conv",
        "norm1.norm.": "first.norm",
        "conv2.conv.": "second.conv",
        "norm2.norm.": "second.norm",
        "nin_shortcut.conv.": "skip",
    },
}


def convert(checkpoint: dict[str, Any]) -> tuple[Config, dict[str, Tensor]]:
    weights, state = Weights(checkpoint["vae"]), dict[str, Tensor]()
    networks: dict[str, list[Layer]] = {"encoder": [], "decoder": []}
    for name, layers in networks.items():
        for index, (kind, prefix) in enumerate(list(_layers(weights, name))):
            n_out, n_in, *_ = weights.shape(f"{prefix}{next(iter(_PARTS[kind]))}weight")
            layers.append((kind, n_in, n_out))
            for theirs, ours in _PARTS[kind].items():
                if f"{prefix}{theirs}weight" in weights:
                    state |= weights.layer(prefix + theirs, f"{name}.{index}.{ours}")
    weights.check_all_taken(".lfq.mask")
    return infinity_config(**networks), state


def _layers(weights: Weights, name: str) -> Iterator[tuple[str, str]]:
    """Each one's kind and the start of its names, in the order in which they run."""

    def numbered(start: str, inside: str) -> list[str]:
        prefixes = (f"{start}{number}." for number in count())
        return list(takewhile(lambda p: f"{p}{inside}conv1.conv.weight" in weights, prefixes))

    middle = [("residual", f"{name}.mid.block_{number}.") for number in (1, 2)]
    encodes = name == "encoder"
    way, resize = ("down", "halve") if encodes else ("up", "double")
    yield "plain", f"{name}.conv_in."
    yield from () if encodes else middle
    for level in numbered(f"{name}.{way}.", "block.0.")[:: 1 if encodes else -1]:
        yield from (("residual", block) for block in numbered(f"{level}block.", ""))
        if f"{level}{way}sample.conv.conv.weight" in weights:
            yield resize, f"{level}{way}sample."
    yield from middle if encodes else ()
    yield "normed", f"{name}."
