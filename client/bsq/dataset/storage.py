"""Paths and URIs, through pyarrow's file systems."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import filelock
import pyarrow as pa
from pyarrow import fs

from bsq_runtime.errors import FileError
from bsq_runtime.files import PathLike, write_atomically
from bsq_runtime.limits import check_bytes
from bsq_runtime.walking import walk


class Entry(NamedTuple):
    size: int
    modified: int


Listing = dict[str, Entry]  # by name within a folder, with "/" on every system


def _entry(info: fs.FileInfo) -> Entry:
    return Entry(info.size or 0, info.mtime_ns or 0)


@dataclass(frozen=True)
class Place:
    system: fs.FileSystem
    path: str

    @classmethod
    def of(cls, address: PathLike) -> "Place":
        address = os.fspath(address)
        if "://" not in address:
            return cls(fs.LocalFileSystem(), Path(address).resolve().as_posix())
        with failing_as(f"cannot open {re.sub('//[^/]*@', '//', address)}"):
            system, path = fs.FileSystem.from_uri(address)
        return cls(system, path.rstrip("/"))

    @property
    def is_local(self) -> bool:
        return isinstance(self.system, fs.LocalFileSystem)

    def __truediv__(self, name: str) -> "Place":
        return Place(self.system, f"{self.path}/{name}")

    def kind(self) -> fs.FileType:
        with failing_as(f"cannot read {self.path}"):
            return self.system.get_file_info(self.path).type

    def exists(self) -> bool:
        return self.kind() != fs.FileType.NotFound

    def names(self) -> list[str]:
        """Of the files in this folder, in order. Empty if it does not exist."""
        return [name for name, _ in self._listed(recursive=False)]

    def tree(self) -> tuple[Listing, dict[str, str]]:
        """The files at any depth that are not hidden; and why others cannot be listed."""
        if not self.is_local:
            listed = self._listed(recursive=True)
            return {name: entry for name, entry in listed if "/." not in f"/{name}"}, {}
        files, problems = {}, {}
        for found in (found for found in walk(self.path) if not (found.hidden or found.skipped)):
            name = found.name.encode(errors="backslashreplace").decode()
            try:
                status = os.stat(found.path)
            except OSError as error:
                problems[name] = f"cannot read it: {error.strerror}"
                continue
            if found.problem or name != found.name:
                problems[name] = "cannot read it" if found.problem else "its name is not UTF-8"
            else:
                files[name] = Entry(status.st_size, status.st_mtime_ns)
        return dict(sorted(files.items())), problems

    def _listed(self, recursive: bool) -> list[tuple[str, Entry]]:
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        with failing_as(f"cannot list {self.path}"):
            found = self.system.get_file_info(selector)
        files = (info for info in found if info.type != fs.FileType.Directory)
        return sorted((info.path[len(self.path) + 1 :], _entry(info)) for info in files)

    def entry(self) -> Entry:
        with failing_as(f"cannot read {self.path}"):
            return _entry(self.system.get_file_info(self.path))

    def read(self) -> bytes:
        with self.open() as file, failing_as(f"cannot read {self.path}"):
            check_bytes("the file", file.size())
            return file.read()

    def delete(self) -> None:
        with failing_as(f"cannot delete {self.path}"), suppress(FileNotFoundError):
            self.system.delete_file(self.path)

    def rename(self, other: "Place") -> None:
        with failing_as(f"cannot rename {self.path}"):
            self.system.move(self.path, other.path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """This folder, for one job. An object store has no lock to offer."""
        with ExitStack() as held:
            if self.is_local:
                with failing_as(f"cannot write {self.path}"):
                    os.makedirs(self.path, exist_ok=True)
                    try:
                        held.enter_context(filelock.FileLock(f"{self.path}/.lock", timeout=0))
                    except filelock.Timeout:
                        raise FileError(f"another job is writing to {self.path}") from None
            yield

    def open(self) -> pa.NativeFile:
        with failing_as(f"cannot read {self.path}"):
            return self.system.open_input_file(self.path)

    def write(self, data: bytes | pa.Buffer) -> None:
        """Most stores show a file only once it is whole. On the others a kill leaves part of it."""
        if self.is_local:
            with write_atomically(self.path, force=True) as file:
                file.write(data)
            return
        folder, _, name = self.path.rpartition("/")
        staged = f"{folder}/.{name}.partial" if self.system.type_name == "hdfs" else self.path
        with failing_as(f"cannot write {self.path}"):
            with self.system.open_output_stream(staged, compression=None) as stream:
                stream.write(data)
            if staged != self.path:
                self.system.move(staged, self.path)


@contextmanager
def failing_as(problem: str) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise FileError(f"{problem}: {error}") from error
