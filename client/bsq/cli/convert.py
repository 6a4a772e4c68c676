"""compress, decompress, tokenize and detokenize: files in, files out."""

import argparse
import os
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from bsq.cli.main import job_options
from bsq.cli.paths import PIPE, Item, is_folder_output, plan
from bsq.cli.progress import Bar
from bsq.client import Client
from bsq_runtime.container import read_header
from bsq_runtime.errors import Error, FileError, InvalidArgument, Unauthenticated, Unavailable
from bsq_runtime.files import read_file, read_stream, write_atomically
from bsq_runtime.jobs import Job, Operation
from bsq_runtime.pipeline import Progress
from bsq_runtime.reading import is_image_name
from bsq_runtime.tokens import Tokens
from bsq_runtime.writing import format_named

_SUFFIXES = {"compress": ".bsq", "tokenize": ".npz"}


class Converted(NamedTuple):
    data: bytes
    read: int
    summary: str


def run(client: Client, arguments: argparse.Namespace) -> int:
    operation, options = arguments.operation, job_options(arguments)
    Job("compress", b"", **options)  # a bad option is one error, not one for each file
    if operation in _SUFFIXES:
        suffix, wanted = _SUFFIXES[operation], is_image_name
    else:
        options["format"] = _format(arguments)
        suffix, wanted = (
            "." + options["format"].lower(),
            lambda name: name.lower().endswith(_SUFFIXES[operation[2:]]),
        )
    items = plan(
        arguments.inputs, arguments.output, suffix, wanted, arguments.recursive, arguments.force
    )
    if items[0].target == PIPE and sys.stdout.isatty():
        raise InvalidArgument(
            "will not write binary data to a terminal: redirect it, or give -o a file"
        )

    single, failed, read, written = len(items) == 1, 0, 0, 0
    with closing(Bar("tile" if single else "file", arguments.quiet)) as bar:

        def convert(item: Item) -> Converted | Error:
            try:
                return _convert(
                    client, operation, item, options, bar.show if single and bar.visible else None
                )
            except Error as error:
                if not single and isinstance(error, Unavailable | Unauthenticated):
                    raise
                return error

        outcomes = map(convert, items) if single else client.map(convert, items)
        for done, (item, outcome) in enumerate(zip(items, outcomes, strict=True), 1):
            try:
                if isinstance(outcome, Error):
                    raise outcome
                _write(item, outcome.data, arguments.force)
                read, written = read + outcome.read, written + len(outcome.data)
                if not arguments.quiet:
                    bar.say(f"{item.source} -> {item.target}: {outcome.summary}")
            except Error as error:
                failed += 1
                bar.say(
                    f"bsq: {error}"
                    if f" {item.source}:" in str(error)
                    else f"bsq: {item.source}: {error}"
                )
            bar.show(done, len(items))
        if not (single or arguments.quiet):
            totals = (
                f"{readable(read)} -> {readable(written)}, {time.monotonic() - bar.began:.1f} s"
            )
            bar.say(f"{len(items) - failed} of {len(items)} files: {totals}")
    return int(failed > 0)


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
    client: Client, operation: Operation, item: Item, options: dict, progress: Progress | None
) -> Converted:
    if item.problem:
        raise item.problem
    began = time.monotonic()
    data = read_stream(sys.stdin.buffer) if item.source == PIPE else read_file(item.source)
    source = Tokens.from_bytes(data) if operation == "detokenize" else data
    result = client.run(operation, source, progress=progress, **options)
    made = result.value.to_bytes() if operation == "tokenize" else result.value
    coded, plain = (made, data) if operation in _SUFFIXES else (data, made)
    facts = [f"{readable(len(data))} -> {readable(len(made))}", f"{len(plain) / len(coded):.1f}x"]
    if operation.endswith("compress"):
        width, height = read_header(coded).size
        facts.append(f"{8 * len(coded) / (width * height):.3f} bpp")
    else:
        tokens = source if isinstance(source, Tokens) else result.value
        facts.append(f"{tokens.shape[1]}x{tokens.shape[0]} tokens of {tokens.bits_per_token} bits")
    return Converted(
        made, len(data), ", ".join([*facts, f"{time.monotonic() - began:.2f} s", *result.notes])
    )


def _write(item: Item, data: bytes, force: bool) -> None:
    """A private input gives a private output."""
    if item.target != PIPE:
        mode = (
            os.stat(item.source).st_mode & 0o666 | 0o600 if os.path.isfile(item.source) else 0o666
        )
        with write_atomically(item.target, force, mode) as file:
            file.write(data)
        return
    try:
        with open(sys.stdout.fileno(), "wb", closefd=False) as pipe:
            pipe.write(data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(f"cannot write to standard output: {error.strerror}") from error


def readable(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"
