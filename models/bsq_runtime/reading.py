"""The one place where image files, PIL images and arrays become a `Picture`."""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile

from bsq_runtime import colour, metadata
from bsq_runtime.errors import BadImage, Error, InvalidArgument, TooLarge
from bsq_runtime.files import open_file
from bsq_runtime.limits import check_size
from bsq_runtime.picture import Picture

_IMAGE_NAME = re.compile(
    r"\.(jpe?g|jpe|jfif|mpo|a?png|webp|avif|hei[cf]|hif|tiff?|bmp|gif|p[pgbn]m)", re.IGNORECASE
)

# Only these readers ever see a file, so nothing reaches Ghostscript or another helper program.
_READERS = (
    (rb"\xff\xd8\xff", "PIL.JpegImagePlugin", "JpegImageFile"),  # of an MPO, the main picture
    (rb"\x89PNG", "PIL.PngImagePlugin", "PngImageFile"),
    (rb"RIFF....WEBP", "PIL.WebPImagePlugin", "WebPImageFile"),
    (rb"....ftyp(.{4}){0,7}avi[fs]", "PIL.AvifImagePlugin", "AvifImageFile"),
    (rb"....ftyp(he[iv][cxms]|m[is]f1)", "pillow_heif", "HeifImageFile"),
    (rb"II[*+]\0|MM\0[*+]", "PIL.TiffImagePlugin", "TiffImageFile"),
    (rb"BM", "PIL.BmpImagePlugin", "BmpImageFile"),
    (rb"GIF8[79]a", "PIL.GifImagePlugin", "GifImageFile"),
    (rb"P[1-6][\s#]", "PIL.PpmImagePlugin", "PpmImageFile"),
)
_PILLOW_LIMIT = threading.Lock()

# Pillow warns of oddities in metadata that it then skips, as viewers do.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")


def read_picture(source: Any, frame: int | None = None) -> Picture:
    """`source` is a Path, a file's bytes, a PIL image or a uint8 array. Frames count from 0."""
    if isinstance(source, Picture):
        return source
    if isinstance(source, Path | bytes):
        with open_file(source) as file, _decoding():
            return _load(_open(file), frame, file)
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if not isinstance(source, Image.Image):
        kinds = "a path, file bytes, a PIL image or a NumPy array"
        raise InvalidArgument(f"an image is {kinds}, not {type(source).__name__}")
    with _decoding():
        return _load(source, frame, None)


def is_image_name(name: str) -> bool:
    """Whether a walk through a folder or archive takes this file. macOS leaves "._" twins."""
    path = PurePath(name)
    return bool(_IMAGE_NAME.fullmatch(path.suffix)) and not path.name.startswith("._")


def file_pixels(data: bytes, frame: int | None = None) -> int:
    """How many pixels a file has, from its header alone."""
    with _decoding():
        image = _open(open_file(data))
        if frame and image.format in ("TIFF", "HEIF"):  # their pages differ in size
            _pick_frame(image, frame)
        check_size(*image.size)
        return image.width * image.height


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise TooLarge(str(error)) from error
    except Exception as error:  # image libraries raise nearly every class on damaged files
        reason = " ".join(str(error).split()) or type(error).__name__
        raise BadImage(f"the image is damaged or unsupported: {reason}") from error


def _open(file: BinaryIO) -> ImageFile.ImageFile:
    file.seek(0)
    start = file.read(64)
    file.seek(0)
    for signature, module, reader in _READERS:
        if re.match(signature, start, re.DOTALL):
            image = getattr(import_module(module), reader)(file)
            check_size(*image.size)
            return image
    raise BadImage("not a JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP, GIF or PPM image")


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8:
        raise InvalidArgument(f"an image array must be uint8, 0 to 255, not {array.dtype}")
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (1, 3, 4)):
        raise InvalidArgument(
            f"an image array must be HxW, or HxWx1, HxWx3 or HxWx4 (channels last), not {array.shape}"
        )
    check_size(array.shape[1], array.shape[0])
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _pick_frame(image: Image.Image, frame: int | None) -> None:
    if frame is None and image.tell() and image.format != "HEIF":
        return  # the caller has already moved this PIL image to a frame
    frames = list(range(1 if image.format == "MPO" else getattr(image, "n_frames", 1)))
    if image.format == "TIFF":
        frames = [index for index in frames if not _is_preview(image, index)]
        if not frames:
            raise BadImage(
                "the file holds only previews that bsq can read: develop a camera raw file first"
            )
    if frame is None and len(frames) > 1:
        image.seek(0)
        raise BadImage(
            f"the image has {len(frames)} frames: pick one, from 0, with --frame (frame= in Python)"
        )
    if not 0 <= (frame or 0) < len(frames):
        raise InvalidArgument(f"there is no frame {frame}: the last is {len(frames) - 1}")
    image.seek(frames[frame or 0])


def _is_preview(image: Any, page: int) -> bool:
    image.seek(page)
    return bool(image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1)


def _load(image: Image.Image, frame: int | None, file: BinaryIO | None) -> Picture:
    _pick_frame(image, frame)
    check_size(*image.size)
    tiles = getattr(image, "tile", None)
    layout = str(tiles[0].args) if tiles and image.format == "PNG" else ""  # gone once loaded
    depth = _depth(image, layout)
    _decode(image)
    parts = metadata.read_parts(image)
    orientation = metadata.read_orientation(image)  # 1 for TIFF and HEIC, which turn as they load
    if layout == "RGB;16B" and "transparency" in image.info and file:
        _key_out_deep_colour(image, file)
    if layout in ("L;2", "L;4") and image.info.get("transparency", 255) < 2 ** int(layout[2]):
        image.info["transparency"] *= 255 // (2 ** int(layout[2]) - 1)
    mode, convert = colour.to_eight_bits(image, depth)
    if layout == "LA;16B":  # Pillow widens it to RGBA
        mode, convert = "LA", lambda piece: piece.convert("LA")
    notes = [f"{depth}-bit scaled to 8"] if depth > 8 else []
    if image.mode in ("CMYK", "LAB"):
        notes.append(f"{image.mode} converted to sRGB")
        parts.pop("icc_profile", None)
    return Picture(image, mode, convert, orientation, parts, notes)


def _depth(image: Any, layout: str) -> int:
    """Bits per sample in the file."""
    if image.format == "TIFF":
        return max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,)))
    if (
        image.format == "PPM"
        and image.mode == "RGB"
        and image.tile
        and image.tile[0].codec_name != "raw"
    ):
        return int(image.tile[0].args[-1]).bit_length()
    return 16 if "16" in layout or image.mode.startswith("I") else image.info.get("bit_depth", 8)


def _decode(image: Image.Image) -> None:
    """Our limit is higher than Pillow's, which is global: lift it only while a huge file loads."""
    if image.width * image.height <= (Image.MAX_IMAGE_PIXELS or 0) or image.format not in (
        "TIFF",
        "GIF",
    ):
        image.load()
        return
    with _PILLOW_LIMIT:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            image.load()
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _key_out_deep_colour(image: Image.Image, file: BinaryIO) -> None:
    """A 16-bit PNG's transparent colour must match in the low bytes too, which Pillow drops."""
    low = _open(file)
    low.tile = [tile._replace(args="RGB;16L") for tile in low.tile]
    key, opaque = image.info.pop("transparency"), Image.new("1", image.size)
    for half, shift in ((image, 8), (low, 0)):
        for band, value in zip(half.split(), key, strict=True):
            opaque.paste(
                1, mask=band.point([255 * (v != value >> shift & 255) for v in range(256)])
            )
    image.putalpha(opaque.convert("L"))
