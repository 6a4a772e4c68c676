"""Writing an item's output, and telling whether an earlier run wrote it."""

import io
import math
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bsq.cli.paths import PIPE, Item, descriptor, is_stream
from bsq_runtime.errors import Error, FileError
from bsq_runtime.files import open_clip_file, read_file, read_start, scratch_file, write_atomically
from bsq_runtime.formats import container
from bsq_runtime.formats.video import VideoFile, is_video


def source_status(item: Item) -> os.stat_result | None:
    return os.stat(item.source) if item.source != PIPE and os.path.isfile(item.source) else None


def open_output(item: Item, force: bool) -> AbstractContextManager[BinaryIO]:
    if is_stream(item.target):
        return _piped(item.target, item.is_clip)
    mirror_folders(item)
    return write_atomically(item.target, force, source_status(item))


def mirror_folders(item: Item) -> None:
    """Each folder that has to be made gets the permissions of the one that it stands for."""
    pairs = zip(
        Path(item.source).parents[: item.depth],
        Path(item.target).parents[: item.depth],
        strict=False,
    )
    for source, target in reversed(list(pairs)):
        with suppress(OSError):  # it is there; or it cannot be made, which writing will report
            mode = stat.S_IMODE(source.stat().st_mode) | stat.S_IRWXU
            target.mkdir(mode, parents=True)
            target.chmod(mode)


@contextmanager
def _piped(target: str, long: bool) -> Iterator[BinaryIO]:
    """A pipe or a device gets nothing until all is ready, and is never renamed over."""
    with scratch_file() if long else io.BytesIO() as buffer:
        yield buffer
        try:
            number, _ = descriptor(target), buffer.seek(0)
            with open(target if number is None else os.dup(number), "wb") as stream:
                shutil.copyfileobj(buffer, stream)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise FileError(f"cannot write {target}: {error.strerror}") from error


def is_done(item: Item) -> bool:
    """An output has its input's modification time, so any other file of that name is not it."""
    try:
        ours, theirs = os.stat(item.target), os.stat(item.source)
        # A file system may keep times only to some round step, as coarse as two seconds.
        step = math.gcd(ours.st_mtime_ns, 2 * 10**9)
        if not ours.st_size or abs(ours.st_mtime_ns - theirs.st_mtime_ns) >= step:
            return False
        if is_video(read_start(item.target)):
            with open_clip_file(item.target) as file:
                VideoFile(file).check()
        elif item.target.endswith(".bsq"):
            container.read(read_file(item.target))
    except (OSError, Error):
        return False
    return True
