"""The one place where files, arrays and sequences of pictures become a `Clip`."""

from collections.abc import Iterable, Iterator, Sized
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageSequence

from bsq_runtime.errors import BadImage, InvalidArgument
from bsq_runtime.files import read_start
from bsq_runtime.limits import check_frame_size
from bsq_runtime.media import pil_images
from bsq_runtime.media.colour import in_srgb
from bsq_runtime.media.picture import Picture
from bsq_runtime.media.readers import reader_for
from bsq_runtime.media.reading import frame_count, read_animation, read_picture
from bsq_runtime.media.video.clip import Clip, Frame
from bsq_runtime.media.video.containers import NAMED, container_of
from bsq_runtime.media.video.demuxing import Movie
from bsq_runtime.options import DEFAULT_FPS

_ANIMATED = (b"GIF8", b"RIFF", b"\x89PNG")
HASTY, INSTEAD = 10, 100  # browsers show a frame of up to 10 ms for 100


def open_clip(source: Any, fps: float | None = None, skip_damaged: bool = False) -> Clip:
    """`source` is a Path, a file's bytes, a uint8 array of frames, or an iterable of images."""
    if isinstance(source, Image.Image):
        file = getattr(source, "is_animated", False) and pil_images.file_behind(source)
        source = file or ImageSequence.Iterator(source)
    if not isinstance(source, Path | bytes):
        return Given(source, fps)
    if fps:
        raise InvalidArgument("a file has its own times: fps is for frames that have none")
    if reader_for(start := read_start(source)):
        return Animation(source)
    if container := container_of(start):
        return Movie(source, container, skip_damaged)
    raise BadImage(f"not an {NAMED} clip, nor an animated GIF, WebP or PNG")


def is_clip(source: Path | bytes) -> bool:
    """Whether a file is one, or an animation of several frames."""
    if reader_for(start := read_start(source)):
        return start.startswith(_ANIMATED) and frame_count(source) > 1
    return container_of(start) is not None


def frame_of(source: Path | bytes, number: int) -> np.ndarray:
    count = 0
    for count, frame in enumerate(open_clip(source).frames(), 1):
        if count > number:
            return frame.pixels
    raise InvalidArgument(f"there is no frame {number}: the last is {count - 1}")


def _shown(picture: Picture) -> np.ndarray:
    check_frame_size(*picture.size)
    image = in_srgb(picture).whole()
    return np.asarray(image.convert("RGBA" if image.mode.endswith("A") else "RGB"))


class Animation(Clip):
    """Read as its first frame would be as a picture, with the same checks and colours."""

    def __init__(self, source: Path | bytes) -> None:
        super().__init__()
        self.source, self.expected, self.tick = source, frame_count(source), Fraction(1, 60_000)
        self._is_gif = read_start(source).startswith(b"GIF8")

    def frames(self) -> Iterator[Frame]:
        time = Fraction(0)
        for picture, info in read_animation(self.source):
            delay = info.get("duration") or 0
            duration = self.tick * round(60 * (delay if delay > HASTY else INSTEAD))
            loop = info.get("loop")  # a GIF counts its repeats, and the others their plays
            if plays := 1 if loop is None else min(loop + (self._is_gif and loop > 0), 2**16):
                self.about["plays"] = plays
            self.note(*picture.notes)
            yield Frame(_shown(picture), time, duration)
            time += duration


class Given(Clip):
    """Without `fps`, a PIL image is shown for its `info["duration"]`, in milliseconds."""

    def __init__(self, images: Iterable[Any], fps: float | None) -> None:
        super().__init__()
        if not isinstance(images, Iterable):
            kinds = "a path, file bytes, an open file, an array of frames or an iterable of images"
            raise InvalidArgument(f"a clip is {kinds}, not {type(images).__name__}")
        if isinstance(images, np.ndarray) and images.ndim != 4:
            raise InvalidArgument(
                f"an array of frames must be NxHxWxC, with 1, 3 or 4 channels, not {images.shape}"
            )
        self.images, self.fps, self.once = (
            images,
            fps,
            not isinstance(images, np.ndarray | list | tuple),
        )
        self.expected = len(images) if isinstance(images, Sized) else 0
        self.tick = 1 / Fraction(fps).limit_denominator(1001) if fps else Fraction(1, 360_000)

    def frames(self) -> Iterator[Frame]:
        time, size = Fraction(0), None
        for number, image in enumerate(self.images):
            picture = read_picture(Path(image) if isinstance(image, str) else image)
            if picture.size != (size := size or picture.size):
                sizes = ("x".join(map(str, each)) for each in (picture.size, size))
                raise InvalidArgument("frame {} is {}, and the first is {}".format(number, *sizes))
            self.note(*picture.notes)
            yield Frame(_shown(picture), time, duration := self._duration(image))
            time += duration

    def _duration(self, image: Any) -> Fraction:
        delay = image.info.get("duration") if isinstance(image, Image.Image) else None
        if not (isinstance(delay, int | float) and 0 < delay < 1e9):
            delay = 1000 / DEFAULT_FPS
        return self.tick * (1 if self.fps else max(1, round(360 * delay)))


class Recorded(Clip):
    """A clip that comes only once, kept raw in `file` so that it can be read again."""

    def __init__(self, clip: Clip, file: BinaryIO) -> None:
        super().__init__()
        self.tick, self.notes, self.file = clip.tick, clip.notes, file
        self.times: list[tuple[Fraction, Fraction]] = []
        for pixels, time, duration in clip.frames():
            np.save(file, pixels)
            self.times.append((time, duration))

    def frames(self) -> Iterator[Frame]:
        self.file.seek(0)
        return (Frame(np.load(self.file), *times) for times in self.times)
