"""Sound and subtitles: copied packet for packet where a container has a place for them, else converted."""

import heapq
import io
import math
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, BinaryIO

from bsq_runtime.media.video.containers import pyav
from bsq_runtime.media.video.times import Clock, exact

_CONVERTED_TO = {  # by muxer: the codecs for sound, and for subtitles that are text
    "mp4": ("aac", "mov_text"),
    "mov": ("aac", "mov_text"),
    "matroska": ("flac", "subrip"),
    "webm": ("libopus", "webvtt"),
}
_BOILERPLATE = re.compile(
    "major_brand|minor_version|compatible_brands|encoder|duration|handler_name|vendor_id|.*-eng",
    re.IGNORECASE,
)
PRIMING = Fraction(1, 10)  # seconds of sound before the start, which a decoder needs and hides
BITS_A_CHANNEL = 96_000  # a second, of converted sound


def is_cover(stream: Any) -> bool:
    return bool(stream.disposition & pyav().stream.Disposition.attached_pic)


def _tags(holder: Any) -> dict[str, str]:
    return {name: text for name, text in holder.items() if not _BOILERPLATE.fullmatch(name)}


def about(opened: Any, origin: Fraction) -> dict[str, Any]:
    """A container's tags, and its chapters in milliseconds."""
    chapters = []
    for chapter in opened.chapters():
        times = (chapter[edge] * exact(chapter["time_base"]) - origin for edge in ("start", "end"))
        edges = sorted(min(max(0, round(1000 * time)), 2**31 - 1) for time in times)
        chapters.append([*edges, _tags(chapter.get("metadata", {}))])
    found = {"tags": _tags(opened.metadata), "chapters": chapters}
    return {name: value for name, value in found.items() if value}


def fits(stream: Any, muxer: str) -> bool:
    """A muxer tells some of what it cannot hold only as it writes its header."""
    av = pyav()
    try:
        with av.open(io.BytesIO(), "w", muxer) as trial:
            if stream.type == "attachment":
                return muxer == "matroska"
            trial.add_stream_from_template(stream, opaque=True)
            trial.start_encoding()
    except (ValueError, av.FFmpegError):
        return False
    return True


def store(
    opened: Any, streams: list[Any], origin: Fraction, file: BinaryIO, strip: bool
) -> list[str]:
    """In a container like their own, so that their times stay exact. Returns notes."""
    kept = [each for each in streams if each.type in ("audio", "subtitle", "attachment")]
    chapters = pyav().stream.Discard.all  # how FFmpeg marks the track that it has read them from
    others = [each for each in streams if each not in kept and each.discard != chapters]
    notes = [f"{_name(each)} dropped" for each in others]
    if not any(each.cctx for each in kept):
        return notes + [f"{_name(each)} dropped" for each in kept]
    muxers = ("mp4", "mov", "matroska") if "mov" in opened.format.name else ("matroska", "mov")
    muxer = next((name for name in muxers if all(fits(each, name) for each in kept)), "matroska")
    with pyav().open(file, "w", muxer, container_options={"fflags": "+bitexact"}) as output:
        carrier = Carrier(opened, kept, output, origin, strip=strip)
        for packet in carrier.packets():
            output.mux(packet)
    return notes + carrier.notes


def _name(stream: Any) -> str:
    if stream.type == "video":
        return "cover picture" if is_cover(stream) else "further video track"
    kind = {"audio": "sound", "subtitle": "subtitles", "attachment": "attachment"}.get(stream.type)
    codec = f"{stream.cctx.codec.canonical_name} " if stream.cctx else ""
    return f"{codec}{kind}" if kind else "data track"


