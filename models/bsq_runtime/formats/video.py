"""A .bsq file of a clip: an index, its sound and subtitles, then its groups of frames.

The index says where every chunk lies. So one can be read without the others, and damage to one,
even to its length, costs no other.
"""

import io
import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import accumulate, chain
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsq_runtime.errors import DamagedFile, Error, InvalidArgument, TooLarge
from bsq_runtime.formats import version2
from bsq_runtime.formats.container import HEADER_BYTES, read_header
from bsq_runtime.formats.contents import (
    Cursor,
    Header,
    Layout,
    damaged,
    deflate,
    inflate,
    leb128,
    sized,
)
from bsq_runtime.formats.version2 import RawChunk
from bsq_runtime.limits import MAX_FRAMES, MAX_PART_BYTES, check_bytes, check_frames

INDEX, TRACKS, GROUP = 6, 7, 8  # the types of chunk
TRACK_CHUNK_BYTES = 2**20
MAX_INDEX_BYTES = 2**27
MAX_TICKS = 2**31 - 1  # of a frame's duration, and of each term of a tick's length
MAX_START, MOST_IN_GROUP = 2**48, 255


class Entry(NamedTuple):
    """What the index says of a group."""

    frames: int
    setting: int
    alpha_bytes: int
    colour_bytes: int


class Group(NamedTuple):
    frames: int
    setting: int
    alpha: bytes  # empty if it is opaque
    colour: bytes

    @property
    def entry(self) -> Entry:
        return Entry(self.frames, self.setting, len(self.alpha), len(self.colour))


@dataclass
class Timeline:
    tick: Fraction  # in seconds
    edges: NDArray[np.int64]  # in ticks: each frame's time, then the end of the last

    @classmethod
    def of(cls, tick: Fraction, edges: Sequence[int]) -> "Timeline":
        """With the longest tick that will do; or in milliseconds, where that is too short to count in."""
        array = np.array(edges, np.int64)
        common = math.gcd(int(np.gcd.reduce(array)), tick.denominator)
        tick, array = tick * common, array // common
        if max(tick.denominator, np.diff(array).max()) > MAX_TICKS:
            steps = np.arange(len(array))
            rounded = np.rint(array * float(1000 * tick)).astype(np.int64)
            tick, array = Fraction(1, 1000), np.maximum.accumulate(rounded - steps) + steps
        if max(tick.numerator, np.diff(array).max()) > MAX_TICKS or array[0] >= MAX_START:
            raise TooLarge("a frame of the clip lasts for weeks, past what its file can say")
        return cls(tick, array)

    def time(self, frame: int) -> Fraction:
        return int(self.edges[frame]) * self.tick


