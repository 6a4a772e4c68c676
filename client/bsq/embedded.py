"""Calls answered in this process."""

from bsq.watch import Watch
from bsq_runtime.engine import Engine, describe, usable_cores
from bsq_runtime.jobs import Info, Job, Result
from bsq_runtime.networks.cuda import open_gpu
from bsq_runtime.packs.catalog import Catalog, user_folders
from bsq_runtime.packs.pack import Pack


class Embedded:
    def __init__(self, threads: int | None, device: str) -> None:
        self.catalog, self.window = Catalog(user_folders()), threads or min(usable_cores(), 8)
        self.gpu = open_gpu(device, self.catalog.for_proof())
        self.narrow = Engine(self.catalog, 1, self.gpu)
        self.wide = self.narrow if self.window == 1 else Engine(self.catalog, self.window, self.gpu)

    def admit(self, pack: Pack) -> None:
        self.catalog.admit(pack)

    def run(self, job: Job, watch: Watch) -> Result:
        watch.time_left()
        return (self.narrow if watch.scope.crowded else self.wide).run(job, watch.report)

    def info(self, watch: Watch) -> Info:
        return describe(self.catalog, "cuda" if self.gpu else "cpu")

    def close(self) -> None:
        """Sessions are freed with this object."""
