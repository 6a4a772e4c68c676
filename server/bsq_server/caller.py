"""One RPC's calls in the pool: admitted, counted, and cancelled when the RPC ends."""

import logging
import time
from concurrent.futures import CancelledError, Future

import grpc

from bsq_proto.v1 import bsq_pb2 as pb
from bsq_proto.v1 import status
from bsq_runtime.errors import Busy, Cancelled, Error
from bsq_runtime.stills.pipeline import Progress
from bsq_server import metrics
from bsq_server.lane import Task
from bsq_server.pool import Pool

log = logging.getLogger("bsq")


class Caller:
    def __init__(self, pool: Pool, context: grpc.ServicerContext) -> None:
        self.pool, self.context = pool, context
        self._open: dict[Future[bytes], Task] = {}
        context.add_callback(self._leave)

    def submit(
        self, call: pb.Call, progress: Progress = lambda done, total: None, wait: bool = False
    ) -> Future[bytes]:
        """A refusal comes as a failed future. With `wait`, a full queue blocks instead."""
        operation, data, pixels, began = (
            call.WhichOneof("operation") or "none",
            call.SerializeToString(),
            0,
            time.monotonic(),
        )
        metrics.BYTES.labels("in").inc(len(data))
        try:
            lane, pixels, cost = self.pool.place(call, len(data))
            task = Task(data, cost, progress)
            while True:
                try:
                    future = lane.submit(task, patience=0.5 * wait)
                    break
                except Busy:
                    if not (wait and self.context.is_active()):
                        raise
            self._open[future] = task
        except Error as error:
            future = Future()
            future.set_exception(error)
        future.add_done_callback(
            lambda _: self._record(future, operation, pixels, time.monotonic() - began)
        )
        if not self.context.is_active():
            self._leave()
        return future

    def _leave(self) -> None:
        for future, task in self._open.copy().items():
            task.cancelled = True
            future.cancel()

    def _record(self, future: Future[bytes], operation: str, pixels: int, seconds: float) -> None:
        self._open.pop(future, None)
        error = Cancelled() if future.cancelled() else future.exception()
        code = status.to_status(error)[0] if error else grpc.StatusCode.OK
        metrics.CALLS.labels(operation, code.name).inc()
        if not error:
            metrics.LATENCY.labels(operation).observe(seconds)
            metrics.PIXELS.labels(operation).inc(pixels)
            metrics.BYTES.labels("out").inc(len(future.result()))
        level = logging.ERROR if code is grpc.StatusCode.INTERNAL else logging.DEBUG
        log.log(
            level,
            "operation=%s status=%s pixels=%d ms=%.1f",
            operation,
            code.name,
            pixels,
            1000 * seconds,
        )


def answer_of(future: Future[bytes]) -> bytes:
    try:
        return future.result()
    except CancelledError as error:
        raise Cancelled("the caller left") from error
