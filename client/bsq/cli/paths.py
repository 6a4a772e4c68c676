"""Which files a command reads, and where each one's output goes."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bsq_runtime.errors import Error, FileError, InvalidArgument
from bsq_runtime.media.reading import is_image_name, page_count
from bsq_runtime.media.video.containers import EXTENSIONS, is_clip_file
from bsq_runtime.walking import walk

PIPE = "-"


@dataclass
class Item:
    source: str
    name: str = ""  # its place in an output folder
    target: str = ""
    page: int | None = None
    pages: int = 1
    problem: Error | None = None  # known before any work is done
    skipped: str = ""  # why it is passed over
    depth: int = 0  # how many of the folders above it were gone through
    format: str = ""  # of its output, as a file's extension
    is_clip: bool = False

    @property
    def goes_to_frames(self) -> bool:
        return self.is_clip and self.format not in (*EXTENSIONS, "bsq", "npz")


def find(inputs: list[str], wanted: Callable[[str], bool], recursive: bool) -> Iterator[Item]:
    for given in inputs:
        if given == PIPE or not os.path.isdir(given):
            yield Item(given, os.path.basename(given))
        elif not recursive:
            yield Item(given, problem=FileError("it is a folder (-r goes through it)"))
        else:
            top = os.path.basename(os.path.abspath(given)) if len(inputs) > 1 else ""
            yield from _inside(given, top, wanted)


def _inside(folder: str, top: str, wanted: Callable[[str], bool]) -> Iterator[Item]:
    any_wanted = False
    for found in walk(folder):
        item = Item(found.path, os.path.join(top, found.name), depth=1 + found.name.count("/"))
        if not (wanted(found.path) or os.path.isdir(found.path)) and os.path.lexists(found.path):
            item.skipped = f"of another kind ({Path(found.name).suffix.lower() or 'no suffix'})"
        else:
            item.problem, item.skipped, any_wanted = found.problem, found.skipped, True
        yield item
    if not any_wanted:
        yield Item(folder, problem=FileError("it holds no files of the right kind"))


def is_picture_or_clip(path: str) -> bool:
    return is_image_name(path) or is_clip_file(path)


def is_file(item: Item) -> bool:
    """One that is to be read, and can be read twice."""
    return not (item.problem or item.skipped or item.source == PIPE) and os.path.isfile(item.source)


def by_page(item: Item) -> list[Item]:
    count = 1
    if is_file(item):
        with suppress(Error):  # it is reported when its turn comes
            count = page_count(Path(item.source))
    return [replace(item, page=page, pages=count) for page in range(count)] if count > 1 else [item]


def page_suffix(page: int | None) -> str:
    return "" if page is None else f".page{page}"


def descriptor(target: str) -> int | None:
    """Opening one of these by name would empty the file that it leads to."""
    named = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,6})", target)
    return int(named[1]) if named else {PIPE: 1, "/dev/stdout": 1, "/dev/stderr": 2}.get(target)


def is_stream(target: str) -> bool:
    """Standard output, a named pipe or a device such as /dev/null."""
    special = os.path.exists(target) and not (os.path.isfile(target) or os.path.isdir(target))
    return special or descriptor(target) is not None


def is_folder_output(inputs: list[str], output: str) -> bool:
    return (
        len(inputs) > 1
        or os.path.isdir(inputs[0])
        or os.path.isdir(output)
        or output.endswith(("/", os.sep))
    )


def aim(items: list[Item], inputs: list[str], output: str | None) -> list[Item]:
    """The suffix is added to the whole name, so two inputs never share an output by their stems."""
    into_folder = output not in (None, PIPE) and is_folder_output(inputs, output or "")
    for item in (item for item in items if not (item.problem or item.skipped)):
        ending = page_suffix(item.page) + (".frames" if item.goes_to_frames else f".{item.format}")
        if output and item.goes_to_frames and len(inputs) == 1 and not item.depth:
            item.target = output
        elif into_folder:
            item.target = os.path.join(output or "", item.name + ending)
        elif output:
            stem, extension = os.path.splitext(output)
            item.target = stem + page_suffix(item.page) + extension
        else:
            item.target = PIPE if item.source == PIPE else item.source + ending
    targets = {os.path.abspath(item.target) for item in items if item.target}
    items = [
        item for item in items if not (item.skipped and os.path.abspath(item.source) in targets)
    ]
    _find_conflicts([item for item in items if item.target and not is_stream(item.target)])
    return items


def check_pipes(inputs: list[str], output: str | None) -> None:
    if (len(inputs) > 1 and PIPE in (*inputs, output)) or (
        output == PIPE and os.path.isdir(inputs[0])
    ):
        raise InvalidArgument("a pipe carries one file: give one input")
    if inputs == [PIPE] and output not in (None, PIPE) and is_folder_output(inputs, output or ""):
        raise InvalidArgument("standard input has no name: give -o a file")


def _identity(path: str) -> tuple[int, int] | None:
    """The same through any link or spelling."""
    try:
        status = os.stat(0 if path == PIPE else path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _find_conflicts(items: list[Item]) -> None:
    inputs, taken = {_identity(item.source) for item in items} - {None}, dict[str, Item]()
    for item in items:
        if _identity(item.target) in inputs:
            item.problem = FileError(f"{item.target} is an input, and is never overwritten")
        elif (first := taken.setdefault(os.path.realpath(item.target), item)) is not item:
            item.problem = FileError(f"{item.target} is already the output of {first.source}")
