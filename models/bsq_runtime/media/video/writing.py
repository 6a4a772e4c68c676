"""Frames to an ordinary video file, with the sound and subtitles that came with them."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from bsq_runtime.errors import FileError
from bsq_runtime.files import scratch_file
from bsq_runtime.formats.contents import damaged
from bsq_runtime.media.video import tracks
from bsq_runtime.media.video.clip import Frame, over_white
from bsq_runtime.media.video.containers import container_of, demuxed, pyav
from bsq_runtime.media.video.display import BT709, accurately

MUXERS = {"mp4": "mp4", "mov": "mov", "mkv": "matroska", "webm": "webm"}  # by extension
QUALITY = 85  # high, so that it adds little to what bsq lost
LIMITED = 1  # FFmpeg's number for the range 16 to 235


@dataclass
class Film:
    """All that goes into a file."""

    frames: Generator[Frame]
    count: int
    size: tuple[int, int]
    tick: Fraction
    rate: Fraction  # on average
    clear: bool = False  # some frames have alpha
    about: dict[str, Any] = field(default_factory=dict)
    tracks: Callable[[], Iterable[bytes]] = tuple  # the file of its sound and subtitles, in pieces
    origin: Fraction = Fraction(0)  # the time that becomes 0
    length: Fraction | float = math.inf  # from there, of the tracks


@contextmanager
def opened_tracks(pieces: Iterable[bytes]) -> Iterator[Any]:
    """None if there are none."""
    with scratch_file() as file, ExitStack() as stack:
        file.writelines(pieces)
        file.seek(0)
        container = container_of(start := file.read(16))
        if start and container not in ("mov", "matroska"):
            raise damaged("its sound and subtitles are in no known container")
        yield container and stack.enter_context(demuxed(file, container))


def holds_tracks(extension: str, pieces: Iterable[bytes]) -> bool:
    with opened_tracks(pieces) as opened:
        return not opened or all(tracks.fits(each, MUXERS[extension]) for each in opened.streams)


def write_movie(film: Film, extension: str, file: BinaryIO, quality: int | None) -> list[str]:
    """Returns notes of what the format had no place for."""
    av, tags = pyav(), film.about.get("tags", {})
    is_iso = extension in ("mp4", "mov")
    options = {"movflags": "+use_metadata_tags"} if is_iso and "." in "".join(tags) else {}
    with opened_tracks(film.tracks()) as opened:
        try:
            with av.open(file, "w", MUXERS[extension], container_options=options) as output:
                output.metadata.update(tags)
                output.set_chapters(_chapters(film))
                stream = _add_video(output, film, extension, quality or QUALITY)
                carrier = tracks.Carrier(
                    opened, opened.streams if opened else (), output, film.origin, film.length
                )
                for packet in tracks.interleaved(_encoded(film, stream), carrier.packets()):
                    output.mux(packet)
        except av.FFmpegError as error:
            raise FileError(f"cannot write the clip as {extension}: {error.strerror}") from error
    return ["transparency flattened over white"] * (film.clear and is_iso) + carrier.notes


def _chapters(film: Film) -> list[dict[str, Any]]:
    kept = []
    for number, (start, end, tags) in enumerate(film.about.get("chapters", ()), 1):
        start, end = (
            round(min(max(0, at - 1000 * film.origin), 1000 * film.length)) for at in (start, end)
        )
        times = {"start": start, "end": end, "time_base": Fraction(1, 1000)}
        kept += [{"id": number, "metadata": tags} | times] * (start < end)
    return kept


def _add_video(output: Any, film: Film, extension: str, quality: int) -> Any:
    """H.264 has no odd sizes in 4:2:0, and no alpha."""
    options: dict[str, str] = {}
    if extension == "webm":
        codec, layout = "libvpx-vp9", "yuva420p" if film.clear else "yuv420p"
        options = {"crf": str(63 - quality * 11 // 20), "deadline": "realtime", "cpu-used": "6"}
    elif extension == "mkv" and film.clear:
        codec, layout = "ffv1", "bgra"
    else:  # with no frame out of order, each keeps its exact duration
        codec, layout = "libx264", "yuv444p" if (film.size[0] | film.size[1]) & 1 else "yuv420p"
        options = {"crf": str(50 - quality * 2 // 5), "preset": "veryfast", "bf": "0"}
    stream = output.add_stream(
        codec, film.rate.limit_denominator(1001) or 1, options, time_base=film.tick
    )
    encoder = stream.cctx
    (encoder.width, encoder.height), encoder.pix_fmt, encoder.thread_count = film.size, layout, 2
    if layout != "bgra":
        encoder.colorspace = encoder.color_primaries = encoder.color_trc = BT709
        encoder.color_range = LIMITED
    return stream


def _encoded(film: Film, stream: Any) -> Iterator[Any]:
    av, layout, durations = pyav(), stream.cctx.pix_fmt, dict[int, int]()
    reformatter = av.video.reformatter.VideoReformatter()
    colours = {} if layout == "bgra" else {"dst_colorspace": "ITU709", "dst_color_range": LIMITED}

    def prepared(frame: Frame) -> Any:
        pixels = np.ascontiguousarray(frame.pixels if "a" in layout else over_white(frame.pixels))
        whole = av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.shape[2] == 3 else "rgba")
        made = reformatter.reformat(
            whole, format=layout, interpolation=accurately(), threads=1, **colours
        )
        made.pts, made.time_base = int((frame.time - film.origin) / film.tick), film.tick
        durations[made.pts] = int(frame.duration / film.tick)
        return made

    for frame in chain(map(prepared, film.frames), [None]):
        for packet in stream.encode(frame):
            packet.duration = durations.pop(packet.pts, 0)
            yield packet
