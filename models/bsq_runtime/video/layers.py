"""A group as a call has it: its colours, which the pack codes, under its alpha, which is kept exactly."""

import zlib
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.formats import video
from bsq_runtime.formats.contents import damaged, inflate
from bsq_runtime.media.video.clip import over_white
from bsq_runtime.options import DEFAULT_FPS, DEFAULT_QUALITY, Options
from bsq_runtime.stills.alpha import fill_hidden
from bsq_runtime.video.groups import GroupCoder

Frames = NDArray[np.uint8]  # (count, height, width, 3 or 4)


def size_of(frames: Frames) -> tuple[int, int]:
    return frames.shape[2], frames.shape[1]


def opaque(frames: Frames) -> Frames:
    return frames if frames.shape[3] == 3 else np.stack([over_white(frame) for frame in frames])


def encode_frames(coder: GroupCoder, frames: Frames, options: Options) -> bytes:
    quality = options.fine_quality or options.quality or DEFAULT_QUALITY
    setting = int(coder.pack.setting_for(replace(options, quality=quality)))  # type: ignore[arg-type]
    alpha, colours = b"", frames[..., :3]
    if frames.shape[3] == 4 and frames[..., 3].min() < 255:
        alpha, colours = _encode_alpha(frames[..., 3]), np.empty_like(colours)
        for index, frame in enumerate(frames):
            colours[index] = np.asarray(fill_hidden(Image.fromarray(frame)))
    colour = coder.encode(np.ascontiguousarray(colours), setting)
    group = video.Group(len(frames), setting, alpha, colour)
    return video.alone(coder.pack.id, coder.size, group, DEFAULT_FPS)


def decode_frames(coder: GroupCoder, file: video.VideoFile) -> Frames:
    if len(file.index.entries) > 1:
        raise InvalidArgument("one call takes a file of one group: decompress_video takes any")
    file.check_end()
    group, pack = file.group(0), coder.pack
    if pack.info.bits_per_token or group.setting >= len(pack.manifest.channels):
        raise damaged(f"pack {pack.name} has no setting {group.setting} for clips")
    colours = coder.decode(group.colour, group.frames, group.setting)
    if not group.alpha:
        return colours
    alpha = _decode_alpha(group.alpha, colours.shape[:3])[..., None]
    frames = np.concatenate([colours, alpha], 3)
    frames *= alpha > 0  # what is hidden is black
    return frames


def _encode_alpha(planes: Frames) -> bytes:
    """Each frame's less the one before, deflated."""
    packer, before, pieces = zlib.compressobj(wbits=-15), np.uint8(0), []
    for plane in planes:
        pieces.append(packer.compress((plane - before).tobytes()))
        before = plane
    return b"".join([*pieces, packer.flush()])


def _decode_alpha(data: bytes, shape: tuple[int, ...]) -> Frames:
    steps = np.frombuffer(inflate(data, count := shape[0] * shape[1] * shape[2]), np.uint8)
    if len(steps) != count:
        raise damaged("its alpha has the wrong length")
    return steps.reshape(shape).cumsum(0, np.uint8)
