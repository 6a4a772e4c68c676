"""The watch kept over one call: its deadline, its progress, and a way to cancel it."""

import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from bsq_runtime.errors import Cancelled, DeadlineExceeded
from bsq_runtime.jobs import Progress


@dataclass
class Scope:
    """Set around calls from outside their thread: by the bulk methods, and by `AsyncClient`."""

    outside: bool = True  # whether anyone holds it, and so may cancel
    crowded: bool = False  # other calls run beside this one, so it should keep to one core
    cancelled: threading.Event = field(default_factory=threading.Event)
    stoppers: set[Callable[[], object]] = field(default_factory=set)  # of RPCs under way

    def cancel(self) -> None:
        self.cancelled.set()
        for stop in self.stoppers.copy():
            stop()


SCOPE: ContextVar[Scope] = ContextVar("bsq.scope")


class Watch:
    def __init__(self, timeout: float | None, progress: Progress | None = None) -> None:
        self.timeout, self.progress, self.began = timeout, progress, time.monotonic()
        self.scope = SCOPE.get(Scope(outside=False))

    def time_left(self) -> float | None:
        """Raises if the call should stop."""
        if self.scope.cancelled.is_set():
            raise Cancelled("the call was cancelled")
        if self.timeout is None:
            return None
        if (left := self.began + self.timeout - time.monotonic()) <= 0:
            raise self.overdue()
        return left

    def overdue(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"the call took more than its {self.timeout:g} s")

    def report(self, done: int, total: int) -> None:
        self.time_left()
        if self.progress:
            self.progress(done, total)
