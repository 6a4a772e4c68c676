"""What callers hand to the SDK, made ready for a job."""

import io
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from bsq_runtime.errors import Error
from bsq_runtime.files import PathLike, read_file, read_stream
from bsq_runtime.jobs import SOURCES
from bsq_runtime.media import pil_images
from bsq_runtime.media.reading import decoding
from bsq_runtime.tokens import Tokens

FileLike = PathLike | bytes | BinaryIO
ImageLike = FileLike | Image.Image | np.ndarray
ClipLike = ImageLike | Iterable[ImageLike]


def as_source(operation: str, given: Any) -> Any:
    """An image stays a path, so that its file need not be in memory beside its pixels."""
    wanted = SOURCES.get(operation)
    if isinstance(given, str | os.PathLike):
        given = read_file(given) if wanted else Path(given)
    elif hasattr(given, "read"):
        given = read_stream(given)
    elif isinstance(given, bytearray | memoryview):
        given = bytes(given)
    is_token_file = wanted is Tokens and isinstance(given, bytes) and given.startswith(b"PK")
    return Tokens.from_bytes(given) if is_token_file else given


def as_clip_source(given: Any) -> Any:
    """A clip is read more than once, so a pipe becomes bytes."""
    given = as_source("compress", given)
    return read_file(given) if isinstance(given, Path) and not os.path.isfile(given) else given


class Unreadable(NamedTuple):
    """Stands in for an item, so that its error comes in its turn."""

    error: Error


def taken(item: Any, method: Callable[..., Any]) -> Any:
    """An item for `map` as it is now. Whatever made it may go on to refill, move or close it."""
    try:
        return _frozen(item, method)
    except Error as error:
        return Unreadable(error)


def _frozen(item: Any, method: Callable[..., Any]) -> Any:
    if isinstance(item, np.ndarray | bytearray):
        return item.copy()
    if isinstance(item, memoryview):
        return bytes(item)
    if isinstance(item, Tokens):
        return Tokens.from_scales([replace(s, values=s.values.copy()) for s in item.scales])
    if isinstance(item, Image.Image):
        with decoding():
            return pil_images.unloaded_twin(item) or pil_images.copy_of(item)
    if type(item) is tuple:
        return tuple(_frozen(part, method) for part in item)
    if isinstance(item, io.BytesIO) or (hasattr(item, "read") and hasattr(method, "operation")):
        return io.BytesIO(read_stream(item))
    return item
