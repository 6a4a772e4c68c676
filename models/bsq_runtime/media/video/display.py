"""A decoded frame as a player shows it: in sRGB, cropped, with square pixels, and upright."""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from bsq_runtime.limits import check_frame_size
from bsq_runtime.media import hdr, profiles
from bsq_runtime.media.colour import in_srgb
from bsq_runtime.media.picture import Picture
from bsq_runtime.media.video.containers import pyav

BT709, UNSPECIFIED, BT601, BT2020 = 1, 2, 6, 9  # as ITU-T H.273 numbers them
_WIDE = (BT2020, 11, 12)  # primaries. Players show those of standard definition as sRGB's


def accurately() -> Any:
    """FFmpeg's default repeats chroma samples, and rounds so as to darken."""
    how = pyav().video.reformatter.Interpolation
    return how.BICUBIC | how.FULL_CHR_H_INT | how.FULL_CHR_H_INP | how.ACCURATE_RND


class Display:
    """For one stream. All its frames come out the size of the first."""

    def __init__(self, stream: Any, note: Callable[[str], None]) -> None:
        self.note, self.reformatter = note, pyav().video.reformatter.VideoReformatter()
        self.aspect = float(stream.sample_aspect_ratio or 1)
        self.beside: dict[str, bytes] = stream.cctx.coded_side_data
        self.size: tuple[int, int] | None = None
        self.peak = 0.0
        if self.beside.keys() & {"spherical", "stereo_3d"}:
            self.note("360-degree or 3D layout dropped")

    def pixels(self, frame: Any) -> NDArray[np.uint8]:
        check_frame_size(frame.width, frame.height)
        pixels = self._cropped(self._in_srgb(frame))
        height, width = pixels.shape[:2]
        if (wanted := max(1, round(width * self.aspect))) != width:
            check_frame_size(wanted, height)
            image = Image.fromarray(pixels).resize((wanted, height), Image.Resampling.LANCZOS)
            pixels = np.asarray(image)
        pixels = self._upright(pixels, frame)
        self.size = self.size or (pixels.shape[1], pixels.shape[0])
        if pixels.shape[1::-1] == self.size:
            return pixels
        self.note("frames of other sizes scaled to the first's")
        return np.asarray(
            ImageOps.pad(Image.fromarray(pixels), self.size, Image.Resampling.LANCZOS)
        )

    def _in_srgb(self, frame: Any) -> NDArray[np.uint8]:
        cicp, layout = profiles.Cicp(frame.color_primaries, frame.color_trc), frame.format
        clear = layout.has_palette or any(each.is_alpha for each in layout.components)
        if frame.colorspace == UNSPECIFIED and not layout.is_rgb:  # as players guess it
            is_hd = max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) > 576
            is_hd &= not layout.name.startswith("yuvj")  # Motion JPEG
            frame.colorspace = BT2020 if cicp.primaries == BT2020 else BT709 if is_hd else BT601
        names = ("rgb48le", "rgba64le") if cicp.is_hdr else ("rgb24", "rgba")
        pixels = self.reformatter.reformat(
            frame,
            format=names[clear],
            interpolation=accurately(),
            src_color_range=frame.color_range,
            threads=1,
        ).to_ndarray()
        if cicp.is_hdr:
            self.note("HDR mapped to SDR")
            self.peak = self.peak or self._brightest(frame) / hdr.WHITE_NITS
            pixels = np.asarray(hdr.to_sdr(pixels, 2**16 - 1, cicp, False, self.peak))
        elif (depth := layout.components[0].bits) > 8:
            self.note(f"{depth}-bit scaled to 8")
        if cicp.primaries not in _WIDE:
            return pixels
        self.note("wide gamut converted to sRGB")
        image, profile = (
            Image.fromarray(pixels),
            profiles.build(cicp.chromaticities, profiles.SRGB_CURVE, False),
        )
        return np.asarray(
            in_srgb(Picture(image, image.mode, parts={"icc_profile": profile})).whole()
        )

    def _brightest(self, frame: Any) -> int:
        """In nits."""
        stated = (
            frame.side_data.get("CONTENT_LIGHT_LEVEL") if frame.color_trc == profiles.PQ else None
        )
        return (stated and struct.unpack_from("I", stated)[0]) or hdr.HLG_DISPLAY_NITS

    def _cropped(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """As the container asks. The decoder has done what the codec does."""
        top, bottom, left, right = struct.unpack(
            "<4I", self.beside.get("frame_cropping", bytes(16))
        )
        height, width = pixels.shape[:2]
        inside = pixels[top : max(0, height - bottom), left : max(0, width - right)]
        return inside if inside.size else pixels

    def _upright(self, pixels: NDArray[np.uint8], frame: Any) -> NDArray[np.uint8]:
        """The matrix takes (x, y) to (ax + cy, bx + dy), so it can mirror as well as turn."""
        if not (
            matrix := self.beside.get("display_matrix") or frame.side_data.get("DISPLAYMATRIX")
        ):
            return pixels
        a, b, _, c, d = struct.unpack_from("5i", matrix)
        if min(abs(a), abs(b)) > max(abs(a), abs(b)) / 100:
            self.note("turned by the nearest right angle")
        pixels, across, down = (pixels.swapaxes(0, 1), c, b) if abs(b) > abs(a) else (pixels, a, d)
        return pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
