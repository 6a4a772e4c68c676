"""Format 1 of .bsq files, packs and token files. It is released: nothing here may change."""

import struct
import zlib
from typing import Any

from bsq_runtime.errors import DamagedFile
from bsq_runtime.formats.contents import (
    MAGIC,
    Chunks,
    ChunkType,
    Contents,
    Cursor,
    Header,
    Layout,
    damaged,
    sized,
)
from bsq_runtime.formats.version2 import Ids, digest

VERSION = 1
CODEC, TOKENS = "c4be8645", "c8c334b1"  # the packs released with it
PARTS = ("icc_profile", "png_colour", "exif", "xmp")
_MODES = ("L", "LA", "RGB", "RGBA")
_HEADER = struct.Struct("<3sB4sHHHB")
_HASHED = ("stride", "stages", "channels", "groups", "halo", "memory", "files")
_TOKENIZER_FILES = ("encoder.onnx", "quantizer.onnx", "decoder.onnx")


def holds(contents: Contents) -> bool:
    return (
        contents.header.layout == Layout.PICTURE
        and not contents.of_type(ChunkType.LOSSLESS)
        and contents.parts.keys() <= set(PARTS)
    )


def write(contents: Contents) -> bytes:
    header, parts = contents.header, contents.parts
    flags = _MODES.index(header.mode) + sum(4 << PARTS.index(name) for name in parts)
    pack = bytes.fromhex(header.pack)
    pieces = [_HEADER.pack(MAGIC, VERSION, pack, header.setting, *header.size, flags)]
    pieces += [sized(parts[name]) for name in PARTS if name in parts]
    for index, tile in enumerate(contents.of_type(ChunkType.LEARNED)):
        pieces += [sized(tile[4:]), tile[:4]]
        if header.mode.endswith("A"):
            pieces.append(sized(contents.chunks.get((ChunkType.ALPHA, index), b"")))
    body = b"".join(pieces)
    return body + zlib.crc32(body).to_bytes(4, "little")


def read_header(cursor: Cursor) -> Header:
    _, _, pack, setting, width, height, flags = _HEADER.unpack(cursor.take(_HEADER.size))
    if flags >> 2 + len(PARTS):
        raise damaged("its header has unknown flags")
    return Header(VERSION, pack.hex(), setting, (width, height), _MODES[flags & 3])


def read_body(header: Header, cursor: Cursor) -> Contents:
    cursor.data, checksum = cursor.data[:-4], cursor.data[-4:]
    if zlib.crc32(cursor.data) != int.from_bytes(checksum, "little"):
        raise DamagedFile("the .bsq file is damaged or cut short: its checksum is wrong")
    cursor.at -= 1
    flags, chunks = cursor.take(1)[0], Chunks()
    parts = {name: cursor.sized() for bit, name in enumerate(PARTS) if flags & 4 << bit}
    for index in range(header.tile_count):
        stream = cursor.sized()
        chunks[ChunkType.LEARNED, index] = cursor.take(4) + stream
        if header.mode.endswith("A") and (alpha := cursor.sized()):
            chunks[ChunkType.ALPHA, index] = alpha
    return Contents(header, chunks, parts)


def ids(manifest: dict[str, Any]) -> Ids:
    """The prior had no id of its own, so it goes by the pack's hash at full length."""
    whole = digest({key: manifest[key] for key in _HASHED})
    return Ids(whole[:8], digest([manifest["files"][name] for name in _TOKENIZER_FILES]), whole)


def in_sections(manifest: dict[str, Any]) -> dict[str, Any]:
    """A manifest, laid out as format 2 has it."""
    others = dict(manifest["files"])
    own = {name: others.pop(name) for name in _TOKENIZER_FILES}
    tokenizer = {key: manifest[key] for key in ("stride", "stages", "channels", "halo")}
    return {
        "format": VERSION,
        "kind": "plain" if manifest["stages"] == 1 else "residual",
        "tokenizer": tokenizer | {"files": own},
        "prior": {"groups": manifest["groups"], "memory": manifest["memory"], "files": others},
    }


def ending(groups: list[int]) -> tuple[int, str]:
    """The prior runs every step, on zeros for the channels that are not sent."""
    return len(groups), f"step{len(groups)}.onnx"
