"""A clip's .bsq file to frames. Only the groups that are needed are read."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from fractions import Fraction

import numpy as np

from bsq.video.calls import ClipCall, with_alpha
from bsq_runtime.errors import DamagedFile, InvalidArgument
from bsq_runtime.formats import video
from bsq_runtime.media.video.clip import Frame
from bsq_runtime.media.video.writing import Film
from bsq_runtime.options import DEFAULT_FPS, SLACK

_WAY_ROUND = "--skip-damaged (skip_damaged=True in Python) gives the rest"


def film_of(call: ClipCall, file: video.VideoFile) -> Film:
    options, index, timeline = call.options, file.index, file.index.timeline
    if options.fps:
        raise InvalidArgument("the file has its own times: fps is for tokens, which have none")
    first, end = (
        bisect_left(range(file.count), time - SLACK, key=lambda frame: float(timeline.time(frame)))
        for time in (options.start or 0, options.end or math.inf)
    )
    rate = file.count / (timeline.time(file.count) - timeline.time(0))
    film = Film(_frames(call, file, first, end), end - first, file.header.size, timeline.tick, rate)
    origin = timeline.time(first) if first else Fraction(0)
    length = timeline.time(end) - origin if end < file.count else math.inf
    film = replace(
        film, clear=file.header.mode == "RGBA", about=index.about, origin=origin, length=length
    )
    return replace(film, tracks=lambda: _tracks(call, file))


def _tracks(call: ClipCall, file: video.VideoFile) -> Iterator[bytes]:
    try:
        for _ in file.tracks():  # none of it is handed on unless all is sound
            pass
    except DamagedFile as error:
        _survive(call, error)
    else:
        yield from file.tracks()


def _survive(call: ClipCall, error: DamagedFile) -> None:
    if not call.options.skip_damaged:
        raise DamagedFile(f"{error}; {_WAY_ROUND}") from error
    call.note(str(error))


def _frames(call: ClipCall, file: video.VideoFile, first: int, end: int) -> Generator[Frame]:
    header, time, firsts = file.header, file.index.timeline.time, file.firsts
    numbers = (
        range(bisect_right(firsts, first) - 1, bisect_left(firsts, end))
        if first < end
        else range(0)
    )

    def read(number: int) -> tuple[int, video.Group | DamagedFile]:
        try:
            return number, file.group(number)
        except DamagedFile as error:
            return number, error  # it is raised in its turn

    def decode(item: tuple[int, video.Group | DamagedFile]) -> np.ndarray | DamagedFile:
        number, group = item
        if isinstance(group, DamagedFile):
            return group
        data = video.alone(header.pack, header.size, group, DEFAULT_FPS)
        try:
            return call.run("decompress_frames", data, group.frames, model=call.options.model)
        except DamagedFile as error:
            if not str(error).startswith("the .bsq file"):
                raise  # it is the pack
            return file.lost(number, video.reason_of(error))

    def shown(number: int, group: np.ndarray | DamagedFile) -> Iterator[Frame]:
        if isinstance(group, DamagedFile):
            _survive(call, group)
            return
        for frame in range(max(first, firsts[number]), min(end, firsts[number + 1])):
            pixels = group[
                frame - firsts[number]
            ]  # copied, so that no frame keeps its group in memory
            pixels = with_alpha(pixels) if header.mode == "RGBA" else pixels.copy()
            yield Frame(pixels, time(frame), time(frame + 1) - time(frame))

    length, total = (
        max(entry.frames for entry in file.index.entries),
        firsts[numbers.stop] - firsts[numbers.start],
    )
    with closing(call.spread(decode, map(read, numbers), header.size, length, total)) as groups:
        for number in numbers:
            yield from shown(number, next(groups))
