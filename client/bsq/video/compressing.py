"""A clip to a .bsq file. Coded groups wait in a temporary file, since the index comes first."""

import io
import math
import os
from array import array
from collections.abc import Container, Generator, Iterator
from contextlib import closing
from typing import Any, BinaryIO

import numpy as np

from bsq.video import targets
from bsq.video.calls import ClipCall, stacked, with_size
from bsq_runtime.errors import FileError, TooLarge
from bsq_runtime.files import scratch_file
from bsq_runtime.formats import video
from bsq_runtime.limits import MAX_FRAMES
from bsq_runtime.media.video.clip import Clip, Frame
from bsq_runtime.media.video.reading import Recorded, open_clip
from bsq_runtime.options import DEFAULT_QUALITY, Options
from bsq_runtime.video.cutting import VIDEO, group_length


def compress(call: ClipCall, source: Any, file: BinaryIO) -> None:
    options, pack = call.options, call.pack(VIDEO)
    pack.settle(Options(quality=DEFAULT_QUALITY))  # a wrong pack is refused before the clip is read
    clip = open_clip(source, options.fps, options.skip_damaged)
    with scratch_file() as tracks, scratch_file() as spool, scratch_file() as raw:
        clip.copy_tracks(tracks, options.strip)
        searches = options.size or options.bpp
        work = Work(call, pack.id, Recorded(clip, raw) if searches and clip.once else clip, spool)
        work.track_bytes = tracks.seek(0, os.SEEK_END)
        if searches:
            work.survey()
            targets.meet(work, options.byte_limit(work.count * math.prod(work.size)) or 0)
        else:
            for _ in work.code(options.quality or DEFAULT_QUALITY):
                pass
        tracks.seek(0)
        file.writelines(video.write(pack.id, work.size, work.index(), tracks, work.groups()))
    call.note(*clip.notes)


class Work:
    """Every coding of each group so far, and which of them the file would have now."""

    def __init__(self, call: ClipCall, pack: str, clip: Clip, spool: BinaryIO) -> None:
        self.call, self.pack, self.clip, self.spool = call, pack, clip, spool
        self.size, self.track_bytes = (0, 0), 0
        self.edges = array("q")  # empty until the clip has been read once
        self.codings: dict[tuple[int, float], tuple[video.Entry, int]] = {}  # and where it is
        self.qualities: dict[int, float] = {}  # by group

    @property
    def count(self) -> int:
        return len(self.edges) - 1

    @property
    def lengths(self) -> list[int]:
        length = group_length(self.size)
        return [min(length, self.count - first) for first in range(0, self.count, length)]

    def survey(self) -> None:
        self.size, frames = with_size(self._frames())
        for _ in frames:
            pass

    def _frames(self) -> Iterator[Frame]:
        edges, end = array("q"), 0
        for frame in self.clip.frames():
            edges.append(max(round(frame.time / self.clip.tick), edges[-1] + 1 if edges else 0))
            end = edges[-1] + max(1, round(frame.duration / self.clip.tick))
            if len(edges) > MAX_FRAMES:
                raise TooLarge(f"the clip is past the limit of {MAX_FRAMES:,} frames")
            yield frame
        edges.append(end)
        if self.edges and self.edges != edges:
            raise FileError("the clip changed while it was being read")
        self.edges = edges

    def code(self, quality: float, wanted: Container[int] | None = None) -> Generator[int]:
        """Gives those groups this quality, or all, and yields how many bytes each gains by it."""
        known = [
            n
            for n in range(len(self.lengths) if self.edges else 0)
            if wanted is None or n in wanted
        ]
        missing = {n for n in known if (n, quality) not in self.codings}
        yield from (self._take(number, quality) for number in known if number not in missing)
        if known and not missing:
            return

        def one(item: tuple[int, np.ndarray]) -> tuple[int, video.Group]:
            number, frames = item
            data = self.call.run(
                "compress_frames", frames, len(frames), model=self.pack, fine_quality=quality
            )
            return number, video.VideoFile(io.BytesIO(data)).group(0)

        self.size, frames = with_size(self._frames())
        length, lengths = group_length(self.size), self.lengths
        total = sum(lengths[number] for number in missing) or self.clip.expected
        groups = (
            each for each in enumerate(stacked(frames, length)) if each[0] in missing or not known
        )
        with closing(self.call.spread(one, groups, self.size, length, total)) as coded:
            for number, group in coded:
                self.codings[number, quality] = group.entry, self.spool.seek(0, os.SEEK_END)
                self.spool.writelines([group.alpha, group.colour])
                yield self._take(number, quality)

    def _take(self, number: int, quality: float) -> int:
        before, self.qualities[number] = self.bytes_of(number), quality
        return self.bytes_of(number) - before

    def bytes_of(self, number: int) -> int:
        if number not in self.qualities:
            return 0
        entry, _ = self.codings[number, self.qualities[number]]
        return entry.alpha_bytes + entry.colour_bytes

    def _chosen(self) -> list[tuple[video.Entry, int]]:
        return [self.codings[key] for key in sorted(self.qualities.items())]

    def index(self) -> video.Index:
        left_out = "tags" * self.call.options.strip
        about = {name: value for name, value in self.clip.about.items() if name != left_out}
        entries = [entry for entry, _ in self._chosen()]
        return video.Index(
            entries, video.Timeline.of(self.clip.tick, self.edges), self.track_bytes, about
        )

    def groups(self) -> Iterator[video.Group]:
        for (frames, setting, alpha, colour), at in self._chosen():
            self.spool.seek(at)
            yield video.Group(frames, setting, self.spool.read(alpha), self.spool.read(colour))
