"""The one way through a tree of folders."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bsq_runtime.errors import FileError
from bsq_runtime.files import PathLike


class Found(NamedTuple):
    name: str  # within the tree, with "/" on every system
    path: str
    problem: FileError | None = None  # a folder that cannot be listed, or a link that leads nowhere
    skipped: str = ""  # why it is passed over

    @property
    def hidden(self) -> bool:
        return "/." in f"/{self.name}"


def walk(root: PathLike) -> Iterator[Found]:
    """Every file, in order. Linked folders are followed last, and no folder is entered twice."""
    seen: set[tuple[int, int]] = set()
    linked = deque([("", os.fspath(root))])
    while linked:
        folders = [linked.popleft()]
        while folders:
            prefix, folder = folders.pop()
            try:
                status = os.stat(folder)
                if (identity := (status.st_dev, status.st_ino)) in seen:
                    yield Found(prefix[:-1], folder, skipped="a link to a folder already taken")
                    continue
                seen.add(identity)
                with os.scandir(folder) as listing:
                    entries = sorted(listing, key=lambda entry: entry.name)
            except OSError as error:
                yield Found(
                    prefix[:-1], folder, FileError(f"cannot read {folder}: {error.strerror}")
                )
                continue
            inside = list[tuple[str, str]]()
            for entry in entries:
                if os.path.isdir(entry):
                    place = (f"{prefix}{entry.name}/", entry.path)
                    (linked if entry.is_symlink() else inside).append(place)
                else:
                    yield _file(prefix + entry.name, entry.path)
            folders += reversed(inside)


def _file(name: str, path: str) -> Found:
    if os.path.isfile(path):
        return Found(name, path)
    if os.path.exists(path):
        return Found(name, path, skipped="not a regular file")
    return Found(name, path, FileError(f"cannot read {path}: it leads nowhere"))


def files_in(source: Path) -> Iterator[Found]:
    """A tree's files, or the one file that `source` is."""
    if not source.exists():
        raise FileError(f"{source}: no such file or folder")
    return walk(source) if source.is_dir() else iter([Found(source.name, str(source))])
