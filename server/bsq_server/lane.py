"""A queue of tasks, bounded in pixels, in front of its own worker processes."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from bsq_runtime.errors import Busy
from bsq_server import metrics
from bsq_server.process import Done, Task, WorkerProcess


class Lane:
    def __init__(
        self,
        name: str,
        workers: list[WorkerProcess],
        budget: float,
        last: Callable[[], tuple[Any, ...]] = tuple,
    ) -> None:
        """`last` completes an errand at the moment when it starts."""
        self.name, self.workers, self.budget, self.last = name, workers, budget, last
        self.load = self.calls = 0
        self._room = asyncio.Event()
        self._threads = ThreadPoolExecutor(len(workers), name)
        self._idle: SimpleQueue[WorkerProcess] = SimpleQueue()
        for each in workers:
            self._idle.put(each)

    async def run(self, task: Task, wait: bool) -> Done:
        """An empty lane admits anything, so every image within the limits can pass."""
        while self.calls and self.load + task.cost > self.budget:
            if not wait:
                raise Busy(f"the server's queue for {self.name} images is full: try again shortly")
            self._room.clear()
            await self._room.wait()
        self._count(task, +1)
        future, loop = self._threads.submit(self._run, task), asyncio.get_running_loop()
        try:
            return await asyncio.wrap_future(future)
        finally:
            task.cancelled = True
            if future.done():
                self._count(task, -1)
            else:  # its worker is taken until the end of this tile
                future.add_done_callback(
                    lambda _: loop.is_closed() or loop.call_soon_threadsafe(self._count, task, -1)
                )

    def _count(self, task: Task, sign: int) -> None:
        self.load, self.calls = self.load + sign * task.cost, self.calls + sign
        metrics.QUEUED.labels(self.name).set(self.load)
        if sign < 0:
            task.errand = ()  # a cancelled task stays in the executor's queue for a while
            self._room.set()

    def _run(self, task: Task) -> Done:
        chosen = self._idle.get()
        metrics.WAIT.labels(self.name).observe(time.monotonic() - task.admitted)
        try:
            return chosen.run(task, *self.last())
        finally:
            self._idle.put(chosen)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for each in self.workers:
            each.process.kill()
        self._threads.shutdown(wait=False)
