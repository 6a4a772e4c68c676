"""The six operations. The embedded client and the server both run this one object."""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from bsq_runtime import VERSION
from bsq_runtime.errors import InvalidArgument
from bsq_runtime.formats import container
from bsq_runtime.formats.contents import TILE, Contents, Layout, damaged
from bsq_runtime.jobs import Info, Job, Progress, Result
from bsq_runtime.limits import MAX_FILE_BYTES, MAX_PIXELS, check_size
from bsq_runtime.media.colour import as_viewed
from bsq_runtime.media.picture import Picture
from bsq_runtime.media.reading import read_picture
from bsq_runtime.media.writing import image_file
from bsq_runtime.networks.sessions import Runner, Sessions
from bsq_runtime.networks.windowed import Windowed
from bsq_runtime.packs.catalog import Catalog
from bsq_runtime.packs.pack import Pack
from bsq_runtime.stills.decode import assemble, decode_picture, decode_tokens
from bsq_runtime.stills.encode import encode_picture
from bsq_runtime.stills.one_grid import OneGrid
from bsq_runtime.stills.pipeline import Pipeline
from bsq_runtime.stills.scales import Scales

MAX_TILES_AT_ONCE = 2  # a third would take working memory past 500 MB; further cores share these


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
        with self._open_tokens(job, progress) as (line, setting):
            if job.source.frames:
                raise InvalidArgument(f"pack {line.pack.name} draws one frame: give it one")
            image = assemble(line.detokenize(job.source, setting), (0, 0, *line.size), "RGB")
            return Result(image, pixels=math.prod(line.size))

    def _compress(self, job: Job, progress: Progress) -> Result:
        with self._open_image(job, progress) as (line, picture):
            return replace(encode_picture(line, picture, job.options), pixels=math.prod(line.size))

    def _decompress(self, job: Job, progress: Progress) -> Result:
        with self._open_file(job, progress) as (line, file):
            return Result(decode_picture(line, file, job.options), pixels=math.prod(line.size))

    def _compress_tokens(self, job: Job, progress: Progress) -> Result:
        with self._open_tokens(job, progress) as (line, setting):
            data = container.write(line.encode(job.source, setting))
            return Result(data, pixels=math.prod(line.size))

    def _decompress_tokens(self, job: Job, progress: Progress) -> Result:
        with self._open_file(job, progress) as (line, file):
            return Result(decode_tokens(line, file), pixels=math.prod(line.size))

    @contextmanager
    def _open_image(self, job: Job, progress: Progress) -> Iterator[tuple[Pipeline, Picture]]:
        pack = self.catalog.for_image(job.operation, job.options)
        pack.info.settle(job.options)  # a wrong option is refused before the image is read
        picture = read_picture(job.source, job.options.frame)
        with self._pipeline(pack, picture.size, progress) as line:
            yield line, picture

    @contextmanager
    def _open_tokens(self, job: Job, progress: Progress) -> Iterator[tuple[Pipeline, int]]:
        pack = self.catalog.for_tokens(job.source, job.options.model)
        size, setting = pack.place(job.source)
        check_size(*size)
        with self._pipeline(pack, size, progress) as line:
            yield line, setting

    @contextmanager
    def _open_file(self, job: Job, progress: Progress) -> Iterator[tuple[Pipeline, Contents]]:
        file = container.read(job.source)
        pack = self.catalog.for_file(file.header.pack)
        if file.header.setting >= len(pack.manifest.channels):
            raise damaged(f"pack {pack.name} has no setting {file.header.setting}")
        if (file.header.layout == Layout.SCALES) != bool(pack.manifest.pyramid):
            raise damaged(f"its layout is not that of pack {pack.name}")
        with self._pipeline(pack, file.header.size, progress) as line:
            yield line, file

    @contextmanager
    def _pipeline(
        self, pack: Pack, size: tuple[int, int], progress: Progress
    ) -> Iterator[Pipeline]:
        """A large image's cores take a tile each; a small one's share each matrix product."""
        workers = max(1, min(self.threads, MAX_TILES_AT_ONCE, math.prod(size) // TILE**2))
        cpu = self._sessions(self.threads - workers + 1)
        with ThreadPoolExecutor(workers) as pool:
            spread = pool if workers > 1 else None
            line = Scales if pack.manifest.pyramid else OneGrid
            yield line(pack, size, cpu, Windowed(self.gpu or cpu), spread, 2 * workers, progress)
