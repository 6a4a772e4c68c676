"""compress, decompress, tokenize and detokenize: files in, files out."""

import argparse
import math
import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

from bsq.cli import paths
from bsq.cli.outcomes import LARGER, Outcome, run_all, sizes
from bsq.cli.outputs import is_done, open_output, source_status
from bsq.cli.paths import PIPE, Item
from bsq.client import Client
from bsq_runtime.errors import InvalidArgument
from bsq_runtime.files import read_file, read_stream, refuse_existing
from bsq_runtime.formats.container import read_header
from bsq_runtime.jobs import Progress
from bsq_runtime.media.reading import is_image_name
from bsq_runtime.media.writing import format_named, write_image
from bsq_runtime.tokens import Tokens

_SUFFIXES = {"compress": ".bsq", "tokenize": ".npz"}


def prepare(arguments: argparse.Namespace) -> None:
    """Settle what the arguments leave open. An error here is one of usage."""
    inputs, output = arguments.inputs, arguments.output
    paths.check_pipes(inputs, output)
    if arguments.json and paths.descriptor(output or inputs[0]) == 1:
        raise InvalidArgument("--json needs standard output to itself: give -o a file")
    if arguments.operation == "compress":
        arguments.measure = arguments.json
    if arguments.operation not in _SUFFIXES:
        named = None
        if output and not paths.is_folder_output(inputs, output) and Path(output).suffix:
            named = format_named(Path(output).suffix)
        given, arguments.format = arguments.format, format_named(arguments.format or named or "png")
        if named not in (None, arguments.format):
            raise InvalidArgument(f"--format {given} does not match the name {output}")


def run(client: Client, arguments: argparse.Namespace) -> int:
    work = partial(_convert, client, arguments)
    return run_all(client, _plan(arguments), work, arguments.quiet, arguments.json)


def _plan(arguments: argparse.Namespace) -> list[Item]:
    options, output = arguments.options, arguments.output
    own_suffix = _SUFFIXES[arguments.operation.removeprefix("de")]

    def wanted(name: str) -> bool:
        if not options.format:
            return is_image_name(name)
        return name.lower().endswith(own_suffix) and not Path(name).name.startswith("._")

    items = list(paths.find(arguments.inputs, wanted, arguments.recursive))
    if not options.format and options.frame is None and not (output and paths.is_stream(output)):
        items = [page for item in items for page in paths.by_page(item)]
    suffix = f".{options.format.lower()}" if options.format else own_suffix
    items = paths.aim(items, arguments.inputs, output, suffix)
    if paths.descriptor(items[0].target) == 1 and sys.stdout.isatty():
        raise InvalidArgument("will not write binary data to a terminal: redirect it, or use -o")
    return items


def _convert(
    client: Client, arguments: argparse.Namespace, item: Item, progress: Progress | None
) -> Outcome:
    if not (arguments.force or paths.is_stream(item.target)):
        if arguments.recursive and is_done(item):
            return Outcome("skipped", "already done")
        refuse_existing(Path(item.target))
    began, operation, options = time.monotonic(), arguments.operation, arguments.options.given()
    source, read = _read(item, whole="format" in options)
    source = Tokens.from_bytes(source) if operation == "detokenize" else source
    # An image file is written here, so that a server's cores go to the networks.
    format = options.pop("format", None)
    quality = options.pop("quality", None) if format else None
    options |= {} if item.page is None else {"frame": item.page}
    result = client.run(operation, source, progress, **options)

    value, notes = result.value, result.notes
    if operation == "compress" and len(value) > read:
        if arguments.only_smaller:
            line = f"{item.source}: left out, since it would grow: {sizes(read, len(value))}"
            return Outcome(
                "skipped", LARGER, line, facts={"bytes_in": read, "bytes_out": len(value)}
            )
        notes = [*notes, LARGER]
    with open_output(item, arguments.force) as file:
        if format:
            notes = write_image(value, format, file, quality)
        else:
            file.write(value.to_bytes() if operation == "tokenize" else value)
        written = file.seek(0, os.SEEK_END)

    seconds = time.monotonic() - began
    ratio = written / read if format else read / written
    told = f"{sizes(read, written)}, {ratio:.1f}x, {_describe(source if format else value)}"
    facts = {"bytes_in": read, "bytes_out": written, "seconds": round(seconds, 3)}
    facts |= {} if result.psnr is None else {"psnr": round(result.psnr, 2)}
    return Outcome(
        "done", "", f"{item.source} -> {item.target}: {told}, {seconds:.2f} s", notes, facts
    )


def _read(item: Item, whole: bool) -> tuple[Any, int]:
    """What to give the client, and its size: for a page, its share of the file."""
    if not whole and (status := source_status(item)):
        return Path(item.source), status.st_size // item.pages
    data = read_stream(sys.stdin.buffer) if item.source == PIPE else read_file(Path(item.source))
    return data, len(data)


def _describe(coded: bytes | Tokens) -> str:
    if isinstance(coded, Tokens):
        grids = " + ".join(f"{scale.shape[-1]}x{scale.shape[-2]}" for scale in coded.scales)
        return f"{grids} tokens of {coded.bits_per_token} bits"
    return f"{8 * len(coded) / math.prod(read_header(coded).size):.3f} bpp"
