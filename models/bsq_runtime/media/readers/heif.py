"""AVIF and HEIC."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bsq_runtime.media import losses
from bsq_runtime.media.picture import Box
from bsq_runtime.media.profiles import Cicp
from bsq_runtime.media.readers.base import Facts, PagedReader, Reader, damaged, ends_in_zeros
from bsq_runtime.media.readers.boxes import boxes, find
from bsq_runtime.media.readers.heif_items import Item, read_items

_CODED = (b"av01", b"hvc1")  # their data ends with a set bit
_ZEROS = bytes(8)
GREY_MODES = ("L", "LA", "I;16")  # with alpha, grey comes as RGBA


class Avif(Reader):
    def _open(self) -> Any:
        from PIL.AvifImagePlugin import AvifImageFile

        return AvifImageFile(self.file)

    def load(self) -> Image.Image:
        item = _examine(self._whole(), self.facts, self.image.info)
        self.facts.narrow = False  # libavif has widened it
        if len(settings := item.find(b"av1C")) > 2:
            self.facts.depth = 12 if settings[2] & 0x20 else 10 if settings[2] & 0x40 else 8
            self.facts.grey = bool(settings[2] & 0x10)
        self.facts.crop = _clean_aperture(item.find(b"clap"), self.image.size)
        return super().load()

    def deep_samples(self) -> tuple[NDArray[Any], float]:
        from imagecodecs import avif_decode

        return avif_decode(self._whole(), self.frame), 2**self.facts.depth - 1


class Heic(PagedReader):
    def _open(self) -> Any:
        from pillow_heif import HeifImageFile

        return HeifImageFile(self.file)

    def load(self) -> Image.Image:
        info = self.image.info
        settings = _examine(self._whole(), self.facts, info).find(b"hvcC")
        monochrome = info["primary"] and len(settings) > 16 and not settings[16] & 3
        self.facts.grey = monochrome or self.image.mode in GREY_MODES
        if "nclx_profile" in info:  # this very frame's
            self.facts.cicp, self.facts.narrow = signalled(info)
        self.facts.narrow &= self.facts.grey  # libheif widens only colour
        self.facts.depth, self.facts.upright = info["bit_depth"], True
        return super().load()

    def deep_samples(self) -> tuple[NDArray[Any], float]:
        from pillow_heif import open_heif

        frame = open_heif(self._whole(), False)[self.frame]
        return np.array(frame), 65535  # a copy: the memory goes with `frame`


def signalled(info: dict[Any, Any]) -> tuple[Cicp, bool]:
    """From pillow-heif's `info`: the colours, and whether their range is narrow."""
    nclx = info["nclx_profile"]
    cicp = Cicp(nclx["color_primaries"], nclx["transfer_characteristics"])
    return cicp, not nclx["full_range_flag"]


def _examine(data: bytes, facts: Facts, info: dict[Any, Any]) -> Item:
    """Check the file, and note its colours and its extras. Returns the main picture's properties."""
    primary, items = read_items(data)
    _check_whole(data, items)
    plain = (item for item in items if item.type in _CODED and not item.find(b"auxC"))
    if primary.type not in _CODED:  # a grid may leave its description to its tiles
        primary.properties += next(plain, Item()).properties
    if len(nclx := primary.find(b"colr", b"nclx")) >= 11:
        primaries, transfer, _, flags = struct.unpack_from(">HHHB", nclx, 4)
        cicp, facts.narrow = Cicp(primaries, transfer), not flags & 0x80
        facts.cicp = cicp if cicp.is_hdr or not info.get("icc_profile") else None
    for item in items:
        role = item.find(b"auxC")[4:].lower()
        if item.type == b"tmap" or b"gainmap" in role or b"21496" in role:
            facts.lost.append(losses.GAIN_MAP)
        elif role and b"alpha" not in role and b"auxid:1" not in role:
            facts.lost.append(losses.DEPTH_MAP)
    if any(name == b"mpvd" for name, _ in boxes(data)) or b"MotionPhoto_Data" in data[-(2**16) :]:
        facts.lost.append(losses.VIDEO)
    return primary


def _check_whole(data: bytes, items: list[Item]) -> None:
    for item in items:
        for start, end in item.extents[-1:]:
            if end > len(data):
                raise damaged("it is cut short")
            blank = end - start > len(_ZEROS) and data.startswith(_ZEROS * 2, start)
            if blank or (item.type in _CODED and data.endswith(_ZEROS, start, end)):
                raise ends_in_zeros()
    if find(data, b"moov") and find(data, b"mdat")[-64:] == bytes(64):
        raise ends_in_zeros()


def _clean_aperture(body: bytes, size: tuple[int, int]) -> Box | None:
    """None if it does not fall on whole pixels inside the picture, as libavif has it."""
    if len(body) != 32 or not all((numbers := struct.unpack(">8i", body))[1::2]):
        return None
    width, height, across, down = (numbers[i] / numbers[i + 1] for i in range(0, 8, 2))
    left, top = (size[0] - width) / 2 + across, (size[1] - height) / 2 + down
    edges = (left, top, left + width, top + height)
    inside = 0 <= left < edges[2] <= size[0] and 0 <= top < edges[3] <= size[1]
    if not inside or any(edge % 1 for edge in edges):
        return None
    return int(left), int(top), int(edges[2]), int(edges[3])
