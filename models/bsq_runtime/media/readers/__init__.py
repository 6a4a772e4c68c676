"""One reader for each format. Only these ever see a file, so nothing reaches a helper program."""

import re
from importlib import import_module
from typing import BinaryIO

from bsq_runtime.errors import BadImage
from bsq_runtime.files import START_BYTES
from bsq_runtime.media.readers.base import Reader
from bsq_runtime.media.video.containers import container_of

SIGNATURE_BYTES = 64
_READERS = (
    (rb"\xff\xd8\xff", "jpeg", "Jpeg"),
    (rb"\x89PNG", "png", "Png"),
    (rb"RIFF....WEBP", "webp", "WebP"),
    (rb"....ftyp(.{4}){0,7}avi[fs]", "heif", "Avif"),
    (rb"....ftyp(he[iv][cxms]|m[is]f1)", "heif", "Heic"),
    (rb"\xff\x0a|\0\0\0\x0cJXL ", "jxl", "JpegXl"),
    (rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ", "jpeg2000", "Jpeg2000"),
    (rb"II[*+]\0|MM\0[*+]", "tiff", "Tiff"),
    (rb"BM", "simple", "Bmp"),
    (rb"GIF8[79]a", "simple", "Gif"),
    (rb"P[1-6][\s#]", "simple", "Ppm"),
)


def reader_for(start: bytes) -> type[Reader] | None:
    for signature, module, name in _READERS:
        if re.match(signature, start, re.DOTALL):
            return getattr(import_module(f"{__name__}.{module}"), name)
    return None


def open_reader(file: BinaryIO) -> Reader:
    file.seek(0)
    if not (reader := reader_for(start := file.read(START_BYTES))):
        if container_of(start):
            raise BadImage("it is a clip, not an image: use compress_video or tokenize_video")
        raise BadImage(
            "not a JPEG, PNG, WebP, AVIF, HEIC, JPEG XL, JPEG 2000, TIFF, BMP, GIF or PPM image"
        )
    file.seek(0)
    return reader(file)
