"""The first field of every request and response: an image, frames, tokens, or a file's bytes."""

import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from bsq_proto.v1 import bsq_pb2 as pb
from bsq_runtime.errors import InvalidArgument
from bsq_runtime.limits import check_size
from bsq_runtime.media import parts
from bsq_runtime.media.picture import MODES, Picture
from bsq_runtime.tokens import MAX_SCALES, Tokens


class RawPixels(NamedTuple):
    size: tuple[int, int]
    mode: str
    data: bytes
    parts: dict[str, bytes]


class RawGrid(NamedTuple):
    data: bytes
    shape: tuple[int, ...]
    labels: dict[str, Any]


Raw = bytes | np.ndarray | RawPixels | list[RawGrid]  # a file, frames, an image, or each scale


def put(message: Any, value: bytes | Picture | Image.Image | Tokens) -> None:
    if isinstance(value, Image.Image):
        value = Picture(value, value.mode, parts=parts.of_decoded(value.info, value.mode))
    if isinstance(value, Tokens):
        _put_tokens(message.tokens, value)
    elif isinstance(value, Picture):
        pixels = message.image.pixels
        (pixels.width, pixels.height), pixels.channels = value.size, len(value.mode)
        pixels.data = b"".join(value.region(box).tobytes() for box in value.strips())
        for name, part in value.parts.items():
            setattr(pixels, name, part)
    elif hasattr(message, "image"):
        message.image.file = value
    else:
        message.data = value


def _put_tokens(message: pb.Tokens, tokens: Tokens) -> None:
    message.rows, message.columns, message.channels = tokens.values.shape[-3:]
    message.width, message.height = tokens.size or (0, 0)
    message.tokenizer, message.data = tokens.tokenizer or "", tokens.packed()
    message.stages, message.setting, message.frames = tokens.stages, tokens.setting, tokens.frames
    for scale in tokens.coarser:
        _put_tokens(message.coarser.add(), scale)


def take(message: Any) -> Raw:
    if hasattr(message, "tokens"):
        return [_take_grid(grid) for grid in (*message.tokens.coarser[:MAX_SCALES], message.tokens)]
    if hasattr(message, "frames"):
        return _take_frames(message.frames)
    if not hasattr(message, "image"):
        return message.data
    if not message.image.HasField("pixels"):
        return message.image.file
    pixels = message.image.pixels
    width, height, channels, data = pixels.width, pixels.height, pixels.channels, pixels.data
    check_size(width, height)
    if not 1 <= channels <= len(MODES) or len(data) != width * height * channels:
        raise InvalidArgument(
            f"{len(data)} bytes do not make {width}x{height} pixels of {channels} channels (1 to 4)"
        )
    beside = {name: part for name in parts.NAMES if (part := getattr(pixels, name))}
    return RawPixels((width, height), MODES[channels - 1], data, beside)


def _take_frames(frames: pb.Frames) -> np.ndarray:
    shape, data = (frames.count, frames.height, frames.width, frames.channels), frames.data
    if frames.channels not in (3, 4) or not 0 < len(data) == math.prod(shape):
        raise InvalidArgument(
            f"{len(data)} bytes do not make {frames.count} frames of {frames.width}x{frames.height} "
            f"pixels of {frames.channels} channels (3 or 4)"
        )
    return np.frombuffer(data, np.uint8).reshape(shape)


def _take_grid(grid: pb.Tokens) -> RawGrid:
    labels = {
        "size": (grid.width, grid.height) if grid.width or grid.height else None,
        "tokenizer": grid.tokenizer or None,
        "stages": grid.stages or 1,
        "setting": grid.setting,
    }
    frames = (grid.frames,) if grid.frames else ()
    return RawGrid(grid.data, (*frames, grid.rows, grid.columns, grid.channels), labels)


def build(raw: Raw) -> bytes | np.ndarray | Image.Image | Tokens:
    if isinstance(raw, list):
        return Tokens.from_scales([Tokens.from_packed(g.data, g.shape, **g.labels) for g in raw])
    if isinstance(raw, bytes | np.ndarray):
        return raw
    image = Image.frombytes(raw.mode, raw.size, raw.data)
    image.info = parts.to_info(raw.parts, raw.mode)
    return image
