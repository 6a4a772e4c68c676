"""The parts that travel beside the pixels, as bytes in a file or a message, and in `Image.info`."""

import json
import math
import struct
from typing import Any

from bsq_runtime.limits import MAX_PART_BYTES, check_bytes
from bsq_runtime.media import exif, profiles, xmp

Parts = dict[str, bytes]
Info = dict[Any, Any]
COLOUR = ("icc_profile", "png_colour")  # the picture is wrong without them
PRIVATE = ("exif", "xmp", "iptc", "comment", "text")  # what `strip` drops
NAMES = (*COLOUR, *PRIVATE, "dpi")
_AS_THEY_ARE = {*NAMES} - {"dpi", "text"}
_DPI = struct.Struct("<2f")
_IPTC_RESOURCE = b"8BIM\x04\x04"
# Text is in `info` under its own key, as Pillow has it, or behind a prefix if Pillow uses that key.
_ESCAPE = "text:"
_TAKEN = {*NAMES, "compression", "icc_profile_type", "XML:com.adobe.xmp", "Raw profile type exif"}
_TAKEN |= {
    "transparency",
    "gamma",
    "chromaticity",
    "srgb",
    "photoshop",
    "nclx_profile",
    "bit_depth",
}
_TAKEN -= {"comment", "text"}


def from_info(info: Info, mode: str, turned: bool = False) -> Parts:
    """They describe the picture alone, once it is upright. `turned` swaps its sides."""
    parts = of_decoded(info, mode)
    parts["exif"] = exif.upright(parts.get("exif", b""))
    if "xmp" in parts:
        parts["xmp"] = xmp.of_the_picture_alone(parts["xmp"])
    if turned and "dpi" in parts:
        parts["dpi"] = parts["dpi"][4:] + parts["dpi"][:4]
    return {name: part for name, part in parts.items() if part}


def of_decoded(info: Info, mode: str) -> Parts:
    """The inverse of `to_info`."""
    text = text_in(info)
    parts = {
        "icc_profile": _bytes(info.get("icc_profile")),
        "png_colour": _png_colour(info),
        "exif": raw_exif(info),
        "xmp": raw_xmp(info),
        "iptc": _iptc(info),
        "comment": _bytes(info.get("comment")),
        "text": json.dumps(text, ensure_ascii=False).encode(errors="replace") if text else b"",
    }
    for name, part in parts.items():
        check_bytes(f"the image's {name}", len(part), MAX_PART_BYTES)
    if parts["icc_profile"] == profiles.for_png(parts["png_colour"], mode):
        del parts["icc_profile"]
    if dpi := _plain_dpi(info.get("dpi")) or _plain_dpi(exif.resolution(parts["exif"])):
        parts["dpi"] = _DPI.pack(*dpi)
    return {name: part for name, part in parts.items() if part}


def to_store(parts: Parts, strip: bool) -> Parts:
    kept = {name: part for name, part in parts.items() if not (strip and name in PRIVATE)}
    if "dpi" in kept and _dpi_of(kept) == _plain_dpi(exif.resolution(kept.get("exif", b""))):
        del kept["dpi"]
    return kept


def to_info(parts: Parts, mode: str) -> Info:
    """A part that makes no sense is left out."""
    info: Info = {name: part for name, part in parts.items() if name in _AS_THEY_ARE}
    if profile := profiles.for_png(parts.get("png_colour", b""), mode):
        info.setdefault("icc_profile", profile)
    if dpi := _dpi_of(parts) or _plain_dpi(exif.resolution(parts.get("exif", b""))):
        info["dpi"] = dpi
    try:
        return text_to_info(json.loads(parts.get("text", b"{}"))) | info
    except (ValueError, AttributeError, RecursionError):
        return info


def text_to_info(text: dict[str, str]) -> Info:
    return {
        _ESCAPE * (key in _TAKEN or key.startswith(_ESCAPE)) + key: value
        for key, value in text.items()
        if isinstance(value, str)
    }


def text_in(info: Info) -> dict[str, str]:
    return {
        key.removeprefix(_ESCAPE): str(value)
        for key, value in info.items()
        if isinstance(key, str) and isinstance(value, str) and key not in _TAKEN
    }


def raw_exif(info: Info) -> bytes:
    if "exif" not in info and isinstance(text := info.get("Raw profile type exif"), str):
        return bytes.fromhex("".join(text.split("\n")[3:]))
    return _bytes(info.get("exif"))


def raw_xmp(info: Info) -> bytes:
    packet = info.get("xmp") or info.get("XML:com.adobe.xmp")
    return packet.encode() if isinstance(packet, str) else _bytes(packet)


def _bytes(value: Any) -> bytes:
    return bytes(value) if isinstance(value, bytes | bytearray | memoryview) else b""


def _png_colour(info: Info) -> bytes:
    """The body of a PNG's gAMA chunk, then that of its cHRM chunk if it has one."""
    if "png_colour" in info or "srgb" in info:  # sRGB overrides both, and is the default anyway
        return _bytes(info.get("png_colour"))
    numbers = [info.get("gamma", 0), *info.get("chromaticity", ())]
    return b"".join(round(n * 100_000).to_bytes(4, "big") for n in numbers) if any(numbers) else b""


def _iptc(info: Info) -> bytes:
    """Its records alone, which some writers wrap as a Photoshop resource."""
    resources = info.get("photoshop")
    data = _bytes(info.get("iptc") or (isinstance(resources, dict) and resources.get(0x404)))
    if not data.startswith((b"8BIM", b"Photoshop")):
        return data
    _, _, rest = data.partition(_IPTC_RESOURCE)
    at = rest[0] // 2 * 2 + 2 if rest else 0  # past its name
    return rest[at + 4 : at + 4 + int.from_bytes(rest[at : at + 4])]


def as_resource(iptc: bytes) -> bytes:
    return _IPTC_RESOURCE + bytes(2) + len(iptc).to_bytes(4) + iptc + bytes(len(iptc) % 2)


def _dpi_of(parts: Parts) -> exif.Dpi | None:
    return _plain_dpi(_DPI.unpack(parts["dpi"])) if len(parts.get("dpi", b"")) == 8 else None


def _plain_dpi(dpi: Any) -> exif.Dpi | None:
    """PNG counts whole dots a metre, so 300 comes back from it as 299.9994."""
    try:
        across, down = (
            float(round(n) if math.isclose(n, round(n), abs_tol=0.013) else round(n, 3))
            for n in map(float, dpi)
        )
    except (TypeError, ValueError, ArithmeticError):
        return None
    return (across, down) if min(across, down) > 1 and max(across, down) < 65_535 else None
