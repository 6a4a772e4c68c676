"""A clip's .bsq file or tokens, as PIL images or as an ordinary file."""

import os
import warnings
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image

from bsq.video import decompressing, tokenizing
from bsq.video.calls import ClipCall, with_size
from bsq_runtime.errors import InvalidArgument, LossWarning
from bsq_runtime.files import mode_like, open_clip_file, read_file, read_start, write_atomically
from bsq_runtime.formats.container import read_header
from bsq_runtime.formats.contents import Layout
from bsq_runtime.formats.video import VideoFile
from bsq_runtime.media.video.containers import EXTENSIONS, extension_of
from bsq_runtime.media.video.pictures import write_frames, write_gif
from bsq_runtime.media.video.writing import Film, write_movie
from bsq_runtime.tokens import Tokens


@contextmanager
def opened(call: ClipCall, source: Any) -> Iterator[Film]:
    """`source` is `Tokens`; or a Path or bytes of a token file, or of a .bsq file of either."""
    if not isinstance(source, Path | bytes | Tokens):
        raise InvalidArgument(f"a .bsq file or tokens are needed, not {type(source).__name__}")
    with ExitStack() as stack:
        if isinstance(source, Tokens):
            film = tokenizing.film_of(call, source)
        elif (start := read_start(source)).startswith(b"PK"):
            data = source if isinstance(source, bytes) else read_file(source)
            film = tokenizing.film_of(call, Tokens.from_bytes(data))
        elif read_header(start).layout == Layout.FRAMES:
            film = tokenizing.film_of(call, call.client.decompress_tokens(source))
        else:
            film = decompressing.film_of(
                call, VideoFile(stack.enter_context(open_clip_file(source)))
            )
        with closing(film.frames):
            yield film


def images(call: ClipCall, source: Any) -> Generator[Image.Image]:
    def each() -> Generator[Any]:
        with opened(call, source) as film:
            yield None
            for frame in film.frames:
                _warn(call)
                image = Image.fromarray(frame.pixels)
                image.info = {
                    "timestamp": float(1000 * frame.time),
                    "duration": float(1000 * frame.duration),
                }
                yield image
            _warn(call)

    next(frames := each())  # a wrong file is refused now, and not at the first frame
    return frames


def _warn(call: ClipCall) -> None:
    while call.notes:
        warnings.warn(call.notes.pop(0), LossWarning, stacklevel=3)


def save(call: ClipCall, source: Any, path: Path) -> None:
    extension = extension_of(path.name)
    if path.suffix and not (extension or path.is_dir()):
        raise InvalidArgument(
            f"a clip goes to {', '.join(EXTENSIONS)} or a folder, not {path.suffix[:20]}"
        )
    with opened(call, source) as film:
        if extension:
            with write_atomically(path, force=True) as file:
                write_file(call, film, extension, file)
        else:
            write_folder(call, film, path, "PNG", force=True)


def write_file(call: ClipCall, film: Film, extension: str, file: BinaryIO) -> None:
    film, quality = _not_empty(film), call.options.quality
    call.note(
        *(
            write_gif(film, file)
            if extension == "gif"
            else write_movie(film, extension, file, quality)
        )
    )


def write_folder(
    call: ClipCall,
    film: Film,
    folder: Path,
    format: str,
    force: bool,
    like: os.stat_result | None = None,
) -> int:
    """Returns the bytes written."""
    quality = None if format == "PNG" else call.options.quality
    notes, written = write_frames(_not_empty(film), folder, format, quality, force, mode_like(like))
    call.note(*notes)
    return written


def _not_empty(film: Film) -> Film:
    def frames() -> Generator[Any]:
        yield from with_size(film.frames)[1]

    return replace(film, frames=frames())
