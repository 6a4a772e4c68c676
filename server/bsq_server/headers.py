"""The size of a PNG or JPEG file from a glance at its start, which spares most calls a trip to a worker."""

import struct

from bsq_runtime.limits import check_size

_FRAMES, _SCAN = {0xC0, 0xC1, 0xC2}, 0xDA


def pixels_at_a_glance(file: bytes) -> int | None:
    """None for any other file, and for an unusual one."""
    try:
        size = _png(file) if file.startswith(b"\x89PNG") else _jpeg(file)
    except struct.error:
        return None
    if not (size and all(size)):
        return None
    check_size(*size)
    return size[0] * size[1]


def _png(file: bytes) -> tuple[int, ...] | None:
    return struct.unpack_from(">II", file, 16) if file[12:16] == b"IHDR" else None


def _jpeg(file: bytes) -> tuple[int, ...] | None:
    at, size = 2, None
    for _ in range(64 if file.startswith(b"\xff\xd8") else 0):
        lead, marker, length = struct.unpack_from(">BBH", file, at)
        if lead != 0xFF or marker == _SCAN:
            return size if lead == 0xFF else None
        if marker in _FRAMES:
            size = struct.unpack_from(">HH", file, at + 5)[::-1]
        at += 2 + length
    return None
