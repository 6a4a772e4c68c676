"""Reading an item's input."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from shutil import copyfileobj

from bsq.cli.paths import PIPE, Item, is_file
from bsq_runtime.errors import FileError
from bsq_runtime.files import START_BYTES, read_file, read_stream
from bsq_runtime.formats.video import is_video
from bsq_runtime.media.video.containers import container_of


@contextmanager
def opened(item: Item) -> Iterator[tuple[Path | bytes, int]]:
    """What to give the client, and its size: for a page, its share of the file.

    A clip on standard input waits in a temporary file, since it may be of any length.
    """
    if is_file(item):
        yield Path(item.source), os.path.getsize(item.source) // item.pages
    elif item.source != PIPE:
        yield (data := read_file(Path(item.source))), len(data)
    elif not (is_video(start := sys.stdin.buffer.read(START_BYTES)) or container_of(start)):
        yield (data := start + read_stream(sys.stdin.buffer, rewind=False)), len(data)
    else:
        with ExitStack() as stack:
            try:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "clip")
                with open(path, "wb") as file:
                    file.write(start)
                    copyfileobj(sys.stdin.buffer, file)
            except OSError as error:
                raise FileError(
                    f"cannot keep standard input in a file: {error.strerror}"
                ) from error
            yield path, path.stat().st_size
