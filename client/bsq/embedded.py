"""Calls answered in this process."""

from bsq.call import Call
from bsq_runtime.catalog import Catalog
from bsq_runtime.engine import Engine, describe, usable_cores
from bsq_runtime.jobs import Info, Job, Result
from bsq_runtime.pack import Pack
from bsq_runtime.sessions import open_gpu


class Embedded:
    def __init__(self, threads: int | None, device: str, folders: list[str]) -> None:
        self.catalog, self.window = Catalog(folders), threads or min(usable_cores(), 8)
        self.gpu = open_gpu(device, self.catalog.packs[0])
        self.narrow = Engine(self.catalog, 1, self.gpu)
        self.wide = self.narrow if self.window == 1 else Engine(self.catalog, self.window, self.gpu)

    def add(self, pack: Pack) -> None:
        self.catalog.add(pack)

    def run(self, job: Job, call: Call) -> Result:
        call.time_left()
        return (self.narrow if call.scope.crowded else self.wide).run(job, call.report)

    def info(self, call: Call) -> Info:
        return describe(self.catalog, "cuda" if self.gpu else "cpu")

    def close(self) -> None:
        """Sessions are freed with this object."""
