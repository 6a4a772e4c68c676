"""The operations. The embedded client and the server both run this one object."""

import io
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from bsq_runtime import VERSION
from bsq_runtime.errors import InvalidArgument
from bsq_runtime.formats import container
from bsq_runtime.formats.contents import TILE, Contents, damaged
from bsq_runtime.formats.video import VideoFile
from bsq_runtime.jobs import Info, Job, Progress, Result
from bsq_runtime.limits import MAX_FILE_BYTES, MAX_PIXELS, check_frames, check_size
from bsq_runtime.media.colour import as_viewed
from bsq_runtime.media.picture import Picture
from bsq_runtime.media.reading import read_picture
from bsq_runtime.media.writing import image_file
from bsq_runtime.networks.sessions import Runner, Sessions
from bsq_runtime.networks.windowed import Windowed
from bsq_runtime.packs.catalog import Catalog
from bsq_runtime.packs.kinds import CAUSAL, MOTION, SCALES, Kind
from bsq_runtime.packs.pack import Pack
from bsq_runtime.stills.decode import assemble, decode_picture, decode_tokens
from bsq_runtime.stills.encode import encode_picture
from bsq_runtime.stills.one_grid import OneGrid
from bsq_runtime.stills.pipeline import Pipeline
from bsq_runtime.stills.scales import Scales
from bsq_runtime.tokens import Tokens
from bsq_runtime.video.causal import Causal
from bsq_runtime.video.clips import detokenize_run, tokenize_run
from bsq_runtime.video.cutting import CLIPS, VIDEO, run_length
from bsq_runtime.video.groups import LONGEST_GROUP, GroupCoder
from bsq_runtime.video.layers import decode_frames, encode_frames, opaque, size_of

MAX_TILES_AT_ONCE = 2  # a third would take working memory past 500 MB; further cores share these
_PIPELINES: dict[Kind, type[Scales | OneGrid]] = {SCALES: Scales, CAUSAL: Causal}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe(catalog: Catalog, device: str) -> Info:
    packs = tuple(pack.info for pack in catalog.everything())
    return Info(VERSION, device, packs, MAX_PIXELS, MAX_FILE_BYTES)


