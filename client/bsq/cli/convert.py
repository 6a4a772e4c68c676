"""compress, decompress, tokenize and detokenize: files in, files out."""

import argparse
import os
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from bsq.cli import clips, paths
from bsq.cli.arguments import FOR_CLIPS
from bsq.cli.outcomes import LARGER, Outcome, converted, describe, left_out, run_all
from bsq.cli.outputs import is_done, open_output
from bsq.cli.paths import Item
from bsq.cli.sources import opened
from bsq.client import Client
from bsq_runtime.errors import Error, InvalidArgument
from bsq_runtime.files import read_file, read_start, refuse_existing
from bsq_runtime.formats.container import read_header
from bsq_runtime.jobs import Progress
from bsq_runtime.media.readers import reader_for
from bsq_runtime.media.video.containers import EXTENSIONS, container_of, is_clip_name
from bsq_runtime.media.video.reading import frame_of, is_clip
from bsq_runtime.media.writing import format_named, write_image
from bsq_runtime.options import Options
from bsq_runtime.tokens import Tokens

_OWN = {"compress": "bsq", "tokenize": "npz"}


def prepare(arguments: argparse.Namespace) -> None:
    """Settle what the arguments leave open. An error here is one of usage."""
    inputs, output = arguments.inputs, arguments.output
    paths.check_pipes(inputs, output)
    if arguments.json and paths.descriptor(output or inputs[0]) == 1:
        raise InvalidArgument("--json needs standard output to itself: give -o a file")
    if arguments.operation == "compress":
        arguments.measure = arguments.json
    for_clips = {name: getattr(arguments, name) for name in FOR_CLIPS[arguments.operation]}
    if arguments.operation not in _OWN:
        named = None
        if output and not paths.is_folder_output(inputs, output) and Path(output).suffix:
            named = _format_named(Path(output).suffix)
        arguments.asked = _format_named(arguments.format) if arguments.format else named
        if named not in (None, arguments.asked):
            raise InvalidArgument(f"--format {arguments.format} does not match the name {output}")
        arguments.names_a_picture = named not in (None, *EXTENSIONS)
        arguments.format = "png" if arguments.asked in (None, *EXTENSIONS) else arguments.asked
        if arguments.asked in EXTENSIONS and arguments.asked != "gif":
            for_clips["quality"], arguments.quality = arguments.quality, None
    arguments.for_clips = Options.of("write_video", for_clips).given()


def _format_named(name: str) -> str:
    if (extension := name.lstrip(".").lower()) in EXTENSIONS:
        return extension
    try:
        return format_named(name).lower()
    except InvalidArgument as error:
        raise InvalidArgument(f"{error}, or for a clip {', '.join(EXTENSIONS)}") from None


def run(client: Client, arguments: argparse.Namespace) -> int:
    work = partial(_convert, client, arguments)
    return run_all(client, _plan(client, arguments), work, arguments.quiet, arguments.json)


def _plan(client: Client, arguments: argparse.Namespace) -> list[Item]:
    options, output = arguments.options, arguments.output
    own = _OWN[arguments.operation.removeprefix("de")]

    def wanted(path: str) -> bool:
        if not options.format:
            return paths.is_picture_or_clip(path)
        return path.lower().endswith(f".{own}") and not Path(path).name.startswith("._")

    items = list(paths.find(arguments.inputs, wanted, arguments.recursive))
    found = [
        item for item in items if item.depth and paths.is_file(item) and is_clip_name(item.name)
    ]
    if found and (reason := clips.why_not(client, arguments)):
        for item in found:
            item.skipped = reason
    if not options.format and options.frame is None and not (output and paths.is_stream(output)):
        items = [page for item in items for page in paths.by_page(item)]
    for item in items:
        item.format = options.format.lower() if options.format else own
        if paths.is_file(item):
            with suppress(Error):  # it is reported when its turn comes
                _look_at(arguments, item, Path(item.source))
    items = paths.aim(items, arguments.inputs, output)
    if paths.descriptor(items[0].target) == 1 and sys.stdout.isatty():
        raise InvalidArgument("will not write binary data to a terminal: redirect it, or use -o")
    return items


def _look_at(arguments: argparse.Namespace, item: Item, source: Path | bytes) -> None:
    """Tell whether it is a clip, and if so what it goes to."""
    if arguments.operation in _OWN:
        item.is_clip = arguments.options.frame is None and is_clip(source)
    elif clips.holds_frames(source):
        output, alone = arguments.output, len(arguments.inputs) == 1 and not item.depth
        to_frames = alone and output and not paths.is_stream(output)  # a name with no format
        item.is_clip = True
        item.format = arguments.asked or (
            "png" if to_frames else clips.usual_format(item.name, source)
        )


def _convert(
    client: Client, arguments: argparse.Namespace, item: Item, progress: Progress | None
) -> Outcome:
    if not (arguments.force or paths.is_stream(item.target) or item.goes_to_frames):
        if arguments.recursive and is_done(item):
            return Outcome("skipped", "already done")
        refuse_existing(Path(item.target))
    with opened(item) as (source, read):
        if not paths.is_file(item):
            _look_at(arguments, item, source)
        convert = clips.convert if item.is_clip else _convert_picture
        return convert(client, arguments, item, source, read, progress)


def _convert_picture(
    client: Client,
    arguments: argparse.Namespace,
    item: Item,
    source: Any,
    read: int,
    progress: Progress | None,
) -> Outcome:
    began, operation, options = time.monotonic(), arguments.operation, arguments.options.given()
    # An image file is written here, so that a server's cores go to the networks.
    format = options.pop("format", None)
    quality = options.pop("quality", None) if format else None
    if format and isinstance(source, Path):
        source = read_file(source)
    if operation == "detokenize":
        source = Tokens.from_bytes(source)
    elif format:
        read_header(source)  # a damaged clip is named as that, and not as a picture
    elif "frame" in options and container_of(start := read_start(source)) and not reader_for(start):
        source = frame_of(source, options.pop("frame"))
    if not item.depth:
        _refuse_what_is_for_clips(arguments)
    options |= {} if item.page is None else {"frame": item.page}
    result = client.run(operation, source, progress, **options)

    value, notes = result.value, result.notes
    if operation == "compress" and len(value) > read:
        if arguments.only_smaller:
            return left_out(item, read, len(value))
        notes = [*notes, LARGER]
    with open_output(item, arguments.force) as file:
        if format:
            notes = write_image(value, format, file, quality)
        else:
            file.write(value.to_bytes() if operation == "tokenize" else value)
        written = file.seek(0, os.SEEK_END)
    told = describe(source if format else value)
    return converted(item, read, written, told, began, notes, result.psnr, grows=bool(format))


def _refuse_what_is_for_clips(arguments: argparse.Namespace) -> None:
    if getattr(arguments, "asked", None) in EXTENSIONS:
        raise InvalidArgument(f"it is a picture, and {arguments.asked} is only for clips")
    if wrong := arguments.for_clips.keys() - {"skip_damaged"}:
        raise InvalidArgument(f"it is a picture, and --{min(wrong)} is only for clips")
