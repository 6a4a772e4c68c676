"""The gRPC handlers."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc

from bsq_proto.v1 import bsq_pb2 as pb
from bsq_proto.v1 import messages, status
from bsq_runtime.errors import Cancelled, Error
from bsq_runtime.jobs import Info, Progress
from bsq_server import metrics
from bsq_server.pool import Pool
from bsq_server.streams import Context, Streams

log = logging.getLogger("bsq")
Unwrap = Callable[[], tuple[Any, Any]]  # parses a message to its operation and request


class Service:
    """Every request is read as a stream of bytes, so that each wait on a caller can be bounded, and a
    malformed request gets a status like any other bad input."""

    def __init__(self, pool: Pool, info: Info, patience: float) -> None:
        self.pool, self.streams = pool, Streams(patience)
        self.info = messages.info_to_response(info)

    def handler(self) -> grpc.GenericRpcHandler:
        one, many = grpc.stream_unary_rpc_method_handler, grpc.stream_stream_rpc_method_handler
        handlers: dict[str, Any] = {
            "Info": one(_with_status(self.describe)),
            "Batch": many(_with_status(self.batch)),
            "Transfer": many(_with_status(self.transfer)),
        }
        for operation in messages.OPERATIONS:
            handlers[messages.method_name(operation)] = one(
                _with_status(partial(self.unary, operation))
            )
        return grpc.method_handlers_generic_handler(messages.SERVICE.full_name, handlers)

    async def describe(self, context: Context) -> bytes:
        return self.info

    async def unary(self, operation: str, context: Context) -> bytes:
        data = await self.streams.read(context, 4 * self.streams.patience) or b""
        kind = messages.message_type(operation, "Request")
        _, response = await self._answer(lambda: (operation, messages.parse(kind, data)), len(data))
        return self.streams.answer(context, response)

    async def batch(self, context: Context) -> None:
        """It reads ahead, so a caller may wait for each answer or send many first."""
        started: asyncio.Queue[asyncio.Task[bytes] | None] = asyncio.Queue()
        await context.send_initial_metadata(())
        window = asyncio.Semaphore(2 * len(self.pool.workers))
        try:
            async with asyncio.TaskGroup() as group:

                async def read() -> None:
                    while (
                        await window.acquire()
                        and (data := await self.streams.read(context, None)) is not None
                    ):
                        started.put_nowait(group.create_task(self._batch_item(data)))
                    started.put_nowait(None)

                group.create_task(read())
                while item := await started.get():
                    await self.streams.write(context, await item)
                    window.release()
        except* Error as errors:
            raise errors.exceptions[0] from None

    async def _batch_item(self, data: bytes) -> bytes:
        def unwrap() -> tuple[Any, Any]:
            return messages.unwrap(messages.parse(pb.BatchRequest, data).call)

        try:
            answer = messages.wrap(pb.Answer, *await self._answer(unwrap, len(data), wait=True))
        except Error as error:
            code, kind, message = status.to_status(error)
            failure = pb.Failure(code=code.value[0], kind=kind, message=message)
            return pb.BatchResponse(failure=failure).SerializeToString()
        return messages.wrap(pb.BatchResponse, "answer", answer)

    async def transfer(self, context: Context) -> None:
        data, loop = await self.streams.upload(context), asyncio.get_running_loop()
        await context.send_initial_metadata(())
        events: asyncio.Queue[pb.Progress | None] = asyncio.Queue()

        def unwrap() -> tuple[Any, Any]:
            nonlocal data
            call, data = messages.parse(pb.Call, memoryview(data)), bytearray()
            return messages.unwrap(call)

        def progress(done: int, total: int) -> None:
            loop.call_soon_threadsafe(events.put_nowait, pb.Progress(done=done, total=total))

        work = asyncio.create_task(self._answer(unwrap, len(data), progress))
        work.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                await self.streams.write(
                    context, pb.TransferResponse(progress=event).SerializeToString()
                )
            answer = messages.wrap(pb.Answer, *await work)
        finally:
            work.cancel()
        del work
        for start in range(0, len(answer), messages.CHUNK_BYTES):
            chunk = answer[start : start + messages.CHUNK_BYTES]
            await self.streams.write(context, messages.wrap(pb.TransferResponse, "chunk", chunk))

    async def _answer(
        self, unwrap: Unwrap, size: int, progress: Progress = lambda *_: None, wait: bool = False
    ) -> tuple[str, bytes]:
        """The operation, and its serialized response."""
        operation, began = "none", time.monotonic()
        metrics.BYTES.labels("in").inc(size)
        try:
            operation, request = unwrap()
            order = messages.request_to_order(operation, request)
            del request
            pixels, response = await self.pool.run(order, size, progress, wait)
        except (Error, asyncio.CancelledError) as error:
            code = status.to_status(error if isinstance(error, Error) else Cancelled())[0]
            _record(operation, code, 0, began)
            raise
        _record(operation, grpc.StatusCode.OK, pixels, began)
        metrics.LATENCY.labels(operation).observe(time.monotonic() - began)
        metrics.PIXELS.labels(operation).inc(pixels)
        metrics.BYTES.labels("out").inc(len(response))
        return operation, response


def _record(operation: str, code: grpc.StatusCode, pixels: int, began: float) -> None:
    metrics.CALLS.labels(operation, code.name).inc()
    level = logging.ERROR if code is grpc.StatusCode.INTERNAL else logging.DEBUG
    took = 1000 * (time.monotonic() - began)
    log.log(level, "operation=%s status=%s pixels=%d ms=%.1f", operation, code.name, pixels, took)


def _with_status(method: Callable[[Context], Awaitable[Any]]) -> Any:
    async def handle(requests: Any, context: Context) -> Any:
        try:
            return await method(context)
        except Error as error:
            code, kind, message = status.to_status(error)
        await context.abort(code, message, ((status.TRAILER, kind),))

    return handle
