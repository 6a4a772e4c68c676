"""All the workers: one lane for small images and one for large, so neither waits for the other."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bsq_proto.v1 import bsq_pb2 as pb
from bsq_proto.v1 import messages
from bsq_runtime.packs.catalog import Catalog
from bsq_runtime.formats.container import read_header
from bsq_runtime.jobs import Job
from bsq_runtime.limits import MAX_PIXELS, check_size
from bsq_runtime.media.reading import file_pixels, read_picture
from bsq_server.batcher import Batcher
from bsq_server.lane import Lane, Task, Worker
from bsq_server.settings import Settings

LARGE = 2 * 2**20  # pixels
SMALLEST_COST = 256 * 256  # every call takes some time, however few its pixels
WIDE_THREADS = 4  # for a large image, or a call that has the server nearly to itself
TARGET_TRIES = 3  # a size or PSNR target costs about this many plain calls


class Pool:
    def __init__(self, settings: Settings, catalog: Catalog, gpu: Batcher | None) -> None:
        self.catalog, self.gpu, cores = catalog, gpu, settings.workers
        threads, budget = min(cores, WIDE_THREADS), settings.queue_megapixels * 1e6 * cores
        small = [Worker(catalog, threads, gpu, background=False) for _ in range(cores)]
        large = [
            Worker(catalog, threads, gpu, background=True) for _ in range(-(-cores // threads))
        ]
        self.small = Lane("small", small, budget, self._has_spare_cores)
        self.large = Lane("large", large, 8 * budget, lambda: True)
        self.workers, self._spare_below = small + large, cores // threads

    def _has_spare_cores(self) -> bool:
        return self.small.calls + self.large.calls <= self._spare_below

    def place(self, call: pb.Call, size: int) -> tuple[Lane, int, int]:
        """The lane, pixels and cost of a call of `size` bytes, from headers alone."""
        operation, request = messages.unwrap(call)
        pixels = self._pixels(request)
        searches = operation == "compress" and request.WhichOneof("target") in (
            "size",
            "bpp",
            "psnr",
        )
        cost = max(pixels * (TARGET_TRIES if searches else 1), size // 4, SMALLEST_COST)
        return self.large if cost > LARGE else self.small, pixels, cost

    def _pixels(self, request: pb.CompressRequest) -> int:
        if tokens := getattr(request, "tokens", None):
            stride = 8 if tokens.stages <= 1 else 16
            return min(tokens.rows * tokens.columns * stride**2, MAX_PIXELS)
        if not hasattr(request, "image"):
            width, height = read_header(request.data).size  # type: ignore[attr-defined]
        elif request.image.HasField("pixels"):
            check_size(width := request.image.pixels.width, height := request.image.pixels.height)
        else:
            return file_pixels(request.image.file, request.frame)
        return width * height

    def warm_up(self) -> None:
        """Load every graph in every worker, by taking a small image there and back."""
        if self.gpu:
            for pack in self.catalog.packs:
                self.gpu.warm_up(pack)
        picture = read_picture(np.zeros((64, 64, 3), np.uint8))

        def exercise(worker: Worker) -> None:
            for pack, wide in (
                (pack, wide) for pack in self.catalog.packs for wide in (False, True)
            ):
                job = Job("compress", picture, model=pack.id)
                answer = worker.run(Task(messages.job_to_call(job).SerializeToString(), 0), wide)
                job = Job("decompress", pb.Answer.FromString(answer).compress.data)
                worker.run(Task(messages.job_to_call(job).SerializeToString(), 0), wide)

        with ThreadPoolExecutor(len(self.workers)) as threads:
            list(threads.map(exercise, self.workers))

    def replace_dead_workers(self) -> None:
        for worker in self.workers:
            if worker.in_use.acquire(blocking=False):
                try:
                    worker.revive()
                finally:
                    worker.in_use.release()

    def close(self) -> None:
        self.small.close()
        self.large.close()
