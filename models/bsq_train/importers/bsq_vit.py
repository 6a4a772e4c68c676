"""BSQ-ViT's image and video checkpoints (Zhao, Xiong and Krähenbühl, 2024)."""

import math
import re
from functools import reduce
from itertools import count
from typing import Any

import torch
from torch import Tensor

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.formats.contents import TILE
from bsq_train.backbones.vit import Shape
from bsq_train.importers.checkpoint import Weights, plain
from bsq_train.models.base import Config
from bsq_train.models.vit import vit_config

State = dict[str, Tensor]
_BLOCK = {
    "ln_1.": "attention_norm",
    "attn.in_proj_": "ask",
    "attn.out_proj.": "answer",
    "ln_2.": "mlp_norm",
    "mlp.c_fc.": "widen",
    "mlp.c_proj.": "narrow",
}


def convert(checkpoint: dict[str, Any]) -> tuple[Config, State]:
    stored = checkpoint.get("ema_state_dict") or checkpoint["state_dict"]
    weights = Weights({re.sub(r"^(module\.|_orig_mod\.)+", "", k): v for k, v in stored.items()})
    config = plain(checkpoint["config"])
    options = _resolved(config["model"]["params"], config)
    if options.get("logit_laplace"):
        raise InvalidArgument("it was trained with logit_laplace, which bsq cannot run")
    bits = weights.shape("quant_embed.weight")[0]
    patch = math.isqrt(weights.shape("encoder.conv1.weight")[1] // 3)
    encoder, state = _transformer(weights, "encoder", options["vitconfig"])
    decoder, more = _transformer(
        weights, "decoder", options.get("dvitconfig") or options["vitconfig"]
    )
    if TILE % patch or patch > 64 or patch * encoder.window > TILE:
        raise InvalidArgument(
            f"it has patches of {patch} pixels in windows of {patch * encoder.window}: bsq needs "
            f"a power of two up to 64, in windows up to {TILE}"
        )
    state |= more | weights.layer("encoder.conv1.", "encoder.first")
    state |= weights.layer("quant_embed.", "encoder.last")
    state |= weights.layer("post_quant_embed.", "decoder.first")
    state |= weights.layer("decoder.conv_out.", "decoder.last")
    weights.check_all_taken("basis", "group_codebook")

    # Its patches are in (colour, row, column) order, and its first channel is the highest bit.
    pixels = torch.arange(3 * patch**2).view(3, -1).T.flatten()
    channels = torch.arange(bits).flip(0)
    for first, last, order in (("encoder", "decoder", pixels), ("decoder", "encoder", channels)):
        state[f"{first}.first.weight"] = state[f"{first}.first.weight"][:, order]
        for name in (f"{last}.last.weight", f"{last}.last.bias"):
            state[name] = state[name][order]
    black = -1 if config.get("data", {}).get("zero_mean", True) else 0
    sign = bits**-0.5 if options.get("post_q_l2_norm") else 1.0
    return vit_config([bits], patch, encoder, decoder, (black, 1), sign), state


def _resolved(node: Any, root: Any) -> Any:
    """With each "${a.b}" replaced by the value that it points to."""
    if isinstance(node, str) and (link := re.fullmatch(r"\$\{([\w.]+)\}", node)):
        return _resolved(reduce(dict.__getitem__, link[1].split("."), root), root)
    return {k: _resolved(v, root) for k, v in node.items()} if isinstance(node, dict) else node


def _transformer(weights: Weights, name: str, options: dict[str, Any]) -> tuple[Shape, State]:
    places, times = (
        weights.take(f"{name}.positional_embedding"),
        f"{name}.temporal_positional_embedding",
    )
    (tokens, width), state = places.shape, {f"{name}.places": places}
    state[f"{name}.times"] = weights.take(times) if times in weights else torch.zeros(1, width)
    side = math.isqrt(tokens)
    if side**2 != tokens or (
        isinstance(size := options["image_size"], list) and size[0] != size[1]
    ):
        raise InvalidArgument("it was made for pictures that are not square, which bsq cannot run")
    for depth in count():
        theirs, ours = f"{name}.transformer.resblocks.{depth}.", f"{name}.blocks.{depth}."
        if f"{theirs}ln_1.weight" not in weights:
            break
        for source, target in _BLOCK.items():
            state |= weights.layer(theirs + source, ours + target)
        for gain, target in ((f"{theirs}ls_1.gamma", "answer"), (f"{theirs}ls_2.gamma", "narrow")):
            if gain in weights:
                gains = weights.take(gain)
                state[f"{ours}{target}.weight"] = state[f"{ours}{target}.weight"] * gains[:, None]
                state[f"{ours}{target}.bias"] = state[f"{ours}{target}.bias"] * gains
    for source, target in (("ln_pre", "first_norm"), ("ln_post", "last_norm"), ("ffn.0", "head")):
        if f"{name}.{source}.weight" in weights:
            state |= weights.layer(f"{name}.{source}.", f"{name}.{target}")
    block = options["mask_block_size"] if options.get("mask_block_size", 0) > 0 else tokens
    mask = str(options.get("mask_type")).lower()
    return Shape(
        width,
        depth,
        options["heads"],
        len(state[f"{name}.blocks.0.widen.bias"]),
        side,
        len(state[f"{name}.times"]),
        {"none": 0, "causal": 1, "block-causal": block}[mask],
        f"{name}.first_norm.bias" in state,
        f"{name}.last_norm.bias" in state,
        len(state.get(f"{name}.head.bias", ())),
        # Its code casts this mask from booleans to floats, so attention adds it, and hides nothing.
        leaky=mask == "block-causal",
    ), state