@dataclass
class Index:
    entries: list[Entry]
    timeline: Timeline
    track_bytes: int = 0
    about: dict[str, Any] = field(
        default_factory=dict
    )  # its tags and chapters, and how often it plays

    def to_bytes(self) -> bytes:
        tick, edges = self.timeline.tick, self.timeline.edges
        numbers = (
            tick.numerator,
            tick.denominator,
            int(edges[0]),
            self.track_bytes,
            len(self.entries),
        )
        about = deflate(json.dumps(self.about).encode()) if self.about else b""
        durations = deflate(np.diff(edges).astype("<u4").tobytes())
        return b"".join([*map(leb128, chain(numbers, *self.entries)), sized(about), durations])

    @classmethod
    def parse(cls, data: bytes) -> "Index":
        cursor = Cursor(memoryview(data))
        numerator, denominator, first, track_bytes, groups = (cursor.number() for _ in range(5))
        entries = [
            Entry(*(cursor.number() for _ in range(4))) for _ in range(min(groups, MAX_FRAMES))
        ]
        about, count = cursor.sized(), sum(entry.frames for entry in entries)
        if not (
            0 < min(numerator, denominator) <= max(numerator, denominator) <= MAX_TICKS
            and groups <= count <= MAX_FRAMES
            and max(first, track_bytes) < MAX_START
            and all(0 < e.frames <= MOST_IN_GROUP and e.setting < 2**16 for e in entries)
            and entries
        ):
            raise damaged("its index makes no sense")
        durations = inflate(data[cursor.at :], 4 * count)
        steps = np.frombuffer(durations, "<u4", len(durations) // 4)
        if len(steps) != count or not 0 < steps.min() <= steps.max() <= MAX_TICKS:
            raise damaged("its index has the wrong times")
        edges = first + np.concatenate([[0], steps.cumsum(dtype=np.int64)])
        timeline = Timeline(Fraction(numerator, denominator), edges)
        return cls(entries, timeline, track_bytes, _about(inflate(about)) if about else {})

    def track_chunks(self) -> int:
        return -(-self.track_bytes // TRACK_CHUNK_BYTES)


def _about(text: bytes) -> dict[str, Any]:
    def are_words(tags: Any) -> bool:
        return all(isinstance(word, str) for word in (*tags.keys(), *tags.values()))

    try:
        about = json.loads(text)
        chapters = about.get("chapters", [])
        if (
            are_words(about.get("tags", {}))
            and about.get("plays", 0) in range(2**16 + 1)
            and all(0 <= start <= end < 2**31 and are_words(tags) for start, end, tags in chapters)
        ):
            return dict(about)
    except (ValueError, TypeError, AttributeError, RecursionError):
        pass
    raise damaged("its tags make no sense")


def _chunk_bytes(number: int, length: int) -> int:
    return 1 + len(leb128(number)) + len(leb128(length)) + length + 4


def _track_bytes(index: Index) -> int:
    """With their chunks' framing. These all have the number 0, so that the full ones are of one size."""
    full, rest = divmod(index.track_bytes, TRACK_CHUNK_BYTES)
    return full * _chunk_bytes(0, TRACK_CHUNK_BYTES) + (rest and _chunk_bytes(0, rest))


def _group_starts(index: Index, index_bytes: int) -> list[int]:
    """And then the end of the file."""
    lengths = (_chunk_bytes(n, e.alpha_bytes + e.colour_bytes) for n, e in enumerate(index.entries))
    first = HEADER_BYTES + _chunk_bytes(0, index_bytes) + _track_bytes(index)
    return list(accumulate(lengths, initial=first))


def file_bytes(index: Index) -> int:
    return _group_starts(index, len(index.to_bytes()))[-1]


def write(
    pack: str, size: tuple[int, int], index: Index, tracks: BinaryIO, groups: Iterable[Group]
) -> Iterator[bytes]:
    """The file, a chunk at a time."""
    mode = "RGBA" if any(entry.alpha_bytes for entry in index.entries) else "RGB"
    header = Header(version2.VERSION, pack, index.entries[0].setting, size, mode, Layout.VIDEO)
    check_bytes("the clip's tags", len(json.dumps(index.about)), MAX_PART_BYTES)
    chunks = chain(
        [RawChunk(INDEX, 0, index.to_bytes())],
        (RawChunk(TRACKS, 0, tracks.read(TRACK_CHUNK_BYTES)) for _ in range(index.track_chunks())),
        (RawChunk(GROUP, number, g.alpha + g.colour) for number, g in enumerate(groups)),
    )
    yield (start := version2.write_header(header))
    for place, chunk in enumerate(chunks):
        yield version2.seal(start, place, chunk, place == index.track_chunks() + len(index.entries))


def alone(pack: str, size: tuple[int, int], group: Group, fps: int) -> bytes:
    """A whole file of one group, which is how a group goes to and from an engine."""
    index = Index([group.entry], Timeline.of(Fraction(1, fps), range(group.frames + 1)))
    return b"".join(write(pack, size, index, io.BytesIO(), [group]))


def reason_of(error: DamagedFile) -> str:
    return str(error).removeprefix(str(damaged("")))


def is_video(start: bytes) -> bool:
    try:
        return read_header(start).layout == Layout.VIDEO
    except Error:
        return False


def frames_at_a_glance(data: bytes) -> int:
    """In a file's first group, unchecked, so that a server's main process never parses a whole index."""
    cursor = Cursor(memoryview(data), HEADER_BYTES + 2)
    return min([cursor.number() for _ in range(7)][-1], MOST_IN_GROUP)


class VideoFile:
    """Making one reads the index alone."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.length = file, file.seek(0, os.SEEK_END)
        start = self._read(0, HEADER_BYTES + 11)
        self.header, self._start = read_header(start), start[:HEADER_BYTES]
        if self.header.layout != Layout.VIDEO:
            raise InvalidArgument("the file holds no clip: use decompress")
        length = Cursor(memoryview(start), HEADER_BYTES + 2).number()
        data = length <= MAX_INDEX_BYTES and self._chunk(HEADER_BYTES, 0, INDEX, 0, length)
        if not data:
            raise damaged("its header or index is altered or cut short, so no frame can be found")
        self.index, self._tracks_at = Index.parse(data), HEADER_BYTES + _chunk_bytes(0, length)
        self._starts = _group_starts(self.index, length)
        self.firsts = list(accumulate((entry.frames for entry in self.index.entries), initial=0))
        self.count = self.firsts[-1]
        check_frames(max(e.frames for e in self.index.entries), self.header.size, MOST_IN_GROUP)

    def group(self, number: int) -> Group:
        frames, setting, alpha, colour = self.index.entries[number]
        place, last = 1 + self.index.track_chunks() + number, number == len(self.index.entries) - 1
        data = self._chunk(self._starts[number], place, GROUP, number, alpha + colour, last)
        if data is None:
            short = self.length < self._starts[number + 1]
            raise self.lost(number, "the file is cut short" if short else "their checksum is wrong")
        return Group(frames, setting, data[:alpha], data[alpha:])

    def lost(self, number: int, why: str) -> DamagedFile:
        first, end = self.firsts[number : number + 2]
        times = (f"{float(self.index.timeline.time(frame)):.3f}" for frame in (first, end))
        return damaged(f"frames {first} to {end - 1} ({' to '.join(times)} s) are lost: {why}")

    def tracks(self) -> Iterator[bytes]:
        """The file that holds the sound and subtitles, in pieces."""
        for done in range(self.index.track_chunks()):
            length = min(TRACK_CHUNK_BYTES, self.index.track_bytes - done * TRACK_CHUNK_BYTES)
            at = self._tracks_at + done * _chunk_bytes(0, TRACK_CHUNK_BYTES)
            if (data := self._chunk(at, 1 + done, TRACKS, 0, length)) is None:
                raise damaged("its sound and subtitles are lost")
            yield data

    def check_end(self) -> None:
        if self.length > self._starts[-1]:
            raise damaged("it goes on after its end")

    def check(self) -> None:
        """Every checksum. The error names the first few groups that are lost."""
        lost = []
        for number in range(len(self.index.entries)):
            try:
                self.group(number)
            except DamagedFile as error:
                lost.append(reason_of(error))
        if lost:
            more = [f"and {len(lost) - 3:,} more groups"] * (len(lost) > 3)
            raise damaged("; ".join(lost[:3] + more))
        for _ in self.tracks():
            pass
        self.check_end()

    def _read(self, at: int, count: int) -> bytes:
        self.file.seek(at)
        return self.file.read(count)

    def _chunk(
        self, at: int, place: int, type: int, number: int, length: int, last: bool = False
    ) -> bytes | None:
        """Its data, if the very bytes are there that a writer would have made of that."""
        if at + (count := _chunk_bytes(number, length)) > self.length:
            return None
        check_bytes("a group of frames", count)
        found = self._read(at, count)
        chunk = RawChunk(type, number, found[-4 - length : -4])
        return chunk.data if found == version2.seal(self._start, place, chunk, last) else None
