"""Decoded images to ordinary image files, with every part that the format has a place for."""

import io
from typing import Any, BinaryIO

from PIL import Image
from PIL.ExifTags import Base

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.media import exif, profiles
from bsq_runtime.media.colour import in_srgb
from bsq_runtime.media.parts import COLOUR, Info, as_resource, text_in
from bsq_runtime.media.picture import Picture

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
LOSSY_FORMATS = ("JPEG", "WEBP", "AVIF")
_ALIASES = {"JPG": "JPEG", "TIF": "TIFF", "PGM": "PPM", "PNM": "PPM"}
_WITHOUT_ALPHA, _WITHOUT_PARTS = ("JPEG", "BMP", "PPM"), ("BMP", "PPM")
_JPEG_SEGMENT = 65_500


def format_named(name: str) -> str:
    """Pillow's name for a format or file extension that bsq writes."""
    upper = name.lstrip(".").upper()
    if (known := _ALIASES.get(upper, upper)) not in _OPTIONS:
        raise InvalidArgument(
            f"cannot write {name[:20]!r} files: choose from {', '.join(_OPTIONS).lower()}"
        )
    return known


def image_file(
    image: Image.Image, format: str, quality: int | None = None
) -> tuple[bytes, list[str]]:
    notes = write_image(image, format, file := io.BytesIO(), quality)
    return file.getvalue(), notes


def write_image(
    image: Image.Image, format: str, file: BinaryIO, quality: int | None = None
) -> list[str]:
    """Returns notes of what the format had no place for."""
    format, left = format_named(format), _parts_of(image.info)
    image = _fitted(image, format, left)
    options = _OPTIONS[format] | ({"quality": quality, "lossless": False} if quality else {})
    if format == "WEBP" and quality:
        del options["method"]
    try:
        options |= _METADATA[format](left)
        image.save(file, format, **options)
    except Exception as error:  # each format has its own limits on sizes and metadata
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise InvalidArgument(f"{format} cannot hold this image ({error}): use PNG") from error
    return [f"{name} dropped: {format} has no place for it" for name, part in left.items() if part]


def _parts_of(info: Info) -> Info:
    names = (*COLOUR, "exif", "xmp", "iptc", "comment", "dpi")
    parts = {name: info[name] for name in names if not isinstance(info.get(name, ""), str)}
    return parts | {"text": text_in(info)}


def _fitted(image: Image.Image, format: str, parts: Info) -> Image.Image:
    """With no `info`, and in sRGB if the format cannot say what its colours are."""
    image = image._new(image.im)
    if format in _WITHOUT_ALPHA and image.mode.endswith("A"):
        if image.getchannel("A").getextrema() != (255, 255):
            raise InvalidArgument(
                f"the image has transparency, and {format} cannot hold alpha: use PNG, WebP or TIFF"
            )
        image = image.convert(image.mode[:-1])
    profile, colour = parts.get("icc_profile", b""), parts.get("png_colour", b"")
    from_png = profile == profiles.for_png(colour, image.mode)
    if format == "PNG" and from_png:
        parts.pop("icc_profile", None)
    elif format != "PNG":
        parts.pop("png_colour", None)
        only_a_curve = from_png and profiles.of_png(colour)[0] == profiles.SRGB
        as_rgb = format in ("WEBP", "AVIF") and profiles.is_for_grey(profile)
        if profile and (only_a_curve or as_rgb or format in _WITHOUT_PARTS):
            source = Picture(image, image.mode, parts={"icc_profile": parts.pop("icc_profile")})
            image = in_srgb(source).whole().convert(image.mode)
    image.info = {}
    return image


# Each of these takes the parts that its format holds, and returns them as Pillow's options.


def _take(parts: Info, *names: str) -> Info:
    return {name: parts.pop(name) for name in names if name in parts}


def _comment(parts: Info) -> bytes:
    keys = (key for key in parts["text"] if key.lower() == "comment")
    return parts.pop("comment", b"") or parts["text"].pop(next(keys, ""), "").encode()


def _png(parts: Info) -> Info:
    from PIL.PngImagePlugin import PngInfo

    chunks, colour, text = PngInfo(), parts.pop("png_colour", b""), parts.pop("text")
    if any(colour[:4]):
        chunks.add(b"gAMA", colour[:4])
    if colour[4:]:
        chunks.add(b"cHRM", colour[4:])
    if "xmp" in parts:
        chunks.add(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + parts.pop("xmp"))
    if "iptc" in parts:  # as ImageMagick and ExifTool have it
        block = as_resource(parts.pop("iptc"))
        text["Raw profile type iptc"] = (
            f"\nIPTC profile\n{len(block):8}\n{block.hex(chr(10), -36)}\n"
        )
    if "comment" in parts and "Comment" not in text:
        comment = parts.pop("comment")
        is_utf8 = comment.decode(errors="ignore").encode() == comment
        text["Comment"] = comment.decode("utf-8" if is_utf8 else "latin-1")
    for key, value in text.items():
        keyword = key.replace("\0", " ").encode("latin-1", "replace")[:79]
        # Pillow would refuse the file if over 1 MB of it were deflated.
        chunks.add_text(keyword, value, zip=1024 < len(value) < 250_000)
    return _take(parts, "icc_profile", "exif", "dpi") | {"pnginfo": chunks}


def _jpeg(parts: Info) -> Info:
    options = _take(parts, "icc_profile", "exif", "xmp", "dpi")
    comment, segments = _comment(parts), list[tuple[bytes, bytes]]()
    if 0 < len(parts.get("iptc", b"")) < _JPEG_SEGMENT:
        segments.append((b"\xff\xed", b"Photoshop 3.0\0" + as_resource(parts.pop("iptc"))))
    for start in range(0, len(comment), _JPEG_SEGMENT):
        segments.append((b"\xff\xfe", comment[start : start + _JPEG_SEGMENT]))
    extra = b"".join(marker + (len(body) + 2).to_bytes(2) + body for marker, body in segments)
    return options | {"extra": extra}


def _in_exif(parts: Info) -> Info:
    """WebP and AVIF have a place for the resolution only there."""
    options = _take(parts, "icc_profile", "exif", "xmp")
    if dpi := parts.get("dpi"):
        tags, stated = options.get("exif", b""), exif.resolution(options.get("exif", b""))
        agrees = stated and max(abs(a - b) for a, b in zip(stated, dpi, strict=True)) < 0.02
        if tags := tags if agrees else exif.with_resolution(tags, dpi):
            options["exif"] = tags
            del parts["dpi"]
    return options


def _tiff(parts: Info) -> Info:
    """EXIF as TIFF tags, less those that describe how some other file's pixels were laid out."""
    tags = exif.tags_of(parts.pop("exif", b""))
    for tag in (256, 257, 258, 259, 262, 273, 277, 278, 279, 284, 530):
        tags.pop(tag, None)
    for name, tag in (("xmp", Base.XMLPacket), ("iptc", Base.IPTCNAA)):
        if name in parts:
            tags[tag] = parts.pop(name)
    if Base.ImageDescription not in tags and (comment := _comment(parts)):
        tags[Base.ImageDescription] = comment
    return _take(parts, "icc_profile", "dpi") | {"tiffinfo": tags}


_METADATA = {
    "PNG": _png,
    "JPEG": _jpeg,
    "WEBP": _in_exif,
    "AVIF": _in_exif,
    "TIFF": _tiff,
    "BMP": lambda parts: _take(parts, "dpi"),
    "PPM": lambda parts: {},
}
