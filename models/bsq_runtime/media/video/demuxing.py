"""A clip in a container: its frames and their times, through PyAV."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import chain, groupby
from pathlib import Path
from typing import Any, BinaryIO

from bsq_runtime.errors import BadImage
from bsq_runtime.files import START_BYTES, open_clip_file
from bsq_runtime.limits import check_frame_size
from bsq_runtime.media.video import tracks
from bsq_runtime.media.video.clip import Clip, Frame
from bsq_runtime.media.video.containers import demuxed, pyav
from bsq_runtime.media.video.display import Display
from bsq_runtime.media.video.times import Clock, exact
from bsq_runtime.options import DEFAULT_FPS

Timed = tuple[Any, Fraction, Fraction]  # PyAV's frame, its time and its duration
_BROADCAST = ("mpegts", "mpeg")  # a recording of these starts and ends anywhere, and has glitches
_WITH_ALPHA = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own decoders drop it


class Movie(Clip):
    def __init__(self, source: Path | bytes, container: str, skip_damaged: bool) -> None:
        super().__init__()
        self.source, self.container = source, container
        self.lenient = skip_damaged or container in _BROADCAST
        with open_clip_file(source) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 64))
            self._ends_in_zeros = container in ("avi", "matroska") and not any(file.read())
        with self._opened() as (opened, stream):
            if stream.cctx.width:
                check_frame_size(stream.cctx.width, stream.cctx.height)
            self.origin = _origin(opened, stream)
            self.tick = exact(stream.time_base) / 2  # a frame may be two fields
            rate = exact(stream.average_rate or stream.guessed_rate or DEFAULT_FPS)
            self.expected = stream.frames or round((opened.duration or 0) * rate / 10**6)
            self._usual = 1 / rate
            self.about = tracks.about(opened, self.origin)

    def _damaged(self, how: str) -> None:
        if not self.lenient:
            raise BadImage(
                f"the clip is damaged: {how}; --skip-damaged (skip_damaged=True in Python) takes what plays"
            )
        self.note("the original is damaged, and is kept as it plays")

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        with open_clip_file(self.source) as file, demuxed(file, self.container) as opened:
            moving = [each for each in opened.streams.video if not tracks.is_cover(each)]
            if not moving:
                raise BadImage("the file has no video in it")
            stream = best if (best := opened.streams.best("video")) in moving else moving[0]
            if not stream.cctx:
                raise BadImage("the clip's video is of a codec that cannot be decoded here")
            if _is_cut_short(file, self.container, opened):
                self._damaged("it is cut short, as an interrupted download is")
            yield opened, stream

    def copy_tracks(self, file: BinaryIO, strip: bool) -> None:
        with self._opened() as (opened, stream):
            others = [each for each in opened.streams if each is not stream]
            self.note(*tracks.store(opened, others, self.origin, file, strip))

    def frames(self) -> Iterator[Frame]:
        with self._opened() as (opened, stream):
            display = Display(stream, self.note)
            for (_, interlaced), run in groupby(self._timed(opened, stream), _layout):
                if interlaced:
                    self.note("deinterlaced to a frame for each field")
                for frame, time, duration in _fields(run, self.tick) if interlaced else run:
                    yield Frame(display.pixels(frame), time, duration)

    def _timed(self, opened: Any, stream: Any) -> Iterator[Timed]:
        """Few containers state durations. For the others FFmpeg's guess can be far too short."""
        base, guessed = exact(stream.time_base), self.container not in ("mov", "matroska")
        clock, gap, before = Clock(base, self.origin, earliest=0), 0, None
        for frame in self._decoded(opened, stream):
            time = clock.place(
                frame.pts if self.container == "avi" else frame.best_effort_timestamp
            )
            gap = gap if before is None else min(gap or time - before, time - before)
            duration = max(frame.duration, gap * guessed, 0) or max(1, round(self._usual / base))
            before, clock.due = time, time + duration
            yield frame, time * base, duration * base
        stated = (
            stream.duration * base if stream.duration else Fraction(opened.duration or 0, 10**6)
        )
        if self._ends_in_zeros and clock.due * base < stated - self.origin - self._usual:
            self._damaged("it ends in zeros, as an interrupted download does")

    def _decoded(self, opened: Any, stream: Any) -> Iterator[Any]:
        av, decoder, count, slots = pyav(), stream.cctx, 0, deque[int]()
        tags = {name.lower(): value for name, value in stream.metadata.items()}
        if tags.get("alpha_mode") == "1" and decoder.name in _WITH_ALPHA:
            decoder = av.CodecContext.create(_WITH_ALPHA[decoder.name], "r")
        decoder.thread_count = 1
        for packet in opened.demux(stream):
            frames, sound = [], False
            with suppress(av.InvalidDataError):
                frames = decoder.decode(packet)
                sound = not (
                    packet.is_corrupt or any(f.is_corrupt or f.decode_error_flags for f in frames)
                )
            # A clip that was cut without coding it again may start with frames that lack their past.
            if not sound and (count or packet.is_keyframe):
                self._damaged(f"frame {count}, or one just after it, does not decode")
            if self.container == "avi":
                _stamp(frames, packet, slots, decoder.reorder_depth)
            count += len(frames)
            yield from frames
        if not count:
            raise BadImage("the clip has no frame that can be decoded")