class Carrier:
    """Adds streams to `output`, and gives their packets for the `length` seconds from `origin`."""

    def __init__(
        self,
        opened: Any,
        streams: Sequence[Any],
        output: Any,
        origin: Fraction,
        length: Fraction | float = math.inf,
        strip: bool = False,
    ) -> None:
        self.opened, self.origin, self.length, self.notes = opened, origin, length, list[str]()
        self.targets: dict[int, Any] = {}
        self.converted: set[int] = set()
        self.muxer = output.format.name
        for stream in streams:
            if not (target := self._add(stream, output)):
                self.notes.append(f"{_name(stream)} dropped")
            elif stream.cctx:
                tags = {"language": stream.language or "und"} if strip else _tags(stream.metadata)
                target.metadata.update(tags)
                target.disposition, self.targets[stream.index] = stream.disposition, target

    def _add(self, stream: Any, output: Any) -> Any:
        if fits(stream, muxer := self.muxer):
            return output.add_stream_from_template(stream, opaque=True)
        if stream.cctx and stream.type == "audio" and stream.cctx.channels and stream.cctx.rate:
            codec, channels = _CONVERTED_TO[muxer][0], stream.cctx.channels
            target = output.add_stream(codec, stream.cctx.rate if codec == "flac" else 48_000)
            target.cctx.layout, target.cctx.bit_rate = f"{channels}c", BITS_A_CHANNEL * channels
            if codec == "flac" and (not stream.cctx.format or stream.cctx.format.bits > 16):
                target.cctx.format = "s32"
        elif stream.cctx and stream.cctx.codec.text_sub:
            target = output.add_stream(_CONVERTED_TO[muxer][1])
            stream.cctx.open(strict=False)
            target.cctx.subtitle_header = stream.cctx.subtitle_header
            target.cctx.time_base = Fraction(1, 1000)
        else:
            return None
        self.converted.add(stream.index)
        self.notes.append(f"{_name(stream)} converted to {target.cctx.codec.canonical_name}")
        return target

    def packets(self) -> Iterator[Any]:
        streams = [self.opened.streams[index] for index in self.targets]
        clocks = {each.index: Clock(exact(each.time_base), self.origin) for each in streams}
        for packet in self.opened.demux(streams) if streams else ():
            stream, target = packet.stream, self.targets[packet.stream.index]
            if packet.size and not self._place(packet, clocks[stream.index]):
                continue
            if stream.index in self.converted:
                try:
                    yield from _converted(packet, target)
                except pyav().InvalidDataError:  # such as a cue that is not UTF-8
                    self.notes.append(f"damaged parts of the {_name(stream)} dropped")
            elif packet.size:
                packet.stream = target
                yield packet

    def _place(self, packet: Any, clock: Clock) -> bool:
        """Whether it is wanted. A subtitle that began before the start is shown for what is left."""
        duration = packet.duration or 0
        if packet.stream.type == "audio":
            clock.due = (time := clock.place(packet.pts)) + duration
            early = clock.due * clock.base < -PRIMING
        else:
            time = (packet.pts or 0) - round(self.origin / clock.base)
            early = time < 0 and time + duration <= 0
            if packet.stream.name == "mov_text" and bytes(packet) == b"\0\0":
                return False  # it fills a gap between cues, as the muxer will again
            packet.duration = max(0, duration + min(0, time))
            time = max(time, clock.earliest or 0)
            clock.earliest = time + (
                self.muxer in ("mp4", "mov") and not early
            )  # one cue at a time
        packet.pts = packet.dts = time
        return not early and time * clock.base < self.length


def _converted(packet: Any, target: Any) -> Iterator[Any]:
    """An empty packet ends its stream."""
    if target.type == "audio":
        for frame in packet.decode() + [None] * (not packet.size):
            yield from target.encode(frame)
    elif packet.size and (cue := packet.stream.cctx.decode2(packet)) and len(cue):
        made = target.cctx.encode_subtitle(cue)
        made.stream, made.time_base, made.duration = target, packet.time_base, packet.duration
        made.pts = made.dts = packet.pts
        yield made


def interleaved(*runs: Iterator[Any]) -> Iterator[Any]:
    return heapq.merge(*runs, key=lambda packet: packet.pts * float(packet.time_base))
