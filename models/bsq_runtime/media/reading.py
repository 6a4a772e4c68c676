"""The one place where image files, PIL images and arrays become a `Picture`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from bsq_runtime.errors import BadImage, Error, InvalidArgument, TooLarge
from bsq_runtime.files import open_file, read_start
from bsq_runtime.limits import check_size
from bsq_runtime.media import colour, exif, hdr, parts, pil_images, profiles, xmp
from bsq_runtime.media.picture import Picture
from bsq_runtime.media.pillow_settings import room_for, roomy, strict
from bsq_runtime.media.readers import open_reader
from bsq_runtime.media.readers.base import Facts, Reader

_IMAGE_NAME = re.compile(
    r"\.(jpe?g|jpe|jfif|mpo|a?png|webp|avif|hei[cf]|hif|jxl|jp[2fx]|j2[kc]|tiff?|bmp|gif|p[pgbn]m)",
    re.IGNORECASE,
)
_WIDENED = [min(max(round((level - 16) * 255 / 219), 0), 255) for level in range(256)]


def check_source(source: Any) -> None:
    if not isinstance(source, Path | bytes | Image.Image | np.ndarray | Picture):
        kinds = "a path, file bytes, an open file, a PIL image or a NumPy array"
        raise InvalidArgument(f"an image is {kinds}, not {type(source).__name__}")


def read_picture(source: Any, frame: int | None = None) -> Picture:
    """`source` is a Path, a file's bytes, a PIL image or a uint8 array. Frames count from 0."""
    check_source(source)
    if isinstance(source, Picture):
        return source
    if isinstance(source, Path | bytes):
        with open_file(source) as file, decoding():
            (reader := open_reader(file)).pick(frame)
            return _picture(reader.load(), reader.facts, reader)
    image = _from_array(source) if isinstance(source, np.ndarray) else source
    check_size(*image.size)
    with decoding():
        if twin := pil_images.unloaded_twin(image):
            return read_picture(twin.fp.getvalue(), image.tell() if frame is None else frame)
        return _picture(*pil_images.frame_of(image, frame), None)


def read_animation(source: Path | bytes) -> Iterator[tuple[Picture, parts.Info]]:
    """Each frame as it is shown, and what Pillow says of it."""
    with open_file(source) as file:
        with decoding():
            (first := open_reader(file)).pick(0)
            shared = first.load().info  # it checks the whole file, and then cannot go on
            frames = (reader := open_reader(file)).frames()
        shared.pop("transparency", None)
        for frame in frames[shared.get("default_image", False) :]:
            with decoding(), roomy():
                reader.image.seek(frame)
                check_size(*reader.image.size)
                image = reader.image.copy()
                image.info = shared | image.info
                picture = _picture(image, first.facts, None)
            yield picture, image.info


def frame_count(source: Path | bytes) -> int:
    with open_file(source) as file, decoding():
        return len(open_reader(file).frames())


def is_image_name(name: str) -> bool:
    """Whether a walk through a folder or archive takes this file. macOS leaves "._" twins."""
    path = PurePath(name)
    return bool(_IMAGE_NAME.fullmatch(path.suffix)) and not path.name.startswith("._")


def file_pixels(source: Path | bytes, frame: int | None = None) -> int:
    """How many pixels a file's picture has, from its headers alone."""
    with open_file(source) as file, decoding():
        return open_reader(file).pixels(frame)


def page_count(path: Path) -> int:
    """Of a TIFF file. Any other has one."""
    return frame_count(path) if read_start(path)[:2] in (b"II", b"MM") else 1


@contextmanager
def decoding() -> Iterator[None]:
    try:
        with strict():
            yield
    except (Error, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise TooLarge(f"the image is past the limit on pixels: {error}") from error
    except Exception as error:  # image libraries raise nearly every class on damaged files
        reason = " ".join(str(error).split()).partition(" Please build")[0] or type(error).__name__
        raise BadImage(f"the image is damaged or unsupported: {reason}") from error


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8:
        raise InvalidArgument(f"an image array must be uint8, 0 to 255, not {array.dtype}")
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (1, 3, 4)):
        raise InvalidArgument(
            f"an image array must be HxW, or HxWx1, HxWx3 or HxWx4 (channels last), not {array.shape}"
        )
    check_size(array.shape[1], array.shape[0])
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _picture(image: Image.Image, facts: Facts, reader: Reader | None) -> Picture:
    check_size(*image.size)
    info, orientation = dict(image.info), 1 if facts.upright else _orientation(image)
    picture = Picture(image, *colour.to_eight_bits(image, facts.depth))
    picture.inexact = [f"{facts.depth}-bit scaled to 8"] if facts.depth > 8 else []
    if image.mode in ("CMYK", "LAB"):
        picture.inexact.append(f"{image.mode} converted to sRGB")
        info.pop("icc_profile", None)
    _settle_colour(picture, info, facts, reader)
    if facts.crop:
        with room_for(image):
            picture.stored = picture.stored.crop(facts.crop)
    picture.orientation = orientation
    picture.parts = parts.from_info(info, picture.mode, turned=orientation > 4)
    lost = [*picture.inexact, *facts.lost, *xmp.announced(parts.raw_xmp(info))]
    picture.notes = list(dict.fromkeys(lost))
    return picture


def _orientation(image: Image.Image) -> int:
    tags = image._exif or exif.tags_of(parts.raw_exif(image.info))  # the first, if it was edited
    orientation = tags.get(Base.Orientation) or xmp.orientation(parts.raw_xmp(image.info))
    return int(orientation) if orientation and orientation in range(1, 9) else 1


def _settle_colour(picture: Picture, info: parts.Info, facts: Facts, reader: Reader | None) -> None:
    """Leave samples of the full range, whose colours are sRGB or else told by a profile."""
    stated = profiles.cicp_in(info.get("icc_profile") or b"")
    cicp, deep = facts.cicp or stated, facts.depth > 8
    relight = cicp and (cicp.is_hdr or (cicp.transfer == profiles.LINEAR and deep))
    if cicp and relight:
        samples = reader.deep_samples() if reader and deep else None
        values, top = samples or (np.asarray(picture.whole()), 255)
        image = hdr.to_sdr(values, top, cicp, facts.narrow)
        picture.stored, picture.mode, picture.convert = image, image.mode, lambda piece: piece
        picture.inexact += ["HDR mapped to SDR"] * cicp.is_hdr
    elif facts.narrow:
        clear, narrow = picture.mode.endswith("A"), picture.convert
        table = _WIDENED * (len(picture.mode) - clear) + list(range(256)) * clear
        picture.convert = lambda piece: narrow(piece).point(table)
    if facts.grey and picture.mode.startswith("RGB"):
        picture.mode, coloured = picture.mode.replace("RGB", "L"), picture.convert
        picture.convert = lambda piece: coloured(piece).convert(
            "LA" if "A" in picture.mode else "L"
        )
    if cicp and (relight or facts.cicp):
        curve = profiles.SRGB_CURVE if relight else cicp.curve
        info["icc_profile"] = profiles.build(cicp.chromaticities, curve, picture.mode[0] == "L")
        info["png_colour"] = b""