def _stamp(frames: list[Any], packet: Any, slots: deque[int], depth: int) -> None:
    """AVI times its packets, and not the frames that come out of them `depth` later, in another order."""
    if packet.size:
        slots.append(packet.dts)
        while len(slots) > depth + max(1, len(frames)):  # a packet that gave no frame
            slots.popleft()
    for frame in frames:
        frame.pts = slots.popleft() if slots else None


def _origin(opened: Any, video: Any) -> Fraction:
    """When its sound or its picture starts."""
    if opened.format.name == "avi":
        return Fraction(0)
    starts = [
        stream.start_time * exact(stream.time_base)
        for stream in (video, *opened.streams.audio, *opened.streams.subtitles)
        if stream.start_time is not None
    ]
    return max(Fraction(0), min(starts, default=Fraction(0)))


def _is_cut_short(file: BinaryIO, container: str, opened: Any) -> bool:
    """These demuxers just stop where such a file does."""
    here, length = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(START_BYTES)
    file.seek(here)
    if container == "mov":
        ends = (each.index_entries[-1] for each in opened.streams if len(each.index_entries))
        return any(entry.pos + entry.size > length for entry in ends)
    if container == "avi":
        return length < int.from_bytes(start[4:8], "little") < 2**32 - 1
    if container == "matroska" and (rest := start.partition(b"\x18\x53\x80\x67")[2]):  # its segment
        digits = 9 - rest[0].bit_length()
        stated = int.from_bytes(rest[:digits]) % 128**digits  # all ones if it is unknown
        return stated < 128**digits - 1 and len(start) - len(rest) + digits + stated > length
    return False


def _layout(timed: Timed) -> tuple[Any, bool]:
    frame = timed[0]
    return (frame.width, frame.height, frame.format.name), frame.interlaced_frame


def _fields(run: Iterable[Timed], tick: Fraction) -> Iterator[Timed]:
    """Interlaced frames as twice as many whole ones, so that none of their motion is lost."""
    av, times = pyav(), deque[tuple[Fraction, Fraction]]()
    first, graph = next(run := iter(run)), av.filter.Graph()
    graph.threads = 1
    source = graph.add_buffer(first[0], time_base=tick)
    graph.link_nodes(source, graph.add("bwdif", "mode=send_field"), graph.add("buffersink"))
    for timed in chain([first], run, [None]):
        if timed:
            _, time, duration = timed
            half = max(1, duration / tick // 2) * tick
            times += [(time, half), (time + half, max(tick, duration - half))]
        graph.push(timed and timed[0])
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield graph.pull(), *times.popleft()
