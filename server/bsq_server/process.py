"""The pool's end of one worker process: running an errand on it, and replacing it if it dies or freezes."""

import logging
import multiprocessing
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import psutil

from bsq_runtime.errors import Cancelled, Error, ServiceError, Unavailable
from bsq_runtime.jobs import Progress
from bsq_runtime.networks.sessions import Runner
from bsq_runtime.packs.catalog import Catalog
from bsq_server import metrics, worker

log = logging.getLogger("bsq")
# In checks, not seconds, so that a machine that was suspended does not find every worker frozen.
CHECK_SECONDS, SUSPECT_AFTER, FROZEN_AFTER, ABANDONED_AFTER = 0.5, 3, 10, 60


@dataclass
class Task:
    errand: tuple[Any, ...]  # as `worker` takes it, less its last item for "run"
    cost: int = 0
    progress: Progress = lambda done, total: None
    admitted: float = field(default_factory=time.monotonic)
    cancelled: bool = False


class Done(NamedTuple):
    pixels: int
    response: bytes


class WorkerProcess:
    def __init__(
        self, catalog: Catalog, threads: int, gpu: Runner | None, background: bool
    ) -> None:
        self.catalog, self.gpu, self._in_use = catalog, gpu, threading.Lock()
        self._arguments = (catalog, threads, gpu is not None, background)
        self._awaited: Task | None = None  # set while it is the worker's turn to speak
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        process = context.Process(target=worker.work, args=(theirs, *self._arguments))
        process.start()
        theirs.close()
        self.process, self._cpu, self.stalls, self._abandoned = process, 0.0, 0, 0

    def _revive(self) -> None:
        if not self.process.is_alive():
            log.warning(
                "worker %s ended with status %s: replacing it",
                self.process.pid,
                self.process.exitcode,
            )
            metrics.RESTARTS.inc()
            self.pipe.close()
            self._start()

    def check(self) -> None:
        """A worker is frozen if it is stopped, or owes an answer, and uses no CPU time."""
        process, task = self.process, self._awaited
        with suppress(psutil.Error):
            watched = psutil.Process(process.pid)
            before, self._cpu = self._cpu, sum(watched.cpu_times()[:2])
            due = task or watched.status() == psutil.STATUS_STOPPED
            self.stalls = self.stalls + 1 if due and before == self._cpu else 0
            self._abandoned = self._abandoned + 1 if task and task.cancelled else 0
            if self.stalls >= FROZEN_AFTER or self._abandoned >= ABANDONED_AFTER:
                log.warning("worker %s does not answer: killing it", process.pid)
                process.kill()
        if self._in_use.acquire(blocking=False):
            try:
                self._revive()
            finally:
                self._in_use.release()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()

    def run(self, task: Task, *last: Any) -> Done:
        with self._in_use:
            self._revive()
            try:
                message = self._exchange(task, (*task.errand, *last))
                while message[0] not in ("done", "error"):
                    message = self._exchange(task, self._reply(task, *message))
            except (EOFError, OSError) as error:
                self.stop()
                if self.stalls >= SUSPECT_AFTER:
                    raise Unavailable("the worker process for this call froze") from error
                raise ServiceError("the worker process for this call died") from error
        if message[0] == "error":
            raise message[1]
        return Done(*message[1:])

    def _exchange(self, task: Task, said: Any) -> tuple[Any, ...]:
        self._awaited = task
        try:
            self.pipe.send(said)
            message = self.pipe.recv()
            return (*message, self.pipe.recv_bytes()) if message[0] == "done" else message
        finally:
            self._awaited = None

    def _reply(self, task: Task, question: str, *details: Any) -> Any:
        if task.cancelled:
            return Cancelled("the caller left")
        if question == "progress":
            return task.progress(*details)
        try:
            assert self.gpu
            return self.gpu.run(self.catalog.for_file(details[0]), *details[1:])
        except Exception as error:
            log.exception("the GPU failed")
            return (
                error if isinstance(error, Error) else ServiceError("the GPU failed on this call")
            )
