"""One run of a clip's frames to tokens and back. A run is tokenized alone."""

from dataclasses import replace

import numpy as np
from PIL import Image

from bsq_runtime.entropy.coder import Array
from bsq_runtime.media.picture import Picture
from bsq_runtime.networks.sessions import Arrays
from bsq_runtime.networks.tiling import Area, filled
from bsq_runtime.stills.decode import assemble
from bsq_runtime.stills.pipeline import Pipeline
from bsq_runtime.tokens import Tokens
from bsq_runtime.video.causal import Causal


def tokenize_run(line: Pipeline, frames: Array, setting: int) -> Tokens:
    """`frames` is (count, height, width, 3)."""
    if isinstance(line, Causal):
        return line.tokenize_run(frames, setting)
    if line.pack.info.frames:
        return _tokenize_together(line, frames, setting)
    each = [line.tokenize(Picture(Image.fromarray(frame), "RGB"), setting) for frame in frames]
    return replace(each[0], values=np.stack([tokens.values for tokens in each]))


def detokenize_run(line: Pipeline, tokens: Tokens, setting: int) -> Array:
    if isinstance(line, Causal):
        return line.detokenize_run(tokens, setting)
    if line.pack.info.frames:
        return _detokenize_together(line, tokens, setting)
    pieces = (line.detokenize(replace(tokens, values=values), setting) for values in tokens.values)
    return np.stack([np.asarray(assemble(each, (0, 0, *line.size), "RGB")) for each in pieces])


def _tokenize_together(line: Pipeline, frames: Array, setting: int) -> Tokens:
    """A transformer sees a window of all the frames at once."""
    pack = line.pack
    values = np.empty((len(frames), *line.grid, pack.manifest.channels[setting]), np.uint8)

    def one(tile: Area) -> None:
        left, top, right, bottom = line.box(tile)
        pixels = np.stack([filled(frame[top:bottom, left:right], pack.stride) for frame in frames])
        known = _numbers(len(frames), setting) | {"pixels": pixels}
        known |= line.networks.run(pack, "encoder.onnx", known)
        signs = line.cpu.run(pack, "quantizer.onnx", known)["values"]
        values[:, *tile.slices()] = signs[..., : values.shape[-1]]

    list(line.each(one, line.tiles))
    return Tokens(values, line.size, pack.tokenizer)


def _detokenize_together(line: Pipeline, tokens: Tokens, setting: int) -> Array:
    frames = np.empty((tokens.frames, *line.size[::-1], 3), np.uint8)
    unsent = [(0, 0)] * 3 + [(0, line.pack.manifest.width - tokens.values.shape[-1])]

    def one(tile: Area) -> None:
        left, top, right, bottom = line.box(tile)
        values = np.pad(tokens.values[:, *tile.slices()].astype(np.int16), unsent)
        known = _numbers(len(frames), setting) | {"values": values}
        pixels = line.networks.run(line.pack, "decoder.onnx", known)["pixels"]
        frames[:, top:bottom, left:right] = pixels[:, : bottom - top, : right - left]

    list(line.each(one, line.tiles))
    return frames


def _numbers(frames: int, setting: int) -> Arrays:
    return {"frames": np.array([frames]), "setting": np.array([setting])}