class Engine:
    def __init__(self, catalog: Catalog, threads: int, gpu: Runner | None = None) -> None:
        self.catalog, self.threads, self.gpu = catalog, threads, gpu
        self._sessions = cache(Sessions)  # by number of threads

    def run(self, job: Job, progress: Progress = lambda done, total: None) -> Result:
        result: Result = getattr(self, f"_{job.operation}")(job, progress)
        if job.options.format:
            data, notes = image_file(result.value, job.options.format, job.options.quality)
            return replace(result, value=data, notes=notes)
        return result

    def _tokenize(self, job: Job, progress: Progress) -> Result:
        with self._open_image(job, progress) as (line, picture):
            picture = as_viewed(picture)
            tokens = line.tokenize(picture, line.pack.setting_for(job.options))
            return Result(tokens, picture.notes, pixels=math.prod(line.size))

    def _detokenize(self, job: Job, progress: Progress) -> Result:
        with self._open_tokens(job.source, job.options.model, progress) as (line, setting):
            if job.source.frames:
                raise InvalidArgument(
                    "the tokens have frames: use detokenize_video, or give it one"
                )
            image = assemble(line.detokenize(job.source, setting), (0, 0, *line.size), "RGB")
            return Result(image, pixels=math.prod(line.size))

    def _compress(self, job: Job, progress: Progress) -> Result:
        with self._open_image(job, progress) as (line, picture):
            return replace(encode_picture(line, picture, job.options), pixels=math.prod(line.size))

    def _decompress(self, job: Job, progress: Progress) -> Result:
        with self._open_file(job, progress) as (line, file):
            return Result(decode_picture(line, file, job.options), pixels=math.prod(line.size))

    def _compress_tokens(self, job: Job, progress: Progress) -> Result:
        with self._open_tokens(job.source, job.options.model, progress) as (line, setting):
            data = container.write(line.encode(job.source, setting))
            return Result(data, pixels=math.prod(line.size))

    def _decompress_tokens(self, job: Job, progress: Progress) -> Result:
        with self._open_file(job, progress) as (line, file):
            return Result(decode_tokens(line, file), pixels=math.prod(line.size))

    def _tokenize_frames(self, job: Job, progress: Progress) -> Result:
        pack, size = self.catalog.named(job.options.model or CLIPS), size_of(job.source)
        check_frames(len(job.source), size, run_length(pack.info, LONGEST_GROUP))
        with self._pipeline(pack, size, progress) as line:
            tokens = tokenize_run(line, opaque(job.source), pack.setting_for(job.options))
            return Result(tokens, pixels=len(job.source) * math.prod(size))

    def _detokenize_frames(self, job: Job, progress: Progress) -> Result:
        if not (count := job.source.frames):
            raise InvalidArgument("the tokens are of one picture: use detokenize")
        model = job.options.model or (None if job.source.tokenizer else CLIPS)
        with self._open_tokens(job.source, model, progress) as (line, setting):
            check_frames(count, line.size, run_length(line.pack.info, LONGEST_GROUP))
            frames = detokenize_run(line, job.source, setting)
            return Result(frames, pixels=count * math.prod(line.size))

    def _compress_frames(self, job: Job, progress: Progress) -> Result:
        pack, size = self.catalog.named(job.options.model or VIDEO), size_of(job.source)
        check_frames(len(job.source), size, LONGEST_GROUP)
        with self._group_coder(pack, size, progress) as coder:
            data = encode_frames(coder, job.source, job.options)
            return Result(data, pixels=len(job.source) * math.prod(size))

    def _decompress_frames(self, job: Job, progress: Progress) -> Result:
        file = VideoFile(io.BytesIO(job.source))
        check_frames(file.count, file.header.size, LONGEST_GROUP)
        pack = self.catalog.for_file(file.header.pack)
        with self._group_coder(pack, file.header.size, progress) as coder:
            return Result(decode_frames(coder, file), pixels=file.count * math.prod(coder.size))

    @contextmanager
    def _group_coder(
        self, pack: Pack, size: tuple[int, int], progress: Progress
    ) -> Iterator[GroupCoder]:
        if pack.kind != MOTION:
            raise InvalidArgument(f"pack {pack.name} is not a codec for video")
        with self._pipelines(size, lambda done, total: None) as still:
            cpu = self._sessions(self.threads)
            yield GroupCoder(pack, still, self.catalog, cpu, self.gpu or cpu, size, progress)

    @contextmanager
    def _open_image(self, job: Job, progress: Progress) -> Iterator[tuple[Pipeline, Picture]]:
        pack = self.catalog.for_image(job.operation, job.options)
        pack.info.check_still()
        pack.info.settle(job.options)  # a wrong option is refused before the image is read
        picture = read_picture(job.source, job.options.frame)
        with self._pipeline(pack, picture.size, progress) as line:
            yield line, picture

    @contextmanager
    def _open_tokens(
        self, tokens: Tokens, model: str | None, progress: Progress
    ) -> Iterator[tuple[Pipeline, int]]:
        pack = self.catalog.for_tokens(tokens, model)
        size, setting = pack.place(tokens)
        check_size(*size)
        with self._pipeline(pack, size, progress) as line:
            yield line, setting

    @contextmanager
    def _open_file(self, job: Job, progress: Progress) -> Iterator[tuple[Pipeline, Contents]]:
        file = container.read(job.source)
        pack = self.catalog.for_file(file.header.pack)
        if file.header.setting >= len(pack.manifest.channels):
            raise damaged(f"pack {pack.name} has no setting {file.header.setting}")
        if file.header.layout not in pack.kind.layouts:
            raise damaged(f"its layout is not that of pack {pack.name}")
        with self._pipeline(pack, file.header.size, progress) as line:
            yield line, file

    @contextmanager
    def _pipeline(
        self, pack: Pack, size: tuple[int, int], progress: Progress
    ) -> Iterator[Pipeline]:
        with self._pipelines(size, progress) as line_for:
            yield line_for(pack)

    @contextmanager
    def _pipelines(
        self, size: tuple[int, int], progress: Progress
    ) -> Iterator[Callable[[Pack], Pipeline]]:
        """A large image's cores take a tile each; a small one's share each matrix product."""
        workers = max(1, min(self.threads, MAX_TILES_AT_ONCE, math.prod(size) // TILE**2))
        cpu = self._sessions(self.threads - workers + 1)
        with ThreadPoolExecutor(workers) as pool:
            spread = pool if workers > 1 else None
            shared = (size, cpu, Windowed(self.gpu or cpu), spread, 2 * workers, progress)
            yield lambda pack: _PIPELINES.get(pack.kind, OneGrid)(pack, *shared)
