"""The .bsq file: header, side parts, one record per tile, checksum. See docs/format.md."""

import struct
import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

from bsq_runtime import metadata
from bsq_runtime.errors import DamagedFile
from bsq_runtime.limits import MAX_PART_BYTES, check_bytes, check_size
from bsq_runtime.picture import MODES

MAGIC, VERSION = b"\xb5SQ", 1
TILE = 1024  # pixels along the side of an independently coded tile
_HEADER = struct.Struct("<3sB4sHHHB")
HEADER_BYTES = _HEADER.size


class Header(NamedTuple):
    pack: str
    setting: int
    size: tuple[int, int]
    mode: str
    parts: tuple[str, ...]

    @property
    def tile_count(self) -> int:
        return -(-self.size[0] // TILE) * -(-self.size[1] // TILE)


class Record(NamedTuple):
    stream: bytes  # the arithmetic coder's words
    check: int  # CRC-32 of the tokens themselves, so a wrong decode cannot pass unseen
    alpha: bytes = b""


@dataclass
class Container:
    pack: str
    setting: int
    size: tuple[int, int]
    mode: str
    records: list[Record]
    parts: dict[str, bytes] = field(default_factory=dict)  # as `deflate` leaves them

    def to_bytes(self) -> bytes:
        flags = MODES.index(self.mode) + sum(4 << metadata.NAMES.index(name) for name in self.parts)
        pieces = [
            _HEADER.pack(MAGIC, VERSION, bytes.fromhex(self.pack), self.setting, *self.size, flags)
        ]
        pieces += [_sized(self.parts[name]) for name in metadata.NAMES if name in self.parts]
        for record in self.records:
            pieces += [_sized(record.stream), record.check.to_bytes(4, "little")]
            if self.mode.endswith("A"):
                pieces.append(_sized(record.alpha))
        body = b"".join(pieces)
        return body + zlib.crc32(body).to_bytes(4, "little")

    @classmethod
    def parse(cls, data: bytes) -> "Container":
        header = read_header(data)
        check_bytes("the file", len(data))
        body = memoryview(data)[:-4]
        if zlib.crc32(body) != int.from_bytes(data[-4:], "little"):
            raise DamagedFile("the .bsq file is damaged or cut short: its checksum is wrong")
        reader = _Reader(body, HEADER_BYTES)
        parts = {name: reader.sized() for name in header.parts}
        records = [
            Record(
                reader.sized(),
                int.from_bytes(reader.take(4), "little"),
                reader.sized() if header.mode.endswith("A") else b"",
            )
            for _ in range(header.tile_count)
        ]
        if reader.at != len(body):
            raise DamagedFile("the .bsq file is damaged: it goes on after its last tile")
        return cls(header.pack, header.setting, header.size, header.mode, records, parts)


def read_header(data: bytes) -> Header:
    """Needs only the first HEADER_BYTES."""
    if not data.startswith(MAGIC):
        raise DamagedFile("not a .bsq file")
    if len(data) < HEADER_BYTES:
        raise DamagedFile("the .bsq file is cut short")
    _, version, pack, setting, width, height, flags = _HEADER.unpack_from(data)
    if version != VERSION:
        raise DamagedFile(
            f"the .bsq file has format version {version}: it is damaged, or needs a newer bsq"
        )
    if not width or not height or flags >> 2 + len(metadata.NAMES):
        raise DamagedFile("the .bsq file's header is damaged")
    check_size(width, height)
    parts = tuple(name for bit, name in enumerate(metadata.NAMES) if flags & 4 << bit)
    return Header(pack.hex(), setting, (width, height), MODES[flags & 3], parts)


def deflate(data: bytes) -> bytes:
    return zlib.compress(data, wbits=-15)


def inflate(data: bytes, limit: int = MAX_PART_BYTES) -> bytes:
    inflater = zlib.decompressobj(-15)
    try:
        result = inflater.decompress(data, limit + 1)
    except zlib.error as error:
        raise DamagedFile("the .bsq file is damaged: a side part does not inflate") from error
    if not inflater.eof or len(result) > limit:
        raise DamagedFile("the .bsq file is damaged: a side part has the wrong length")
    return result


def _sized(data: bytes) -> bytes:
    """The length in LEB128, then the bytes."""
    length, prefix = len(data), bytearray()
    while length > 127:
        prefix.append(length & 127 | 128)
        length >>= 7
    return bytes([*prefix, length]) + data


@dataclass
class _Reader:
    data: memoryview
    at: int

    def take(self, count: int) -> bytes:
        self.at += count
        if self.at > len(self.data):
            raise DamagedFile("the .bsq file is damaged: it holds less than its header promises")
        return bytes(self.data[self.at - count : self.at])

    def sized(self) -> bytes:
        length = 0
        for shift in range(0, 35, 7):
            byte = self.take(1)[0]
            length |= (byte & 127) << shift
            if byte < 128:
                break
        return self.take(length)
