"""Decoded images to ordinary image files, with their side parts."""

import io
from typing import Any, BinaryIO

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from bsq_runtime.colour import as_viewed
from bsq_runtime.errors import InvalidArgument
from bsq_runtime.picture import Picture

# The lossy formats are set high, so that they add little to what bsq lost. PNG's level 1 is five
# times as fast as Pillow's default.
_OPTIONS: dict[str, dict[str, Any]] = {
    "PNG": {"compress_level": 1},
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "method": 0, "quality": 25},
    "AVIF": {"quality": 90, "subsampling": "4:4:4"},
    "TIFF": {},
    "BMP": {},
    "PPM": {},
}
_ALIASES = {"JPG": "JPEG", "TIF": "TIFF", "PGM": "PPM", "PNM": "PPM"}
_WITHOUT_ALPHA, _WITHOUT_PARTS = ("JPEG", "BMP", "PPM"), ("BMP", "PPM")


def format_named(name: str) -> str:
    """Pillow's name for a format or file extension that bsq writes."""
    upper = name.lstrip(".").upper()
    if (known := _ALIASES.get(upper, upper)) not in _OPTIONS:
        raise InvalidArgument(
            f"cannot write {name[:20]!r} files: choose from {', '.join(_OPTIONS).lower()}"
        )
    return known


def image_file(image: Image.Image, format: str) -> bytes:
    write_image(image, format, file := io.BytesIO())
    return file.getvalue()


def write_image(image: Image.Image, format: str, file: BinaryIO) -> None:
    format, parts = format_named(format), image.info
    if format in _WITHOUT_ALPHA and image.mode.endswith("A"):
        if image.getchannel("A").getextrema() != (255, 255):
            raise InvalidArgument(
                f"the image has transparency, and {format} cannot hold alpha: use PNG, WebP or TIFF"
            )
        image = image.convert(image.mode[:-1])
    if "icc_profile" in parts and format in _WITHOUT_PARTS:
        image = _in_srgb(image, parts)
    options: dict[str, Any] = {
        name: parts[name] for name in ("icc_profile", "exif", "xmp") if name in parts
    }
    if format == "PNG":
        options["pnginfo"] = _png_chunks(parts)
    try:
        if format == "TIFF":
            options["tiffinfo"] = _tiff_tags(options.pop("exif", b""), options.pop("xmp", b""))
        image.save(file, format, **options, **_OPTIONS[format])
    except Exception as error:  # each format has its own limits on sizes and metadata
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise InvalidArgument(f"{format} cannot hold this image ({error}): use PNG") from error


def _in_srgb(image: Image.Image, parts: dict) -> Image.Image:
    """Keeps the look of an image in a format that has no place for its profile."""
    return as_viewed(Picture(image, image.mode, parts=parts)).whole().convert(image.mode)


def _png_chunks(parts: dict) -> PngInfo:
    chunks = PngInfo()
    colour = parts.get("png_colour", b"")
    if any(colour[:4]):
        chunks.add(b"gAMA", colour[:4])
    if colour[4:]:
        chunks.add(b"cHRM", colour[4:])
    if "xmp" in parts:
        chunks.add(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + parts["xmp"])
    return chunks


def _tiff_tags(exif: bytes, xmp: bytes) -> Image.Exif:
    """EXIF as TIFF tags, less those that describe how some other file's pixels were laid out."""
    tags = Image.Exif()
    tags.load(exif)
    for tag in (256, 257, 258, 259, 262, 273, 277, 278, 279, 284, 530):
        tags.pop(tag, None)
    if xmp:
        tags[700] = xmp
    return tags
