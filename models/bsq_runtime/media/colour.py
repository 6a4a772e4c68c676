"""From any of Pillow's modes to 8-bit grey or RGB, with or without alpha; and from there to sRGB."""

import io
from dataclasses import replace

import numpy as np
from PIL import Image, ImageCms
from PIL.ExifTags import Base

from bsq_runtime.errors import BadImage
from bsq_runtime.media.picture import Convert, Picture
from bsq_runtime.media.profiles import for_png


def to_eight_bits(image: Image.Image, depth: int) -> tuple[str, Convert]:
    """The mode that `image` is kept in, and the function that takes a piece of it there."""
    clear = image.has_transparency_data
    tags = getattr(image, "tag_v2", {})
    if image.mode.startswith("I") and depth <= 16 and 2 not in tags.get(Base.SampleFormat, ()):
        white_is_zero = tags.get(Base.PhotometricInterpretation) == 0  # Pillow heeds it to 8 bits
        depth = depth if tags else 16  # other readers fill the 16 bits
        return "L" + "A" * clear, lambda piece: _scale_grey(piece, depth, white_is_zero)
    if image.mode in ("I", "F"):
        raise BadImage(
            "signed, 32-bit and floating-point samples have no set range: save as 16-bit"
        )
    if image.mode == "LAB":
        return "RGB", _transform(ImageCms.createProfile("LAB"), "LAB")
    profile = image.info.get("icc_profile") or b""
    if image.mode == "CMYK" and (convert := _profile_transform(profile, "CMYK")):
        return "RGB", convert
    mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * clear
    return mode, lambda piece: piece if piece.mode == mode else piece.convert(mode)


def _scale_grey(piece: Image.Image, depth: int, white_is_zero: bool) -> Image.Image:
    samples, top = np.asarray(piece).astype(np.int32), 2**depth - 1
    if samples.min() < 0 or samples.max() > top:
        raise BadImage(f"samples lie outside the {depth}-bit range 0 to {top}")
    light = top - samples if white_is_zero else samples
    grey = Image.fromarray(((light * 255 + top // 2) // top).astype(np.uint8))
    if "transparency" in piece.info:
        grey.putalpha(Image.fromarray(samples != piece.info["transparency"]))
    return grey


def _transform(profile: ImageCms.core.CmsProfile | io.BytesIO, mode: str) -> Convert:
    transform = ImageCms.buildTransform(
        profile,
        ImageCms.createProfile("sRGB"),
        mode,
        "RGB",
        flags=ImageCms.Flags.NOCACHE,  # tiles are converted on several threads
    )
    return transform.apply


def _profile_transform(profile: bytes, mode: str) -> Convert | None:
    """None if there is no profile, or one that viewers ignore: broken, or for another mode."""
    try:
        return _transform(io.BytesIO(profile), mode) if profile else None
    except ImageCms.PyCMSError:
        return None


def in_srgb(picture: Picture) -> Picture:
    """The picture with its colours converted, its alpha, and no parts."""
    colours, parts = picture.mode.removesuffix("A"), picture.parts
    profile = parts.get("icc_profile") or for_png(parts.get("png_colour", b""), colours)
    if not (to_srgb := _profile_transform(profile, colours)):
        return replace(picture, parts={})

    def convert(piece: Image.Image) -> Image.Image:
        piece = picture.convert(piece)
        result = to_srgb(piece if piece.mode == colours else piece.convert(colours))
        if piece.mode != colours:
            result.putalpha(piece.getchannel("A"))
        return result

    return replace(picture, mode="RGB" + picture.mode[len(colours) :], convert=convert, parts={})


def as_viewed(picture: Picture) -> Picture:
    """The picture in sRGB, over white, with no parts."""
    picture = in_srgb(picture)

    def convert(piece: Image.Image) -> Image.Image:
        piece = picture.convert(piece)
        plain = piece if piece.mode == "RGB" else piece.convert("RGB")
        if not piece.mode.endswith("A"):
            return plain
        return Image.composite(plain, Image.new("RGB", piece.size, "white"), piece.getchannel("A"))

    return replace(picture, mode="RGB", convert=convert)
