"""The six operations. The embedded client and the server both run this one object."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial

from PIL import Image

from bsq_runtime import VERSION, alpha, metadata, targets
from bsq_runtime.catalog import CODEC, TOKENS, Catalog, default_pack
from bsq_runtime.coder import Array, Tables
from bsq_runtime.colour import as_viewed
from bsq_runtime.container import TILE, Container, Record, deflate, inflate
from bsq_runtime.errors import DamagedFile
from bsq_runtime.jobs import DEFAULT_QUALITY, Info, Job, Result
from bsq_runtime.limits import MAX_FILE_BYTES, MAX_PIXELS, check_size
from bsq_runtime.pack import Pack
from bsq_runtime.picture import Picture
from bsq_runtime.pipeline import Pipeline, Progress
from bsq_runtime.reading import read_picture
from bsq_runtime.sessions import Runner, Sessions
from bsq_runtime.tiling import Area
from bsq_runtime.tokens import Tokens
from bsq_runtime.writing import image_file

MAX_TILES_AT_ONCE = 2  # a third would take working memory past 500 MB; further cores share these
MAX_PIXELS_KEPT = 25_000_000  # a target search keeps the latent of an image up to this size


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Engine:
    def __init__(self, catalog: Catalog, threads: int, gpu: Runner | None = None) -> None:
        self.catalog, self.threads, self.gpu = catalog, threads, gpu
        self._sessions = cache(Sessions)  # by number of threads
        self._tables = cache(lambda pack: Tables(pack.read("tables.npz"), 2**pack.stages))

    def run(self, job: Job, progress: Progress = lambda done, total: None) -> Result:
        result: Result = getattr(self, f"_{job.operation}")(job, progress)
        if job.format and isinstance(result.value, Image.Image):
            result.value = image_file(result.value, job.format)
        return result

    def _tokenize(self, job: Job, progress: Progress) -> Result:
        pack = self.catalog.named(job.model or default_pack(job))
        setting = _setting(pack, job)
        picture = as_viewed(read_picture(job.source, job.frame))
        with self._pipeline(pack, picture.size, progress) as line:
            tiles = line.each(
                lambda tile: line.quantize(line.latent(picture, tile), setting), line.tiles
            )
            return Result(_tokens(line, tiles, setting), picture.notes)

    def _detokenize(self, job: Job, progress: Progress) -> Result:
        with self._open_tokens(job, progress) as (line, tiles, setting):
            return Result(line.render(tiles, setting))

    def _compress_tokens(self, job: Job, progress: Progress) -> Result:
        with self._open_tokens(job, progress) as (line, tiles, setting):
            records = list(line.each(partial(line.code, setting=setting), tiles))
            return Result(Container(line.pack.id, setting, line.size, "RGB", records).to_bytes())

    def _decompress_tokens(self, job: Job, progress: Progress) -> Result:
        with self._open_file(job, progress) as (line, file):
            return Result(_tokens(line, line.decode(file.records, file.setting), file.setting))

    def _compress(self, job: Job, progress: Progress) -> Result:
        pack = self.catalog.named(job.model or default_pack(job))
        setting = _setting(pack, job)
        picture = read_picture(job.source, job.frame)
        with self._pipeline(pack, picture.size, progress) as line:
            return Result(_compress(line, picture, job, setting), picture.notes)

    def _decompress(self, job: Job, progress: Progress) -> Result:
        with self._open_file(job, progress) as (line, file):
            parts = {name: inflate(part) for name, part in file.parts.items()}
            image = line.render(
                line.decode(file.records, file.setting, report=False), file.setting, file.mode
            )
            if file.mode.endswith("A"):
                for tile, record in zip(line.tiles, file.records, strict=True):
                    alpha.attach(image, line.box(tile), record.alpha)
        image.info.update(parts.items())
        return Result(image)

    @contextmanager
    def _open_tokens(
        self, job: Job, progress: Progress
    ) -> Iterator[tuple[Pipeline, Iterable[Array], int]]:
        tokens: Tokens = job.source
        if tokens.tokenizer:
            pack = self.catalog.with_tokenizer(tokens.tokenizer, job.model)
        else:
            pack = self.catalog.named(job.model or (TOKENS if tokens.stages == 1 else CODEC))
        size, setting = pack.place(tokens)
        check_size(*size)
        with self._pipeline(pack, size, progress) as line:
            yield line, (tokens.values[tile.slices()] for tile in line.tiles), setting

    @contextmanager
    def _open_file(self, job: Job, progress: Progress) -> Iterator[tuple[Pipeline, Container]]:
        file = Container.parse(job.source)
        pack = self.catalog.with_id(file.pack)
        if file.setting >= len(pack.manifest.channels):
            raise DamagedFile(
                f"the .bsq file is damaged: pack {pack.name} has no setting {file.setting}"
            )
        with self._pipeline(pack, file.size, progress) as line:
            yield line, file

    @contextmanager
    def _pipeline(
        self, pack: Pack, size: tuple[int, int], progress: Progress
    ) -> Iterator[Pipeline]:
        """A large image's cores take a tile each; a small one's share each matrix product."""
        workers = max(1, min(self.threads, MAX_TILES_AT_ONCE, size[0] * size[1] // TILE**2))
        cpu, tables = self._sessions(self.threads - workers + 1), partial(self._tables, pack)
        with ThreadPoolExecutor(workers) as pool:
            yield Pipeline(
                pack,
                size,
                cpu,
                self.gpu or cpu,
                tables,
                pool if workers > 1 else None,
                2 * workers,
                progress,
            )


def describe(catalog: Catalog, device: str) -> Info:
    packs = tuple(pack.info for pack in catalog.packs)
    return Info(VERSION, device, packs, MAX_PIXELS, MAX_FILE_BYTES)


def _setting(pack: Pack, job: Job) -> int:
    if bits := pack.info.settle(job).bits_per_token:
        return pack.setting_for_bits(bits)
    return pack.setting_for_quality(job.quality or DEFAULT_QUALITY)


def _tokens(line: Pipeline, tiles: Iterable[Array], setting: int) -> Tokens:
    pack = line.pack
    return Tokens(
        line.join(tiles, setting),
        line.size,
        pack.tokenizer,
        pack.stages,
        setting * (pack.stages > 1),
    )


def _compress(line: Pipeline, picture: Picture, job: Job, setting: int) -> bytes:
    pixels, count = line.size[0] * line.size[1], len(line.pack.manifest.channels)
    limit = job.size if job.bpp is None else int(job.bpp * pixels / 8)
    parts = {
        n: deflate(part)
        for n, part in picture.parts.items()
        if not (job.strip and n in metadata.PRIVATE)
    }
    latent = partial(line.latent, picture)
    keep = (limit is not None or job.psnr) and pixels <= MAX_PIXELS_KEPT
    kept = dict(zip(line.tiles, line.each(latent, line.tiles), strict=True)) if keep else {}

    def values(tile: Area, setting: int) -> Array:
        return line.quantize(kept[tile] if kept else latent(tile), setting)

    @cache
    def opacity(tile: Area) -> bytes:
        return (
            alpha.encode(picture.region(line.box(tile)).getchannel("A"))
            if picture.mode.endswith("A")
            else b""
        )

    def file(setting: int) -> bytes:
        def record(tile: Area) -> Record:
            return line.code(values(tile, setting), setting)._replace(alpha=opacity(tile))

        records = list(line.each(record, line.tiles))
        return Container(line.pack.id, setting, line.size, picture.mode, records, parts).to_bytes()

    def psnr(setting: int) -> float:
        tiles = line.each(partial(values, setting=setting), line.tiles, report=False)
        return targets.psnr(picture, line.pieces(tiles, setting, picture.mode))

    if limit is not None:
        tried = cache(file)
        return tried(
            targets.setting_for_size(lambda setting: len(tried(setting)), limit, count, pixels)
        )
    return file(targets.setting_for_psnr(cache(psnr), job.psnr, count) if job.psnr else setting)
