"""Reading and writing paths, so that a failure leaves no partial file and overwrites nothing."""

import errno
import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from bsq_runtime.errors import FileError
from bsq_runtime.limits import MAX_FILE_BYTES, check_bytes

PathLike = str | os.PathLike[str]
START_BYTES = 512


def open_file(source: PathLike | bytes, limit: int = MAX_FILE_BYTES) -> BinaryIO:
    """Seekable, and within the size limit. A pipe is read whole, and a file as it is needed."""
    if isinstance(source, bytes):
        check_bytes("the file", len(source), limit)
        return io.BytesIO(source)
    with _reading(source):
        if os.path.isfile(source):
            check_bytes("the file", os.path.getsize(source), limit)
            return open(source, "rb")
        with open(source, "rb") as stream:
            return io.BytesIO(read_stream(stream))


def open_clip_file(source: PathLike | bytes) -> BinaryIO:
    """A clip is never in memory whole, so it may be of any size."""
    return open_file(source, 2**63)


def read_start(source: PathLike | bytes) -> bytes:
    """Enough to tell any file's kind. Not for a pipe, which can be read only once."""
    if isinstance(source, bytes):
        return source[:START_BYTES]
    with open_clip_file(source) as file, _reading(source):
        return file.read(START_BYTES)


@contextmanager
def scratch_file() -> Iterator[BinaryIO]:
    """For what would grow with a clip's length. It has no name, so nothing can leave it behind."""
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise FileError(
            f"cannot write the output, or to {tempfile.gettempdir()} (TMPDIR moves that): {error.strerror}"
        ) from error


def read_file(path: PathLike) -> bytes:
    with open_file(path) as file, _reading(path):
        return file.read()


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


def read_stream(stream: Any, rewind: bool = True) -> bytes:
    """The rest of any binary file object. One that has just been written is read from its start."""
    chunks, count = [], 0
    with _reading("the open file"):
        if rewind and getattr(stream, "seekable", bool)():
            here = stream.tell()
            stream.seek(here if stream.read(1) else 0)
        while chunk := stream.read(2**20):
            if isinstance(chunk, str):
                raise ValueError("it was opened as text, not with 'rb'")
            chunks.append(chunk)
            check_bytes("the input", count := count + len(chunk), MAX_FILE_BYTES)
    return b"".join(chunks)


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise FileError(f"{path} already exists (-f overwrites it)")


def mode_like(like: os.stat_result | None) -> int:
    """For a file that is no more open to others than that one."""
    return like.st_mode & 0o666 | 0o600 if like else 0o666


def refuse_same(source: object, output: PathLike | None) -> None:
    if isinstance(source, Path) and output and os.path.exists(output) and source.samefile(output):
        raise FileError(f"{output} is the input, and is never overwritten")


@contextmanager
def write_atomically(
    path: PathLike, force: bool = False, like: os.stat_result | None = None
) -> Iterator[BinaryIO]:
    """A file that takes its name only when whole and on disk.

    It has the modification time of the file that it is `like`, and is no more open to others.
    """
    path, mode = Path(path), mode_like(like)
    partial = path.parent / f".{os.urandom(8).hex()}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(
                partial, "x+b", opener=lambda name, flags: os.open(name, flags, mode)
            ) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if like:
                os.utime(partial, ns=(like.st_atime_ns, like.st_mtime_ns))
            if not force:
                refuse_existing(path)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error
