"""ICC profiles for colours that a file describes some other way, so that one mechanism handles all."""

import struct
from functools import lru_cache
from typing import NamedTuple

import numpy as np

Chromaticities = tuple[float, ...]  # x and y of white, red, green and blue
Curve = tuple[float, ...]  # a gamma, or the five numbers of ICC's curve with a linear toe

LINEAR, PQ, HLG = 8, 16, 18
SRGB_CURVE = (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
_D65, _C, _D50 = (0.3127, 0.329), (0.31, 0.316), (0.9642, 1.0, 0.8249)
SRGB = (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_PRIMARIES = {  # by their numbers in ITU-T H.273
    4: (*_C, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    6: (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    7: (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    8: (*_C, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    12: (*_D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    22: (*_D65, 0.63, 0.34, 0.295, 0.605, 0.155, 0.077),
}
_CURVES = {4: (2.2,), 5: (2.8,), LINEAR: (1.0,), 17: (2.6,)}  # viewers show BT.709's as sRGB's
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


class Cicp(NamedTuple):
    primaries: int
    transfer: int

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (PQ, HLG)

    @property
    def chromaticities(self) -> Chromaticities:
        return _PRIMARIES.get(self.primaries, SRGB)

    @property
    def curve(self) -> Curve:
        return _CURVES.get(self.transfer, SRGB_CURVE)


def srgb_signal(light: np.ndarray) -> np.ndarray:
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def cicp_in(profile: bytes) -> Cicp | None:
    """A profile's own statement of its code points, which is how it says HDR."""
    for at in range(132, min(132 + 12 * int.from_bytes(profile[128:132]), len(profile)), 12):
        if profile[at : at + 4] == b"cicp":
            start = int.from_bytes(profile[at + 4 : at + 8]) + 8
            return Cicp(*pair) if len(pair := profile[start : start + 2]) == 2 else None
    return None


def is_for_grey(profile: bytes) -> bool:
    return profile[16:20] == b"GRAY"


def of_png(colour: bytes) -> tuple[Chromaticities, Curve]:
    """From the bodies of gAMA and cHRM. What is near sRGB is how writers spell sRGB."""
    gamma, *points = (int.from_bytes(colour[at : at + 4]) / 1e5 for at in range(0, 36, 4))
    curve = (1 / gamma,) if 0.05 < gamma < 20 and abs(gamma - 1 / 2.2) > 0.006 else SRGB_CURVE
    usable = all(0 < y <= 1 for y in points[1::2]) and max(points) <= 1
    if not usable or np.allclose(points, SRGB, atol=0.002):
        return SRGB, curve
    spans = abs(np.linalg.det(_xyz(tuple(points))[:, 1:])) > 1e-3
    return tuple(points) if spans else SRGB, curve


def to_xyz(points: Chromaticities) -> np.ndarray:
    """The matrix from linear RGB."""
    white, primaries = np.split(_xyz(points), [1], 1)
    return primaries * np.linalg.solve(primaries, white).T


def _xyz(points: Chromaticities) -> np.ndarray:
    x, y = np.array(points).reshape(4, 2).T
    return np.stack([x / y, y / y, (1 - x - y) / y])


@lru_cache(maxsize=64)
def build(points: Chromaticities, curve: Curve, grey: bool) -> bytes:
    """An ICC 4 display profile. Empty for sRGB, which needs none."""
    if curve == SRGB_CURVE and (grey or points == SRGB):
        return b""
    matrix = to_xyz(points)
    gains = (_BRADFORD @ _D50) / (_BRADFORD @ matrix.sum(1))
    adapt = np.linalg.solve(_BRADFORD, gains[:, None] * _BRADFORD)
    tone = b"para" + struct.pack(">4xH2x", 0 if len(curve) == 1 else 3) + _fixed(curve)
    tags = {
        b"desc": _words("Grey" if grey else "RGB"),
        b"cprt": _words("CC0"),
        b"wtpt": b"XYZ \0\0\0\0" + _fixed(_D50),
        b"chad": b"sf32\0\0\0\0" + _fixed(adapt.ravel()),
    }
    for name, column in (
        [(b"k", ())] if grey else zip((b"r", b"g", b"b"), (adapt @ matrix).T, strict=True)
    ):
        tags[name + b"TRC"] = tone
        if not grey:
            tags[name + b"XYZ"] = b"XYZ \0\0\0\0" + _fixed(column)
    table, body = len(tags).to_bytes(4), b""
    for name, tag in tags.items():
        table += struct.pack(">4sII", name, 132 + 12 * len(tags) + len(body), len(tag))
        body += tag + bytes(-len(tag) % 4)
    space, size = b"GRAY" if grey else b"RGB ", 128 + len(table) + len(body)
    header = struct.pack(
        ">I4xI4s4s4s3H6x4s", size, 0x04300000, b"mntr", space, b"XYZ ", 2000, 1, 1, b"acsp"
    )
    return (header.ljust(68, b"\0") + _fixed(_D50)).ljust(128, b"\0") + table + body


def for_png(colour: bytes, mode: str) -> bytes:
    return build(*of_png(colour), mode.startswith("L")) if colour else b""


def _fixed(numbers: Curve | np.ndarray) -> bytes:
    return np.rint(np.clip(numbers, -32767, 32767) * 65536).astype(">i4").tobytes()


def _words(text: str) -> bytes:
    return (
        b"mluc"
        + struct.pack(">4xII4sII", 1, 12, b"enUS", 2 * len(text), 28)
        + text.encode("utf-16-be")
    )
