"""The parts that travel beside the pixels: colour profile, PNG colour chunks, EXIF and XMP."""

import re
import struct

from PIL import ExifTags, Image

from bsq_runtime.limits import MAX_PART_BYTES, check_bytes

NAMES = ("icc_profile", "png_colour", "exif", "xmp")  # also their keys in `Image.info`
PRIVATE = ("exif", "xmp")  # what `strip` drops

_EXIF_PREFIX = b"Exif\0\0"
_ORIENTATION, _THUMBNAIL, _STRIP = 0x0112, (0x0201, 0x0202), (0x0111, 0x0117)
_TIFF_TAGS_KEPT = (269, 270, 271, 272, 282, 283, 296, 305, 306, 315, 33432)  # not about layout
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation\s*(?:=\s*["']|>\s*))[2-8]""")
_XMP_THUMBNAILS = re.compile(rb"<(xmp|xap):Thumbnails>.*</\1:Thumbnails>", re.DOTALL)


def read_parts(image: Image.Image) -> dict[str, bytes]:
    """The parts of a loaded image, describing it once upright and without their thumbnails."""
    xmp = image.info.get("xmp") or image.info.get("XML:com.adobe.xmp") or b""
    xmp = xmp.encode() if isinstance(xmp, str) else bytes(xmp)
    start = re.search(rb"<x[ma]p:Thumbnails>", xmp)  # one try, so that time stays linear
    if start and (thumbnails := _XMP_THUMBNAILS.match(xmp, start.start())):
        xmp = xmp[: start.start()] + xmp[thumbnails.end() :]
    parts = {
        "icc_profile": bytes(image.info.get("icc_profile") or b""),
        "png_colour": _png_colour(image.info),
        "exif": _upright_exif(image.info.get("exif") or _exif_from_tags(image)),
        "xmp": _XMP_ORIENTATION.sub(rb"\g<1>1", xmp),
    }
    for name, part in parts.items():
        check_bytes(f"the image's {name}", len(part), MAX_PART_BYTES)
    return {name: part for name, part in parts.items() if part}


def read_orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(_ORIENTATION, 1)
    except (SyntaxError, ValueError, struct.error):
        return 1  # viewers show a picture whose EXIF is broken as it is stored
    return int(orientation) if orientation in range(1, 9) else 1


def _png_colour(info: dict) -> bytes:
    """The body of a PNG's gAMA chunk, then that of its cHRM chunk if it has one."""
    if "png_colour" in info or "srgb" in info:  # sRGB overrides both, and is the default anyway
        return info.get("png_colour", b"")
    numbers = [info.get("gamma", 0), *info.get("chromaticity", ())]
    return b"".join(round(n * 100_000).to_bytes(4, "big") for n in numbers) if any(numbers) else b""


def _exif_from_tags(image: Image.Image) -> bytes:
    """EXIF that a file does not hold as one block, as in TIFF."""
    tags, exif = image.getexif(), Image.Exif()
    exif.update({tag: tags[tag] for tag in _TIFF_TAGS_KEPT if tag in tags})
    for directory in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo):
        if entries := tags.get_ifd(directory):
            exif[directory] = {t: v for t, v in entries.items() if t != ExifTags.IFD.Interop}
    return exif.tobytes() if exif else b""


def _upright_exif(exif: bytes) -> bytes:
    """Edited in place, since writing it anew would move and so break makers' private notes."""
    if not exif:
        return b""
    data = bytearray(exif.removeprefix(_EXIF_PREFIX))
    order = "<" if data[:2] == b"II" else ">"

    def number(kind: str, at: int) -> int:
        return struct.unpack_from(order + kind, data, at)[0]

    def entries(at: int) -> range:
        return range(at + 2, at + 2 + 12 * number("H", at), 12)

    try:
        first = entries(number("I", 4))
        for at in first:
            if number("H", at) == _ORIENTATION:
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
    return _EXIF_PREFIX + data
