"""Paths and URIs, through pyarrow's file systems."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import fs

from bsq_runtime.errors import FileError
from bsq_runtime.files import PathLike, write_atomically


@dataclass(frozen=True)
class Place:
    system: fs.FileSystem
    path: str

    @classmethod
    def of(cls, address: PathLike) -> "Place":
        address = os.fspath(address)
        if "://" not in address:
            return cls(fs.LocalFileSystem(), os.path.realpath(address))
        with failing_as(f"cannot open {re.sub('//[^/]*@', '//', address)}"):
            system, path = fs.FileSystem.from_uri(address)
        return cls(system, path.rstrip("/"))

    def __truediv__(self, name: str) -> "Place":
        return Place(self.system, f"{self.path}/{name}")

    def kind(self) -> fs.FileType:
        with failing_as(f"cannot read {self.path}"):
            return self.system.get_file_info(self.path).type

    def exists(self) -> bool:
        return self.kind() != fs.FileType.NotFound

    def files(self, recursive: bool = False) -> dict[str, int]:
        """Sizes by name, relative to this folder and in order. Empty if it does not exist."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        with failing_as(f"cannot list {self.path}"):
            found = self.system.get_file_info(selector)
        files = (info for info in found if info.type != fs.FileType.Directory)
        return dict(sorted((info.path[len(self.path) + 1 :], info.size or 0) for info in files))

    def open(self) -> pa.NativeFile:
        with failing_as(f"cannot read {self.path}"):
            return self.system.open_input_file(self.path)

    def write(self, data: bytes | pa.Buffer) -> None:
        """All or nothing. An object store shows a file only once it is whole."""
        if isinstance(self.system, fs.LocalFileSystem):
            with write_atomically(self.path, force=True) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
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
