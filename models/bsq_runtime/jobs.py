"""A call and its answer as plain data: what a client hands to an engine, near or far."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.media.reading import check_source
from bsq_runtime.options import Operation, Options
from bsq_runtime.packs.pack import PackInfo
from bsq_runtime.tokens import Tokens

Progress = Callable[[int, int], None]  # (tiles or frames done, and in all); raising stops the work
SOURCES: dict[str, type] = {  # the other operations take an image
    "detokenize": Tokens,
    "compress_tokens": Tokens,
    "decompress": bytes,
    "decompress_tokens": bytes,
    "tokenize_frames": np.ndarray,
    "detokenize_frames": Tokens,
    "compress_frames": np.ndarray,
    "decompress_frames": bytes,
}


class Job:
    def __init__(self, operation: Operation, source: Any, /, **options: Any) -> None:
        self.operation, self.source = operation, source
        self.options = Options.of(operation, options)
        if operation not in SOURCES:
            check_source(source)
        elif not isinstance(source, kind := SOURCES[operation]):
            raise InvalidArgument(f"{operation} takes {kind.__name__}, not {type(source).__name__}")
        elif kind is np.ndarray and not _is_frames(source):
            raise InvalidArgument("frames are uint8, of the shape (count, height, width, 3 or 4)")


def _is_frames(array: Any) -> bool:
    return array.dtype == np.uint8 and array.shape[3:] in ((3,), (4,)) and array.size > 0


@dataclass
class Result:
    value: Any  # bytes, Tokens, a PIL image, or frames as an array
    notes: list[str] = field(default_factory=list)  # what was lost, such as "16-bit scaled to 8"
    psnr: float | None = None  # if asked to `measure`
    pixels: int = 0  # how many the call worked on


@dataclass(frozen=True)
class Info:
    version: str
    device: str
    packs: tuple[PackInfo, ...]
    max_pixels: int
    max_file_bytes: int
