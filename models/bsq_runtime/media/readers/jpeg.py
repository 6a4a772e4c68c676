"""JPEG. Of a file that holds several pictures, the main one."""

import io
import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from PIL import Image, JpegImagePlugin

from bsq_runtime.media import losses
from bsq_runtime.media.picture import Picture
from bsq_runtime.media.pillow_settings import roomy
from bsq_runtime.media.readers.base import Reader, damaged

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_SCAN, _END, _PROGRESSIVE, _COMMENT = 0xDA, 0xD9, (0xC2, 0xCA), 0xFE
_EXTENDED_XMP = b"http://ns.adobe.com/xmp/extension/"
_PICTURE_LIST, _PREVIEW = 0xB002, 1  # in a multi-picture index


class Segment(NamedTuple):
    marker: int
    body: bytes
    end: int


class Jpeg(Reader):
    def _open(self) -> Any:
        return JpegImagePlugin.JpegImageFile(self.file)

    def load(self) -> Image.Image:
        data, info = self._whole(), self.image.info
        segments = list(_segments(data))
        closed = segments[-1].marker == _END
        main, rest = (
            (data[: segments[-1].end - 2], data[segments[-1].end :]) if closed else (data, b"")
        )
        if not (closed or _has_every_scan(segments, self.image.layers)):
            raise damaged("it is cut short")
        if closed:
            image = super().load()
        else:
            main = main[: len(main.rstrip(b"\0")) + 2].removesuffix(b"\xff")
            image = _decoded(main)
        # Where its data runs out, the library draws mid-grey and carries on.
        suspect = not closed or _ends_mid_grey(image)
        if suspect and not _is_whole(main, image):
            raise damaged("it is cut short")
        if not info.get("jfif_unit"):
            info.pop("dpi", None)  # Pillow's guess; EXIF's own is read with the rest of it
        if comments := [each.body for each in segments if each.marker == _COMMENT]:
            info["comment"] = b"\n".join(comments)
        image.info = info
        self.facts.lost += _attachments(segments, rest, info.get("mp"))
        return image


def _segments(data: bytes) -> Iterator[Segment]:
    """Up to the end marker, if there is one."""
    at = 2
    while found := _MARKER.search(data, at):
        marker, at = found[0][1], found.end()
        size = 0 if marker == _END else int.from_bytes(data[at : at + 2])
        yield Segment(marker, data[at + 2 : at + size], at := at + size)
        if marker == _END:
            return


def _has_every_scan(segments: list[Segment], components: int) -> bool:
    """Whether each coefficient of each component is sent to its last bit."""
    progressive, sent = any(each.marker in _PROGRESSIVE for each in segments), set()
    for body in (each.body for each in segments if each.marker == _SCAN):
        first, last, bits = body[-3:] if progressive else (0, 63, 0)
        if not bits & 15:
            sent |= {(name, k) for name in body[1:-3:2] for k in range(first, last + 1)}
    return len(sent) >= 64 * components


def _decoded(unclosed: bytes) -> Image.Image:
    with roomy():
        image = JpegImagePlugin.JpegImageFile(io.BytesIO(unclosed + b"\xff\xd9"))
    image.load()
    return image


def _ends_mid_grey(image: Image.Image) -> bool:
    corner = image.crop((image.width - 1, image.height - 1, *image.size)).tobytes()
    return set(corner) <= {127, 128}


def _is_whole(unclosed: bytes, image: Image.Image) -> bool:
    """A whole picture does not depend on what follows its data."""
    padded = _decoded(unclosed + b"\x5a\xa5\x33" * 64)
    strips = Picture(image, image.mode).strips()
    return all(padded.crop(box).tobytes() == image.crop(box).tobytes() for box in strips)


def _attachments(segments: list[Segment], rest: bytes, index: bytes | None) -> list[str]:
    """What the file holds beside its main picture."""
    lost = []
    if re.search(rb"hdrgm|21496:-1|(?i:hdrgainmap)", rest[: 2**20]):
        lost.append(losses.GAIN_MAP)
    if re.search(rb"ftyp(mp4|iso|qt  |avc1|3gp|M4V)", rest):
        lost.append(losses.VIDEO)
    if _further_pictures(index) > (losses.GAIN_MAP in lost):
        lost.append(losses.PICTURES)
    if not (lost or index) and len(rest.strip(b"\0\xff")) > 1024:
        lost.append("data after the picture dropped")
    if any(each.body.startswith(_EXTENDED_XMP) for each in segments):
        lost.append("extended XMP dropped")
    return lost


def _further_pictures(index: bytes | None) -> int:
    """Not counting previews."""
    try:
        (tags := Image.Exif()).load(index or b"")
        entries = struct.iter_unpack(f"{tags.endian}I12x", tags[_PICTURE_LIST][16:])
        return sum(kind >> 16 & 255 != _PREVIEW for (kind,) in entries)
    except (KeyError, SyntaxError, TypeError, struct.error):
        return 0
