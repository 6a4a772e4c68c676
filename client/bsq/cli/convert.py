"""compress, decompress, tokenize and detokenize: files in, files out."""

import argparse
import io
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from bsq.cli.main import job_options
from bsq.cli.paths import PIPE, Item, is_folder_output, is_stream, plan
from bsq.cli.progress import Bar
from bsq.client import Client
from bsq_runtime.container import read_header
from bsq_runtime.errors import Error, FileError, InvalidArgument, Unauthenticated, Unavailable
from bsq_runtime.files import read_file, read_stream, write_atomically
from bsq_runtime.jobs import Job
from bsq_runtime.pipeline import Progress
from bsq_runtime.reading import is_image_name
from bsq_runtime.tokens import Tokens
from bsq_runtime.writing import format_named, write_image

_SUFFIXES = {"compress": ".bsq", "tokenize": ".npz"}


class Converted(NamedTuple):
    read: int
    written: int
    summary: str


def run(client: Client, arguments: argparse.Namespace) -> int:
    Job("compress", b"", **job_options(arguments))  # a bad option is one error, not one a file
    format = None if arguments.operation in _SUFFIXES else _format(arguments)
    items = _plan(arguments, format)
    single, done = len(items) == 1, list[Converted]()
    bar = Bar("tile" if single else "file", arguments.quiet)

    def convert(item: Item) -> Converted | Error:
        try:
            progress = bar.show if single and bar.visible else None
            return _convert(client, arguments, item, format, progress)
        except (Unavailable, Unauthenticated):
            raise  # every other file would fail too
        except Error as error:
            return error

    outcomes = (convert(item) for item in items) if single else client.map(convert, items)
    with closing(bar), closing(outcomes):
        for count, (item, outcome) in enumerate(zip(items, outcomes, strict=True), 1):
            if isinstance(outcome, Error):
                named = str(outcome).startswith(f"cannot read {Path(item.source)}:")
                bar.say(f"bsq: {outcome}" if named else f"bsq: {item.source}: {outcome}")
            else:
                done.append(outcome)
                if not arguments.quiet:
                    bar.say(f"{item.source} -> {item.target}: {outcome.summary}")
            bar.show(count, len(items))
        if not (single or arguments.quiet):
            sizes = _sizes(sum(each.read for each in done), sum(each.written for each in done))
            bar.say(
                f"{len(done)} of {len(items)} files: {sizes}, {time.monotonic() - bar.began:.1f} s"
            )
    return int(len(done) < len(items))


def _plan(arguments: argparse.Namespace, format: str | None) -> list[Item]:
    own_suffix = _SUFFIXES[arguments.operation.removeprefix("de")]

    def wanted(name: str) -> bool:
        return name.lower().endswith(own_suffix) if format else is_image_name(name)

    suffix = f".{format.lower()}" if format else own_suffix
    items = plan(
        arguments.inputs, arguments.output, suffix, wanted, arguments.recursive, arguments.force
    )
    if items[0].target == PIPE and sys.stdout.isatty():
        raise InvalidArgument("will not write binary data to a terminal: redirect it, or use -o")
    return items


def _format(arguments: argparse.Namespace) -> str:
    """From --format, or else from the name of a single output."""
    output, named = arguments.output, None
    if output and not is_folder_output(arguments.inputs, output) and Path(output).suffix:
        named = format_named(Path(output).suffix)
    chosen = format_named(arguments.format or named or "png")
    if named not in (None, chosen):
        raise InvalidArgument(f"--format {arguments.format} does not match the name {output}")
    return chosen


def _convert(
    client: Client,
    arguments: argparse.Namespace,
    item: Item,
    format: str | None,
    progress: Progress | None,
) -> Converted:
    if item.problem:
        raise item.problem
    began, operation, path = time.monotonic(), arguments.operation, Path(item.source)
    on_disk = item.source != PIPE and os.path.isfile(path)
    source: Any = path
    if format or not on_disk:
        source = read_stream(sys.stdin.buffer) if item.source == PIPE else read_file(path)
    read = path.stat().st_size if on_disk else len(source)
    if operation == "detokenize":
        source = Tokens.from_bytes(source)
    result = client.run(operation, source, progress=progress, **job_options(arguments))

    mode = path.stat().st_mode & 0o666 | 0o600 if on_disk else 0o666  # private in, private out
    output = (
        _piped(item.target)
        if is_stream(item.target)
        else write_atomically(item.target, arguments.force, mode)
    )
    with output as file:
        if format:
            write_image(result.value, format, file)
        else:
            file.write(result.value.to_bytes() if operation == "tokenize" else result.value)
        written = file.seek(0, os.SEEK_END)

    coded = source if format else result.value
    facts = [
        _sizes(read, written),
        f"{written / read if format else read / written:.1f}x",
        _describe(coded),
    ]
    return Converted(
        read, written, ", ".join([*facts, f"{time.monotonic() - began:.2f} s", *result.notes])
    )


@contextmanager
def _piped(target: str) -> Iterator[BinaryIO]:
    """A pipe or a device gets nothing until all is ready, and is never renamed over."""
    yield (buffer := io.BytesIO())
    try:
        with open(os.dup(1) if target == PIPE else target, "wb") as stream:
            stream.write(buffer.getbuffer())
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(f"cannot write {target}: {error.strerror}") from error


def _describe(coded: bytes | Tokens) -> str:
    if isinstance(coded, Tokens):
        return f"{coded.shape[1]}x{coded.shape[0]} tokens of {coded.bits_per_token} bits"
    return f"{8 * len(coded) / math.prod(read_header(coded).size):.3f} bpp"


def _sizes(*counts: int) -> str:
    def readable(count: int) -> str:
        for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
            if count >= size:
                return f"{count / size:.1f} {unit}"
        return f"{count} B"

    return " -> ".join(map(readable, counts))
