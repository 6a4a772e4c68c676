"""Format 2: a .bsq file as a header and typed chunks, and the ids of a pack."""

import hashlib
import json
import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from bsq_runtime.errors import DamagedFile
from bsq_runtime.formats.contents import (
    FLAT,
    GREY,
    MAGIC,
    ON_SRGB_CURVE,
    ChunkType,
    Contents,
    Cursor,
    Header,
    Layout,
    damaged,
    leb128,
    sized,
)
from bsq_runtime.media.parts import COLOUR, NAMES
from bsq_runtime.media.picture import MODES

VERSION = 2
PART, OPTIONAL, LAST = 0, 0x40, 0x80  # the type of a named side part, and two flags on any type
MAX_CHUNKS = 2**20
_NEEDED = (*COLOUR, ON_SRGB_CURVE, GREY, FLAT)
_HEADER = struct.Struct("<3sB4sHHHB")


class RawChunk(NamedTuple):
    type: int  # with OPTIONAL, if a reader that does not know it may skip it
    number: int
    data: bytes


def write(contents: Contents) -> bytes:
    parts = [
        RawChunk(PART | OPTIONAL * (name not in _NEEDED), 0, sized(name.encode()) + part)
        for name, part in contents.parts.items()
    ]
    return frame(contents.header, parts + [RawChunk(*k, v) for k, v in contents.chunks.items()])


def frame(header: Header, chunks: list[RawChunk]) -> bytes:
    start, last = write_header(header), len(chunks) - 1
    return b"".join([start, *(seal(start, at, each, at == last) for at, each in enumerate(chunks))])


def write_header(header: Header) -> bytes:
    flags, pack = MODES.index(header.mode) | header.layout << 2, bytes.fromhex(header.pack)
    return _HEADER.pack(MAGIC, VERSION, pack, header.setting, *header.size, flags)


def seal(header: bytes, place: int, chunk: RawChunk, last: bool) -> bytes:
    body = bytes([chunk.type | LAST * last]) + leb128(chunk.number) + sized(chunk.data)
    return body + _checksum(header, place, body)


def _checksum(header: bytes, place: int, body: bytes | memoryview) -> bytes:
    """It covers the header and the chunk's place too, so that none can be lost or moved unseen."""
    return zlib.crc32(body, zlib.crc32(header + leb128(place))).to_bytes(4, "little")


def read_header(cursor: Cursor) -> Header:
    _, _, pack, setting, width, height, flags = _HEADER.unpack(cursor.take(_HEADER.size))
    if flags >> 2 > max(Layout):
        raise DamagedFile("the .bsq file has unknown flags: it is damaged, or needs a newer bsq")
    size, mode = (width, height), MODES[flags & 3]
    return Header(VERSION, pack.hex(), setting, size, mode, Layout(flags >> 2))


def _chunks(cursor: Cursor) -> Iterator[RawChunk]:
    header = bytes(cursor.data[: cursor.at])
    for place in range(MAX_CHUNKS):
        start, type, number, data = cursor.at, cursor.take(1)[0], cursor.number(), cursor.sized()
        if _checksum(header, place, cursor.data[start : cursor.at]) != cursor.take(4):
            raise damaged(f"the checksum of chunk {place} is wrong")
        yield RawChunk(type & ~LAST, number, data)
        if type & LAST:
            return
    raise damaged(f"it has over {MAX_CHUNKS:,} chunks")


def read_body(header: Header, cursor: Cursor) -> Contents:
    contents = Contents(header, {})
    for flagged, number, data in _chunks(cursor):
        type = flagged & ~OPTIONAL
        if type == PART:
            inside = Cursor(memoryview(data))
            if (name := inside.sized().decode("latin-1")) in (*NAMES, *_NEEDED):
                contents.parts[name] = data[inside.at :]
                continue
            unknown = f"a part named {name[:40]!r}"
        elif type <= max(ChunkType):
            if contents.chunks.setdefault((ChunkType(type), number), data) is not data:
                raise damaged("a chunk comes twice")
            continue
        else:
            unknown = f"a chunk of type {type}"
        if not flagged & OPTIONAL:
            raise DamagedFile(f"the .bsq file has {unknown}, which needs a newer bsq")
    return contents


class Ids(NamedTuple):
    pack: str
    tokenizer: str
    prior: str


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def ids(manifest: dict[str, Any]) -> Ids:
    """Of the sections as they are written, so that no change to this code can move them."""
    tokenizer = digest([manifest["kind"], manifest["tokenizer"]])
    prior = "" if manifest["prior"] is None else digest(manifest["prior"])
    return Ids(digest([tokenizer, prior])[:8], tokenizer, prior)


def ending(steps: int) -> tuple[int, str]:
    """The prior stops after the last group that is sent."""
    return steps, f"memory{steps}.onnx"
