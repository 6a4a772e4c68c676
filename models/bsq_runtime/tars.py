"""The one way through a tar archive. Unlike `tarfile` alone, it never ends early in silence."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO, Any

from bsq_runtime.errors import FileError
from bsq_runtime.limits import check_bytes

SUFFIXES = (".tar", ".tar.gz", ".tgz")


def is_tar_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not PurePosixPath(name).name.startswith("._")


class _Header(tarfile.TarInfo):
    """`tarfile` takes a damaged header for the archive's end, or skips it."""

    @classmethod
    def fromtarfile(cls, tar: Any) -> Any:
        try:
            header = super().fromtarfile(tar)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            tar.blanks += 1
            raise
        except tarfile.EmptyHeaderError:  # type: ignore[attr-defined]
            if not tar.blanks:
                raise tarfile.ReadError("it is cut short") from None
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"{error} at byte {tar.offset:,}") from None
        if tar.blanks == 1:  # archives joined by `cat` have at least two between them
            raise tarfile.ReadError(f"a header before byte {tar.offset:,} is blank")
        tar.blanks = 0
        return header


class _Archive(tarfile.TarFile):
    tarinfo, blanks = _Header, 0


def members(file: IO[bytes]) -> Iterator[tuple[PurePosixPath, bytes | FileError]]:
    """Each file's name and content. `file` is seekable, and may be gzipped or several archives joined."""
    try:
        zipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        stream: Any = io.BufferedReader(gzip.GzipFile(fileobj=file), 2**18) if zipped else file
        with _Archive.open(fileobj=stream, mode="r:", ignore_zeros=True) as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # it would remember them all
                path = PurePosixPath(member.name.encode(errors="backslashreplace").decode())
                if member.islnk() or member.issym():
                    yield (
                        path,
                        FileError("it is a link: make the archive with tar -h --hard-dereference"),
                    )
                elif member.isfile() and (content := tar.extractfile(member)):
                    check_bytes(str(path), member.size)
                    yield path, content.read()
            if tar.blanks > 4096:  # far more than any writer pads with
                raise tarfile.ReadError("it ends in zeros, as an interrupted download does")
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise FileError(f"the rest of the archive is unreadable: {error}") from error
