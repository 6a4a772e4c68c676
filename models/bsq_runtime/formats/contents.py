"""What a .bsq file holds, whichever version it is written in, and what the versions share."""

import zlib
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from bsq_runtime.errors import DamagedFile
from bsq_runtime.limits import MAX_PART_BYTES

MAGIC = b"\xb5SQ"
TILE = 1024  # pixels along the side of an independently coded tile
ON_SRGB_CURVE = "on_srgb_curve"  # an empty part: see stills/curves.py
GREY, FLAT = "grey", "flat"  # parts: see stills/touches.py


class Layout(IntEnum):
    PICTURE = 0
    SCALES = 1
    FRAMES = 2  # their tokens
    VIDEO = 3  # see video.py


class ChunkType(IntEnum):
    LEARNED = 1  # a tile's tokens: their CRC-32, then the range coder's words
    LOSSLESS = 2  # a tile's pixels
    ALPHA = 3  # of a learned tile that is not opaque
    SCALE = 4  # a tile of one scale, coded as LEARNED is
    FRAME = 5  # a tile of one frame, likewise


class Header(NamedTuple):
    version: int
    pack: str
    setting: int
    size: tuple[int, int]
    mode: str
    layout: Layout = Layout.PICTURE

    @property
    def tile_count(self) -> int:
        return -(-self.size[0] // TILE) * -(-self.size[1] // TILE)


Chunks = dict[tuple[ChunkType, int], bytes]  # by type and index


@dataclass
class Contents:
    header: Header
    chunks: Chunks
    parts: dict[str, bytes] = field(default_factory=dict)  # as `deflate` leaves them

    def of_type(self, type: ChunkType) -> list[bytes]:
        return [data for (each, _), data in sorted(self.chunks.items()) if each == type]

    def token_bytes(self) -> int:
        """What the range coder wrote."""
        coded = (ChunkType.LEARNED, ChunkType.SCALE, ChunkType.FRAME)
        return sum(len(data) - 4 for type in coded for data in self.of_type(type))


def damaged(how: str) -> DamagedFile:
    return DamagedFile(f"the .bsq file is damaged: {how}")


def deflate(data: bytes) -> bytes:
    return zlib.compress(data, wbits=-15)


def inflate(data: bytes, limit: int = MAX_PART_BYTES) -> bytes:
    inflater = zlib.decompressobj(-15)
    try:
        result = inflater.decompress(data, limit + 1)
    except zlib.error as error:
        raise damaged("a side part does not inflate") from error
    if not inflater.eof or len(result) > limit:
        raise damaged("a side part has the wrong length")
    return result


def leb128(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def sized(data: bytes) -> bytes:
    return leb128(len(data)) + data


@dataclass
class Cursor:
    data: memoryview
    at: int = 0

    def take(self, count: int) -> bytes:
        self.at += count
        if self.at > len(self.data):
            raise DamagedFile("the .bsq file is damaged or cut short: it ends too soon")
        return bytes(self.data[self.at - count : self.at])

    def number(self) -> int:
        number = 0
        for shift in range(0, 63, 7):
            byte = self.take(1)[0]
            number |= (byte & 127) << shift
            if byte < 128:
                break
        return number

    def sized(self) -> bytes:
        return self.take(self.number())
