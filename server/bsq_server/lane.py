"""A queue of calls, bounded in pixels, in front of its own worker processes."""

import logging
import multiprocessing
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from bsq_runtime.packs.catalog import Catalog
from bsq_runtime.errors import Busy, Cancelled, Error, ServiceError
from bsq_runtime.stills.pipeline import Progress
from bsq_runtime.networks.sessions import Runner
from bsq_server import metrics, worker

log = logging.getLogger("bsq")


@dataclass
class Task:
    call: bytes  # a serialized Call
    cost: int
    progress: Progress = lambda done, total: None
    admitted: float = field(default_factory=time.monotonic)
    cancelled: bool = False


class Worker:
    """The pool's end of one process. Hold `in_use` to touch it."""

    def __init__(
        self, catalog: Catalog, threads: int, gpu: Runner | None, background: bool
    ) -> None:
        self.catalog, self.gpu, self.in_use = catalog, gpu, threading.Lock()
        self._arguments = (catalog, threads, gpu is not None, background)
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=worker.work, args=(theirs, *self._arguments))
        self.process.start()
        theirs.close()

    def revive(self) -> None:
        if not self.process.is_alive():
            log.warning(
                "worker %s ended with status %s: replacing it",
                self.process.pid,
                self.process.exitcode,
            )
            metrics.RESTARTS.inc()
            self.pipe.close()
            self._start()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()

    def run(self, task: Task, wide: bool) -> bytes:
        self.revive()
        try:
            self.pipe.send(wide)
            self.pipe.send_bytes(task.call)
            while (message := self.pipe.recv())[0] not in ("answer", "error"):
                self.pipe.send(self._reply(task, *message))
            if message[0] == "answer":
                return self.pipe.recv_bytes()
        except (EOFError, OSError) as error:
            self.stop()
            raise ServiceError("the worker process for this call died") from error
        raise message[1]

    def _reply(self, task: Task, question: str, *details: Any) -> Any:
        if task.cancelled:
            return Cancelled("the caller left")
        if question == "progress":
            return task.progress(*details)
        try:
            assert self.gpu
            return self.gpu.run(self.catalog.with_id(details[0]), *details[1:])
        except Exception as error:
            log.exception("the GPU failed")
            return (
                error if isinstance(error, Error) else ServiceError("the GPU failed on this call")
            )


class Lane:
    def __init__(
        self, name: str, workers: list[Worker], budget: float, wide: Callable[[], bool]
    ) -> None:
        """`wide` says whether a call that starts now should spread over several cores."""
        self.name, self.workers, self.budget, self.wide = name, workers, budget, wide
        self.load = self.calls = 0
        self._room = threading.Condition()
        self._threads = ThreadPoolExecutor(len(workers), name)
        self._idle: SimpleQueue[Worker] = SimpleQueue()
        for each in workers:
            self._idle.put(each)

    def submit(self, task: Task, patience: float = 0) -> Future[bytes]:
        """An empty lane admits anything, so every image within the limits can pass."""
        with self._room:
            if not self._room.wait_for(
                lambda: not self.calls or self.load + task.cost <= self.budget, patience
            ):
                raise Busy(f"the server's queue for {self.name} images is full: try again shortly")
            self._count(task, +1)
        future = self._threads.submit(self._run, task)
        future.add_done_callback(lambda _: self._count(task, -1))
        return future

    def _count(self, task: Task, sign: int) -> None:
        with self._room:
            self.load, self.calls = self.load + sign * task.cost, self.calls + sign
            metrics.QUEUED.labels(self.name).set(self.load)
            if sign < 0:
                task.call = b""  # a cancelled task stays in the executor's queue for a while
                self._room.notify_all()

    def _run(self, task: Task) -> bytes:
        chosen = self._idle.get()
        metrics.WAIT.labels(self.name).observe(time.monotonic() - task.admitted)
        try:
            with chosen.in_use:
                return chosen.run(task, self.wide())
        finally:
            self._idle.put(chosen)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for each in self.workers:
            each.process.kill()
        self._threads.shutdown()
        for each in self.workers:
            each.stop()
