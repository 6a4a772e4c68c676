"""A clip as its viewer shows it, handed out one frame at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bsq_runtime.media.colour import as_viewed
from bsq_runtime.media.picture import Picture


class Frame(NamedTuple):
    pixels: NDArray[np.uint8]  # (height, width, 3 or 4): sRGB, upright and square
    time: Fraction  # in seconds from the start of the clip, and later than the frame's before
    duration: Fraction


def over_white(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if pixels.shape[2] == 3:
        return pixels
    return np.asarray(as_viewed(Picture(Image.fromarray(pixels), "RGBA")).whole())


class Clip(ABC):
    """What it says of itself is complete once its frames have been read."""

    def __init__(self) -> None:
        self.tick = Fraction(1, 1000)  # times are whole multiples of this
        self.expected = 0  # about how many frames, for a progress bar
        self.about: dict[str, Any] = {}  # as a .bsq file's index keeps it
        self.notes: dict[str, None] = {}  # what the user should know was lost, in order
        self.once = False  # its frames cannot be read again

    @abstractmethod
    def frames(self) -> Iterator[Frame]:
        """Each is valid until the next is taken."""

    def copy_tracks(self, file: BinaryIO, strip: bool) -> None:  # noqa: B027
        """Write its sound and subtitles, if it has any, as a file of their own."""

    def note(self, *notes: str) -> None:
        self.notes.update(dict.fromkeys(notes))
