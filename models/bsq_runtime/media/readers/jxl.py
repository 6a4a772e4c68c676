"""JPEG XL. The decoder's binding has no way to read a header alone, so that is done here."""

import io
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.limits import MAX_PART_BYTES, check_size
from bsq_runtime.media import losses
from bsq_runtime.media.picture import from_samples
from bsq_runtime.media.profiles import Cicp, cicp_in
from bsq_runtime.media.readers.base import Reader, choose_frame, damaged, several_frames
from bsq_runtime.media.readers.boxes import boxes
from bsq_runtime.media.readers.jpeg import Jpeg

_BARE, SRGB_CICP = b"\xff\x0a", Cicp(1, 13)
_RATIOS = (None, (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
# The four ways in which each number may be written: (bits, what is added to them).
_SIDE = ((9, 1), (13, 1), (18, 1), (30, 1))
_PREVIEW_EIGHTHS = ((0, 16), (0, 32), (5, 1), (9, 33))
_PREVIEW_SIDE = ((6, 1), (8, 65), (10, 321), (12, 1345))
_WHOLE_DEPTH, _FLOAT_DEPTH = ((0, 8), (0, 10), (0, 12), (6, 1)), ((0, 32), (0, 16), (0, 24), (6, 1))
_ANIMATION = (  # its tick as a fraction, and its loops
    ((0, 100), (0, 1000), (10, 1), (30, 1)),
    ((0, 1), (0, 1001), (8, 1), (10, 1)),
    ((0, 0), (3, 0), (16, 0), (32, 0)),
)


class Header(NamedTuple):
    size: tuple[int, int]
    depth: int = 8
    animated: bool = False


class _Bits:
    def __init__(self, data: bytes) -> None:
        self.rest = int.from_bytes(data, "little")

    def take(self, count: int) -> int:
        self.rest, value = divmod(self.rest, 2**count)
        return value

    def number(self, ways: tuple[tuple[int, int], ...]) -> int:
        count, least = ways[self.take(2)]
        return least + self.take(count)

    def size(self, preview: bool = False) -> tuple[int, int]:
        eighths = self.take(1)

        def side() -> int:
            if preview:
                return 8 * self.number(_PREVIEW_EIGHTHS) if eighths else self.number(_PREVIEW_SIDE)
            return 8 * (self.take(5) + 1) if eighths else self.number(_SIDE)

        height, ratio = side(), _RATIOS[self.take(3)]
        return height * ratio[0] // ratio[1] if ratio else side(), height


def read_header(data: bytes) -> Header:
    if not data.startswith(_BARE):
        skipped = {b"jxlc": 0, b"jxlp": 4}
        pieces = (body[skipped[name] :][:64] for name, body in boxes(data) if name in skipped)
        data = b"".join(pieces)
    if not data.startswith(_BARE):
        raise damaged("it holds no picture")
    bits = _Bits(data[2:64])
    size = bits.size()
    if bits.take(1):  # all else is at its default
        return Header(size)
    animated = False
    if bits.take(1):
        bits.take(3)  # its orientation, which the decoder applies
        for preview in (False, True):
            if bits.take(1):
                bits.size(preview)
        if animated := bool(bits.take(1)):
            for ways in _ANIMATION:
                bits.number(ways)
            bits.take(1)
    depth = bits.number(_FLOAT_DEPTH if bits.take(1) else _WHOLE_DEPTH)
    return Header(size, max(8, depth), animated)


class JpegXl(Reader):
    def _open(self) -> Any:
        self.header = read_header(self._whole())

    def pixels(self, frame: int | None) -> int:
        check_size(*self.header.size)
        return self.header.size[0] * self.header.size[1]

    def pick(self, frame: int | None) -> None:
        check_size(*self.header.size)
        if self.header.animated and frame is None:
            raise several_frames("several")
        self.frame = frame or 0 if self.header.animated else choose_frame([0], frame)

    def load(self) -> Image.Image:
        from pillow_jxl import Decoder

        data = self._whole()
        was_jpeg, layout, samples, profile, *_ = Decoder(num_threads=1)(data)
        if was_jpeg:
            (jpeg := Jpeg(io.BytesIO(samples))).pick(None)
            self.facts = jpeg.facts
            return jpeg.load()
        self.facts.depth, self.facts.upright = self.header.depth, True
        if self.header.depth > 8 or self.header.animated:  # which that binding gets wrong
            del samples
            image = from_samples(*self.deep_samples())
        else:
            image = Image.frombytes(layout.mode, (layout.width, layout.height), samples)
        if (cicp := cicp_in(profile := bytes(profile or b""))) == SRGB_CICP:
            self.facts.cicp = cicp  # the decoder makes a profile even for sRGB
        image.info["icc_profile"] = profile
        image.info.update(() if data[:2] == _BARE else self._metadata(data).items())
        return image

    def deep_samples(self) -> tuple[NDArray[Any], float]:
        from imagecodecs import jpegxl_decode

        samples = jpegxl_decode(self._whole(), 0, numthreads=1)
        if self.frame:  # for a frame that is not there, it leaves its output as it was
            octets = samples.view(np.uint8).ravel()
            octets[:] = before = np.frombuffer(
                np.random.default_rng(0).bytes(len(octets)), np.uint8
            )
            jpegxl_decode(self._whole(), min(self.frame, 2**31 - 1), numthreads=1, out=samples)
            if np.array_equal(octets, before):
                raise InvalidArgument(f"there is no frame {self.frame}")
        return samples, 1 if samples.dtype.kind == "f" else 2**self.facts.depth - 1

    def _metadata(self, data: bytes) -> dict[str, bytes]:
        from imagecodecs import brotli_decode

        found = {}
        for name, view in boxes(data):
            packed = name == b"brob"
            if (name := bytes(view[:4]) if packed else name) == b"jhgm":
                self.facts.lost.append(losses.GAIN_MAP)
            elif name in (b"Exif", b"xml ") and name not in found:
                found[name] = bytes(brotli_decode(view[4:], out=MAX_PART_BYTES) if packed else view)
        exif = found.get(b"Exif", b"")
        return {"exif": exif[4 + int.from_bytes(exif[:4]) :], "xmp": found.get(b"xml ", b"")}
