"""compress, decompress, tokenize and detokenize, where the file is a clip."""

import argparse
import math
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bsq.cli import paths
from bsq.cli.outcomes import LARGER, Outcome, converted, describe, left_out
from bsq.cli.outputs import mirror_folders, open_output, source_status
from bsq.cli.paths import Item
from bsq.client import Client
from bsq.video import checking, compressing, decompressing, playing, tokenizing
from bsq.video.calls import ClipCall
from bsq.watch import SCOPE, Scope
from bsq_runtime.errors import Error, InvalidArgument
from bsq_runtime.files import open_clip_file, read_start, scratch_file
from bsq_runtime.formats import token_file
from bsq_runtime.formats.container import read_header
from bsq_runtime.formats.contents import Layout
from bsq_runtime.formats.video import VideoFile
from bsq_runtime.jobs import Progress
from bsq_runtime.media.video.containers import EXTENSIONS, extension_of
from bsq_runtime.media.video.writing import Film, holds_tracks
from bsq_runtime.options import Options, declared
from bsq_runtime.packs.catalog import choose
from bsq_runtime.video.cutting import is_for_clips

_one_at_a_time = threading.Lock()


@contextmanager
def its_turn() -> Iterator[None]:
    """Among many files, each clip has all the cores in turn, so that memory stays within its bound."""
    with _one_at_a_time:
        before = SCOPE.set(replace(SCOPE.get(Scope(outside=False)), crowded=False))
        try:
            yield
        finally:
            SCOPE.reset(before)


def holds_frames(source: Path | bytes) -> bool:
    """Of a .bsq or token file. False for a damaged one, which is reported as it is read."""
    with suppress(Error):
        if not (start := read_start(source)).startswith(b"PK"):
            return read_header(start).layout in (Layout.FRAMES, Layout.VIDEO)
        with open_clip_file(source) as file:
            return token_file.has_frames(file)
    return False


def usual_format(name: str, source: Path | bytes) -> str:
    """That of the original, where the name tells it; else MP4, if that has a place for everything."""
    if extension := extension_of(Path(name).stem):
        return extension
    with suppress(Error), open_clip_file(source) as opened:
        file = VideoFile(opened)
        if file.header.mode == "RGBA" or not holds_tracks("mp4", file.tracks()):
            return "mkv"
    return "mp4"


def why_not(client: Client, arguments: argparse.Namespace) -> str:
    """Why the clips in a folder of pictures are passed over, if they are."""
    if flag := _for_pictures(arguments):
        return f"a clip, and {flag} is only for pictures"
    if model := client.pack_name():
        pack = choose(client.info().packs, "", Options(model))
        if not is_for_clips(pack):
            return f"a clip, and pack {pack.name} is for pictures"
    return "" if find_spec("av") else "a clip, which needs the [video] extra"


def _call_name(operation: str) -> str:
    return "write_video" if operation.startswith("de") else f"{operation}_video"


def _for_pictures(arguments: argparse.Namespace) -> str:
    """A flag that was given, and that a clip cannot heed."""
    heeded = {*declared(_call_name(arguments.operation)), "format", "measure", "effort"}
    wrong = arguments.options.given().keys() - heeded
    return declared(arguments.operation)[min(wrong)].flags[-1] if wrong else ""


def convert(
    client: Client,
    arguments: argparse.Namespace,
    item: Item,
    source: Any,
    read: int,
    progress: Progress | None,
) -> Outcome:
    name, given = _call_name(arguments.operation), arguments.options.given() | arguments.for_clips
    if flag := _for_pictures(arguments):
        raise InvalidArgument(f"it is a clip, and {flag} is only for pictures")
    call = client.call(
        name, progress, **{key: given[key] for key in given.keys() & declared(name).keys()}
    )
    with its_turn():
        began = time.monotonic()
        if name == "compress_video":
            return _compress(call, arguments, item, source, read, began)
        if name == "tokenize_video":
            tokens = tokenizing.tokenize(call, source)
            with open_output(item, arguments.force) as file:
                written = file.write(tokens.to_bytes())
            return converted(item, read, written, describe(tokens), began, call.notes)
        with playing.opened(call, source) as film:
            written = _write(call, arguments, item, film)
        return converted(item, read, written, _frames(film.count), began, call.notes, grows=True)


def _frames(count: int) -> str:
    return f"{count:,} frame{'s' * (count != 1)}"


def _compress(
    call: ClipCall, arguments: argparse.Namespace, item: Item, source: Any, read: int, began: float
) -> Outcome:
    with scratch_file() as made:
        compressing.compress(call, source, made)
        file, psnr = VideoFile(made), None
        if file.length > read and arguments.only_smaller:
            return left_out(item, read, file.length)
        call.note(*[LARGER] * (file.length > read))
        call.note(*["--effort is only for pictures"] * bool(arguments.options.effort))
        if arguments.options.measure:
            psnr = checking.psnr(decompressing.film_of(call, file), source)
        with open_output(item, arguments.force) as output:
            made.seek(0)
            shutil.copyfileobj(made, output)
    bpp = 8 * file.length / (file.count * math.prod(file.header.size))
    told = f"{_frames(file.count)}, {bpp:.3f} bpp"
    return converted(item, read, file.length, told, began, call.notes, psnr)


def _write(call: ClipCall, arguments: argparse.Namespace, item: Item, film: Film) -> int:
    """Returns the bytes written."""
    if item.format in EXTENSIONS:
        with open_output(item, arguments.force) as file:
            playing.write_file(call, film, item.format, file)
            return file.seek(0, os.SEEK_END)
    if paths.is_stream(item.target) or arguments.names_a_picture:
        raise InvalidArgument(
            f"it is a clip, which goes to {', '.join(EXTENSIONS)} or a folder of frames"
        )
    mirror_folders(item)
    folder, like = Path(item.target), source_status(item)
    return playing.write_folder(call, film, folder, item.format, arguments.force, like)
