"""The containers that are opened, told by their first bytes. No other demuxer ever sees a file."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, BinaryIO

from bsq_runtime.errors import BadImage, FileError, needed
from bsq_runtime.files import read_start
from bsq_runtime.limits import MAX_FRAME_PIXELS

_SIGNATURES = {  # by FFmpeg's names. The brands left out are those of still pictures
    "mov": rb"....(ftyp(?!avi[fs]|he[iv][cxms]|m[is]f1|crx )|moov|mdat|wide|free|skip)",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "avi": rb"RIFF....AVI ",
    "mpegts": rb"(\x47.{187}){2}\x47|(....\x47.{187}){2}",
    "mpeg": rb"\0\0\x01\xba",
    "flv": rb"FLV\x01",
    "ogg": rb"OggS",
    "asf": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    "mxf": rb"\x06\x0e\x2b\x34\x02\x05\x01\x01",
    "yuv4mpegpipe": rb"YUV4MPEG2 ",
    "ivf": rb"DKIF",
    "nut": rb"nut/multimedia",
}
NAMED = "MP4, MOV, Matroska, WebM, AVI, MPEG-TS, MPEG-PS, FLV, Ogg, ASF, MXF, Y4M, IVF or NUT"
EXTENSIONS = ("mp4", "mov", "mkv", "webm", "gif")  # of the files that are written
_CLIP_NAME = re.compile(
    r"\.(mp4|m4v|mov|qt|3g[p2]|mkv|webm|avi|m?2?ts|mpe?g|vob|flv|ogv|wmv|asf|mxf|y4m|ivf|nut)",
    re.IGNORECASE,
)


def pyav() -> Any:
    return needed("av", "reading or writing a clip", "[video]")


def container_of(start: bytes) -> str | None:
    if start.startswith(b"GIF8"):  # its G is also the mark of an MPEG-TS packet
        return None
    return next(
        (name for name, sign in _SIGNATURES.items() if re.match(sign, start, re.DOTALL)), None
    )


def is_clip_name(name: str) -> bool:
    path = PurePath(name)
    return bool(_CLIP_NAME.fullmatch(path.suffix)) and not path.name.startswith("._")


def is_clip_file(path: str) -> bool:
    """Whether a walk through a folder takes it. The name is not enough: a .ts may be TypeScript."""
    try:
        return is_clip_name(path) and os.path.isfile(path) and bool(container_of(read_start(path)))
    except FileError:
        return True  # it is reported when its turn comes


def extension_of(name: str) -> str | None:
    extension = name.lower().rpartition(".")[2] if "." in name else None
    return extension if extension in EXTENSIONS else None


@contextmanager
def demuxed(file: BinaryIO, container: str) -> Iterator[Any]:
    """FFmpeg reads through `file`, and is allowed no protocol by which to open anything else."""
    av, allowed = pyav(), {"format_whitelist": container, "protocol_whitelist": "none"}
    limits = {"max_pixels": str(2 * MAX_FRAME_PIXELS)}  # for the decoders that find the streams
    file.seek(0)
    try:
        with av.open(_Nameless(file), "r", container, limits, allowed) as opened:
            yield opened
    except av.FFmpegError as error:
        raise BadImage(f"the clip is damaged or unsupported: {error.strerror}") from error


class _Nameless:
    """A damaged file can make a demuxer seek to anywhere, which is for it to notice."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.tell, self._seek = file.read, file.tell, file.seek

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._seek(offset, whence)
        except (OSError, ValueError, OverflowError):
            return -1
