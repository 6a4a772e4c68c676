"""EXIF: what is read of it, and what is changed in it."""

import struct
from contextlib import suppress

from PIL import Image
from PIL.ExifTags import IFD, Base

_PREFIX = b"Exif\0\0"
_THUMBNAIL, _STRIP = (0x0201, 0x0202), (0x0111, 0x0117)
Dpi = tuple[float, float]


def tags_of(exif: bytes) -> Image.Exif:
    """Those that can be read. Pillow raises nearly every class on the others, which viewers skip."""
    tags = Image.Exif()
    with suppress(Exception):
        tags.load(bytes(exif))
    for tag in list(tags):
        try:
            tags[tag]
        except Exception:
            del tags[tag]
    return tags


def resolution(exif: bytes) -> Dpi | None:
    if not exif:
        return None
    tags = tags_of(exif)
    try:
        per_inch = {2: 1, 3: 2.54}[tags.get(Base.ResolutionUnit, 2)]
        across = float(tags[Base.XResolution])
        return per_inch * across, per_inch * float(tags.get(Base.YResolution, across))
    except (KeyError, ValueError, TypeError, ArithmeticError):
        return None


def with_resolution(exif: bytes, dpi: Dpi) -> bytes | None:
    """None if writing it anew would move, and so break, a maker's private note."""
    tags = tags_of(exif)
    try:
        if (exif and not tags) or Base.MakerNote in tags.get_ifd(IFD.Exif):
            return None
        tags.update({Base.XResolution: dpi[0], Base.YResolution: dpi[1], Base.ResolutionUnit: 2})
        return tags.tobytes()
    except Exception:
        return None


def upright(exif: bytes) -> bytes:
    """Without its turn and its thumbnail. It is edited in place, for the sake of makers' notes."""
    if not exif:
        return b""
    data = bytearray(exif.removeprefix(_PREFIX))
    order = "<" if data[:2] == b"II" else ">"

    def number(kind: str, at: int) -> int:
        return struct.unpack_from(order + kind, data, at)[0]

    def entries(at: int) -> range:
        return range(at + 2, at + 2 + 12 * number("H", at), 12)

    try:
        first = entries(number("I", 4))
        for at in first:
            if number("H", at) == Base.Orientation:
                struct.pack_into(order + "HIHH", data, at + 2, 3, 1, 1, 0)
        if second := number("I", first.stop):
            struct.pack_into("I", data, first.stop, 0)
            values = {number("H", at): number("I", at + 8) for at in entries(second)}
            for offset, length in (_THUMBNAIL, _STRIP):
                start = values.get(offset, 0)
                end = start + values.get(length, 0)
                data[start:end] = bytes(end - start if end < len(data) else 0)
    except struct.error:
        pass  # what follows a broken directory is unreadable to viewers too, and stays as it is
    return _PREFIX + data
