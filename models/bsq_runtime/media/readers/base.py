"""What every reader does: open by the header, pick a frame, then check and decode."""

from dataclasses import dataclass, field
from typing import Any, BinaryIO

from numpy.typing import NDArray
from PIL import Image

from bsq_runtime.errors import BadImage, InvalidArgument
from bsq_runtime.limits import check_size
from bsq_runtime.media.picture import Box
from bsq_runtime.media.pillow_settings import room_for, roomy
from bsq_runtime.media.profiles import Cicp

ZERO_TAIL = bytes(16)


@dataclass
class Facts:
    """What a file says of its picture that `Image.info` does not."""

    depth: int = 8  # bits per sample
    cicp: Cicp | None = None  # when it is there, it overrules a profile
    narrow: bool = False  # the decoded samples run from 16 to 235
    grey: bool = False  # though it may be decoded as RGB
    upright: bool = False  # its library has turned it, or its format ignores EXIF's turn
    crop: Box | None = None
    lost: list[str] = field(default_factory=list)


class Reader:
    """Making one reads headers only."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.facts, self.frame = file, Facts(), 0
        with roomy():
            self.image = self._open()

    def _open(self) -> Any:
        raise NotImplementedError

    def frames(self) -> list[int]:
        """Pillow's numbers for the pictures that a user may pick."""
        return list(range(getattr(self.image, "n_frames", 1)))

    def pick(self, frame: int | None) -> None:
        with roomy():
            check_size(*self.image.size)
            self.frame = choose_frame(self.frames(), frame)
            self.image.seek(self.frame)
        check_size(*self.image.size)

    def pixels(self, frame: int | None) -> int:
        """Of that frame, without decoding those before it."""
        check_size(*self.image.size)
        return int(self.image.width * self.image.height)

    def load(self) -> Image.Image:
        """The picked frame, with its metadata in `info`. It completes `facts`."""
        with room_for(self.image):
            self.image.load()
        return self.image

    def deep_samples(self) -> tuple[NDArray[Any], float] | None:
        """Past 8 bits: the same picture as (height, width[, channels]), and its value for white."""
        return None

    def _whole(self) -> bytes:
        self.file.seek(0)
        return self.file.read()


class PagedReader(Reader):
    """Its frames differ in size, and each can be reached without decoding."""

    def pixels(self, frame: int | None) -> int:
        self.pick(frame)
        return super().pixels(frame)


def choose_frame(frames: list[int], frame: int | None) -> int:
    if frame is None and len(frames) > 1:
        raise several_frames(len(frames))
    if (frame or 0) >= len(frames):
        raise InvalidArgument(f"there is no frame {frame}: the last is {len(frames) - 1}")
    return frames[frame or 0]


def several_frames(count: object) -> BadImage:
    return BadImage(
        f"the image has {count} frames: pick one, from 0, with --frame (frame= in Python); "
        "compress_video takes all of an animated GIF, WebP or PNG"
    )


def damaged(how: str) -> BadImage:
    return BadImage(f"the image is damaged: {how}")


def ends_in_zeros() -> BadImage:
    return damaged("its picture data ends in zeros, as an interrupted download does")
