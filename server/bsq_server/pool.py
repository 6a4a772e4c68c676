"""All the workers: one lane for small images and one for large, so neither waits for the other.

A third has one process that only reads headers: no image library runs in the server's main process.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bsq_proto.v1 import messages
from bsq_proto.v1.messages import Order
from bsq_proto.v1.payloads import RawGrid, RawPixels
from bsq_runtime.errors import BadImage, Unavailable
from bsq_runtime.formats.container import read_header
from bsq_runtime.formats.video import frames_at_a_glance
from bsq_runtime.jobs import Progress
from bsq_runtime.limits import MAX_PIXELS
from bsq_runtime.options import Options
from bsq_runtime.packs.catalog import CODEC, SHIPPED, TOKENS, Catalog
from bsq_server.batcher import Batcher
from bsq_server.headers import pixels_at_a_glance
from bsq_server.lane import Lane
from bsq_server.process import Done, Task, WorkerProcess
from bsq_server.settings import Settings

LARGE = 2 * 2**20  # pixels
BYTES_A_PIXEL = 4  # a message costs at least as much as an image of its size
SMALLEST_COST = 256 * 256  # every call takes some time, however few its pixels
WIDE_THREADS = 4  # for a large image, or a call that has the server nearly to itself
TARGET_TRIES = 3  # a size or PSNR target costs about this many plain calls


class Pool:
    def __init__(self, settings: Settings, catalog: Catalog, gpu: Batcher | None) -> None:
        self.catalog, self.gpu, cores = catalog, gpu, settings.workers
        threads, budget = min(cores, WIDE_THREADS), settings.queue_megapixels * 1e6 * cores
        small = [WorkerProcess(catalog, threads, gpu, False) for _ in range(cores)]
        large = [WorkerProcess(catalog, threads, gpu, True) for _ in range(-(-cores // threads))]
        self.small = Lane("small", small, budget, lambda: (self._has_spare_cores(),))
        self.large = Lane("large", large, 8 * budget, lambda: (True,))
        self.door = Lane("unweighed", [WorkerProcess(catalog, 1, None, False)], 16 * budget)
        self.workers, self._spare_below = small + large + self.door.workers, cores // threads
        self.out_of_order = ""  # why it takes no calls

    def _has_spare_cores(self) -> bool:
        return self.small.calls + self.large.calls <= self._spare_below

    async def run(self, order: Order, size: int, progress: Progress, wait: bool) -> Done:
        """`size` is the request's bytes. With `wait`, a full queue is waited for."""
        if self.out_of_order:
            raise Unavailable(self.out_of_order)
        options = order.options
        tries = TARGET_TRIES if options.size or options.bpp or options.psnr else 1
        cost = max(tries * await self._pixels(order, wait), size // BYTES_A_PIXEL, SMALLEST_COST)
        lane = self.large if cost > LARGE else self.small
        return await lane.run(Task(("run", order), cost, progress), wait)

    async def _pixels(self, order: Order, wait: bool) -> int:
        payload = order.payload
        if isinstance(payload, RawPixels):
            return math.prod(payload.size)
        if isinstance(payload, np.ndarray):
            return math.prod(payload.shape[:3])
        if isinstance(payload, list):
            return min(self._pixels_of_tokens(payload), MAX_PIXELS)
        if order.operation == "decompress_frames":
            return math.prod(read_header(payload).size) * frames_at_a_glance(payload)
        if order.operation.startswith("decompress"):
            return math.prod(read_header(payload).size)
        if pixels := pixels_at_a_glance(payload):
            return pixels
        start = payload[: LARGE * BYTES_A_PIXEL]  # a longer file is a large call in any case
        try:
            task = Task(("weigh", start, order.options.frame), len(start) // BYTES_A_PIXEL)
            return (await self.door.run(task, wait)).pixels
        except BadImage:
            if len(start) == len(payload):
                raise
            return min(len(payload), MAX_PIXELS)

    def _pixels_of_tokens(self, scales: list[RawGrid]) -> int:
        """A few coarse tokens may stand for a large picture."""
        *frames, _, _, channels = scales[-1].shape
        grids = [(scale.shape[-3], scale.shape[-2]) for scale in scales]
        able = (pack for pack in self.catalog.packs if channels in pack.manifest.channels)
        sizes = (scales[-1].labels["size"] or pack.filled_by(grids) for pack in able)
        return math.prod(frames) * max(map(math.prod, sizes), default=0)

    def warm_up(self) -> None:
        """Load the default packs and the operator's in every worker, by a small image's round trip."""
        packs = [
            p for p in self.catalog.packs if p.name in (CODEC, TOKENS) or p.folder.parent != SHIPPED
        ]
        packs = [pack for pack in packs if not pack.kind.takes]  # a clip's call is long anyway
        if self.gpu:
            for pack in packs:
                self.gpu.warm_up(pack)
        image = RawPixels((64, 64), "L", bytes(64 * 64), {})

        def exercise(worker: WorkerProcess) -> None:
            if worker in self.door.workers:
                worker.run(Task(("weigh", b"P5 1 1 255 \0", None)))
                return
            for pack, wide in ((p, wide) for p in packs for wide in (False, True)):
                done = worker.run(Task(("run", Order("compress", image, Options(pack.id)))), wide)
                data = messages.message_type("compress", "Response").FromString(done.response).data
                worker.run(Task(("run", Order("decompress", data, Options()))), wide)

        with ThreadPoolExecutor(len(self.workers)) as threads:
            list(threads.map(exercise, self.workers))

    def close(self) -> None:
        for lane in (self.small, self.large, self.door):
            lane.close()
        for worker in self.workers:
            worker.stop()
