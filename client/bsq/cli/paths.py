"""Which files a command reads, and where each one's output goes."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bsq_runtime.errors import Error, FileError, InvalidArgument
from bsq_runtime.files import refuse_existing

PIPE = "-"


@dataclass
class Item:
    source: str
    target: str
    problem: Error | None = None  # known before any work is done


def walk(folder: str, wanted: Callable[[str], bool]) -> Iterator[str]:
    """Files in a tree, in order. An unreadable folder is yielded too, so that it gets reported."""
    unreadable: list[OSError] = []
    for parent, folders, files in os.walk(folder, onerror=unreadable.append):
        folders.sort()
        yield from (os.path.join(parent, name) for name in sorted(files) if wanted(name))
    yield from (error.filename for error in unreadable)


def is_stream(target: str) -> bool:
    """Standard output, a named pipe or a device such as /dev/null."""
    if target in (PIPE, "/dev/stdout"):
        return True
    return os.path.exists(target) and not (os.path.isfile(target) or os.path.isdir(target))


def is_folder_output(inputs: list[str], output: str) -> bool:
    return (
        len(inputs) > 1
        or os.path.isdir(inputs[0])
        or os.path.isdir(output)
        or output.endswith(("/", os.sep))
    )


def plan(
    inputs: list[str],
    output: str | None,
    suffix: str,
    wanted: Callable[[str], bool],
    recursive: bool,
    force: bool,
) -> list[Item]:
    """The suffix is added to the whole name, so two inputs never share an output by their stems."""
    if (len(inputs) > 1 and PIPE in (*inputs, output)) or (
        output == PIPE and os.path.isdir(inputs[0])
    ):
        raise InvalidArgument("a pipe carries one file: give one input")
    into_folder = output not in (None, PIPE) and is_folder_output(inputs, output or "")
    if into_folder and inputs == [PIPE]:
        raise InvalidArgument("standard input has no name: give -o a file")
    items = []
    for given in inputs:
        if given == PIPE or not os.path.isdir(given):
            found = [(given, os.path.basename(given))]
        else:
            top = os.path.basename(os.path.abspath(given)) if len(inputs) > 1 else ""
            found = [
                (path, os.path.join(top, os.path.relpath(path, given)))
                for path in (walk(given, wanted) if recursive else ())
            ]
            if not found:
                reason = (
                    "it holds no files of the right kind"
                    if recursive
                    else "it is a folder (-r goes through it)"
                )
                items.append(Item(given, "", FileError(reason)))
        for source, name in found:
            if into_folder:
                items.append(Item(source, os.path.join(output or "", name + suffix)))
            else:
                items.append(Item(source, output or (PIPE if source == PIPE else source + suffix)))
    _find_conflicts(items, force)
    return items


def _identity(path: str) -> tuple[int, int] | None:
    """The same through any link or spelling."""
    try:
        status = os.stat(0 if path == PIPE else path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _find_conflicts(items: list[Item], force: bool) -> None:
    inputs, taken = {_identity(item.source) for item in items} - {None}, dict[str, Item]()
    for item in items:
        target = Path(item.target)
        if item.problem or is_stream(item.target):
            continue
        try:
            if _identity(item.target) in inputs:
                raise FileError(f"{target} is an input, and is never overwritten")
            if (first := taken.setdefault(os.path.realpath(target), item)) is not item:
                raise FileError(f"{target} is already the output of {first.source}")
            if not force:
                refuse_existing(target)
        except FileError as error:
            item.problem = error
