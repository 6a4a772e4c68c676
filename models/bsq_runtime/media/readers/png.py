"""PNG. Its checksums and its text are read here: Pillow skips the first, and fails on large text."""

import io
import re
import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from bsq_runtime.limits import MAX_PART_BYTES, check_bytes
from bsq_runtime.media import losses
from bsq_runtime.media.parts import text_to_info
from bsq_runtime.media.profiles import Cicp
from bsq_runtime.media.readers.base import Reader, damaged

_TEXT = (b"tEXt", b"zTXt", b"iTXt")
_FOR_THE_PICTURE = b"IHDR PLTE IDAT IEND tRNS gAMA cHRM sRGB acTL fcTL fdAT".split()
_FOR_PILLOW = (*_FOR_THE_PICTURE, b"pHYs", b"eXIf")
_RAW_PROFILES = {"exif": "exif", "APP1": "exif", "iptc": "iptc", "8bim": "iptc", "xmp": "xmp"}
_MAX_TEXT_BYTES = MAX_PART_BYTES // 2  # of all chunks together


class Chunk(NamedTuple):
    name: bytes
    start: int  # of its length field
    size: int  # of its body


class Png(Reader):
    def _open(self) -> Any:
        self.chunks, self.room = list(_chunks(self.file)), _MAX_TEXT_BYTES
        if [chunk.name for chunk in self.chunks].count(b"IHDR") != 1 or self.chunks[
            0
        ].name != b"IHDR":
            raise damaged("it does not start with its one header")
        self.kept = [
            chunk
            for chunk in self.chunks
            if chunk.name in _FOR_THE_PICTURE
            or (chunk.name in _FOR_PILLOW and self._is_sound(chunk))
        ]
        return PngImagePlugin.PngImageFile(self._stream())

    def _stream(self) -> BinaryIO:
        spans = [(0, 8), *((chunk.start, chunk.size + 12) for chunk in self.kept)]
        return io.BufferedReader(_Spliced(self.file, spans))

    def load(self) -> Image.Image:
        text, info = dict[str, str](), dict[Any, Any]()
        for chunk in self.chunks:
            if not self._is_sound(chunk):
                if chunk.name in (*_FOR_THE_PICTURE, b"iCCP", b"cICP") and chunk.name != b"IEND":
                    raise damaged(f"the checksum of a {chunk.name.decode()} chunk is wrong")
                self.facts.lost.append(f"a damaged {chunk.name.decode()} chunk skipped")
            elif chunk.name in _TEXT:
                self._read_text(chunk, text, info)
            elif chunk.name == b"iCCP":
                info["icc_profile"] = _profile(self._body(chunk))
            elif chunk.name == b"cICP" and chunk.size == 4:
                primaries, transfer, _, full = self._body(chunk)
                self.facts.cicp, self.facts.narrow = Cicp(primaries, transfer), not full
            elif chunk.name in (b"gmAP", b"gdAT"):
                self.facts.lost.append(losses.GAIN_MAP)
        depth, colours = self._body(self.chunks[0])[8:10]
        self.facts.depth, self.facts.grey = max(8, depth), colours in (0, 4)
        image = super().load()
        if depth == 16 and colours == 2 and "transparency" in image.info:
            del image.info["transparency"]  # it must match in the low bytes, which Pillow drops
            image.putalpha(Image.fromarray(self.deep_samples()[0][..., 3] > 0).convert("L"))
        widen_transparency(image, f"L;{depth}" if colours == 0 else "")
        image.info = text_to_info(text) | info | image.info
        return image

    def deep_samples(self) -> tuple[NDArray[Any], float]:
        from imagecodecs import png_decode

        return png_decode(self._stream().read()), 65535

    def _body(self, chunk: Chunk) -> bytes:
        self.file.seek(chunk.start + 8)
        return self.file.read(chunk.size)

    def _is_sound(self, chunk: Chunk) -> bool:
        self.file.seek(chunk.start + 8)
        checksum = zlib.crc32(chunk.name)
        for done in range(0, chunk.size, 2**20):
            checksum = zlib.crc32(self.file.read(min(2**20, chunk.size - done)), checksum)
        return checksum.to_bytes(4) == self.file.read(4)

    def _read_text(self, chunk: Chunk, text: dict[str, str], info: dict[Any, Any]) -> None:
        try:
            key, value = _text(chunk.name, self._body(chunk), self.room)
        except (ValueError, zlib.error):
            self.room = max(0, self.room // 2)  # so that many such chunks take little time
            self.facts.lost.append("text that is damaged or over 8 MiB dropped")
            return
        self.room -= len(value)
        raw = (
            re.fullmatch(r"\n?.{0,80}\n *\d+\n([\s0-9a-fA-F]*)", value)
            if key[:4] == "Raw "
            else None
        )
        part = _RAW_PROFILES.get(key.removeprefix("Raw profile type "))
        if raw and part and not len(digits := "".join(raw[1].split())) % 2:
            info[part] = bytes.fromhex(digits)
        elif key == "XML:com.adobe.xmp":
            info["xmp"] = value.encode()
        else:
            text[key] = f"{text[key]}\n{value}" if key in text else value


def widen_transparency(image: Image.Image, layout: str) -> None:
    """Some versions of Pillow scale 2-bit and 4-bit grey to 8, and not its transparent value."""
    if layout in ("L;2", "L;4") and image.info.get("transparency", 255) < 2 ** int(layout[2]):
        image.info["transparency"] *= 255 // (2 ** int(layout[2]) - 1)


def _chunks(file: BinaryIO) -> Iterator[Chunk]:
    """As far as they go. If that is short of the picture's end, decoding fails."""
    at, name = 8, b""
    while name != b"IEND" and file.seek(at) and len(head := file.read(8)) == 8:
        size, name = struct.unpack(">I4s", head)
        if not name.isalpha():
            return
        yield Chunk(name, at, size)
        at += size + 12


def _inflate(data: bytes, limit: int) -> bytes:
    inflater = zlib.decompressobj()
    result = inflater.decompress(data, limit + 1)
    if not inflater.eof and len(result) <= limit:
        raise zlib.error("cut short")
    return result


def _profile(body: bytes) -> bytes:
    try:
        profile = _inflate(body.partition(b"\0")[2][1:], MAX_PART_BYTES)
    except zlib.error:
        return b""  # viewers ignore it
    check_bytes("the image's icc_profile", len(profile), MAX_PART_BYTES)
    return profile


def _text(name: bytes, body: bytes, limit: int) -> tuple[str, str]:
    key, _, value = body.partition(b"\0")
    packed = name == b"zTXt" or (name == b"iTXt" and value[:1] != b"\0")
    if name == b"iTXt":
        _language, _translated_key, value = value[2:].split(b"\0", 2)
    elif packed:
        value = value[1:]
    if len(value := _inflate(value, limit) if packed else value) > limit:
        raise ValueError("too long")
    return key.decode("latin-1"), value.decode("utf-8" if name == b"iTXt" else "latin-1", "replace")


class _Spliced(io.RawIOBase):
    """Spans (start, size) of a file, as one file."""

    def __init__(self, file: BinaryIO, spans: list[tuple[int, int]]) -> None:
        self.file, self.spans, self.at = file, spans, 0
        self.ends = list(accumulate(size for _, size in spans))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.at = offset + (0, self.at, self.ends[-1])[whence]
        return self.at

    def readinto(self, buffer: Any) -> int:
        if (index := bisect_right(self.ends, self.at)) == len(self.ends):
            return 0
        left = self.ends[index] - self.at
        self.file.seek(sum(self.spans[index]) - left)
        data = self.file.read(min(left, len(buffer)))
        buffer[: len(data)] = data
        self.at += len(data)
        return len(data)
