"""The gRPC handlers."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

import grpc

from bsq_proto.v1 import bsq_pb2 as pb
from bsq_proto.v1 import messages, status
from bsq_runtime.errors import Busy, Error
from bsq_runtime.jobs import Info
from bsq_runtime.limits import MAX_FILE_BYTES, check_bytes
from bsq_server.caller import Caller, answer_of
from bsq_server.pool import Pool

MAX_CALL_BYTES = MAX_FILE_BYTES + 2**20
MAX_BYTES_IN_TRANSFER = 2 * MAX_CALL_BYTES  # of all callers together
Context = grpc.ServicerContext


class Service:
    """Requests come as bytes, so that a malformed one gets a status like any other bad input."""

    def __init__(self, pool: Pool, info: Info) -> None:
        self.pool, self.info = pool, messages.info_to_response(info)
        self._uploaded, self._counting = 0, threading.Lock()

    def handler(self) -> grpc.GenericRpcHandler:
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.stream_stream_rpc_method_handler
        methods: dict[str, Any] = {
            "Info": unary(lambda request, context: self.info.SerializeToString()),
            "Batch": stream(self.batch, response_serializer=pb.BatchResponse.SerializeToString),
            "Transfer": stream(
                self.transfer, response_serializer=pb.TransferResponse.SerializeToString
            ),
        }
        for operation in messages.OPERATIONS:
            methods[messages.method_name(operation)] = unary(partial(self.unary, operation))
        return grpc.method_handlers_generic_handler(messages.SERVICE.full_name, methods)

    def unary(self, operation: str, data: bytes, context: Context) -> bytes:
        with _errors_as_status(context):
            request = messages.parse(getattr(pb, messages.method_name(operation) + "Request"), data)
            future = Caller(self.pool, context).submit(pb.Call(**{operation: request}))
            return getattr(pb.Answer.FromString(answer_of(future)), operation).SerializeToString()

    def batch(self, requests: Iterator[bytes], context: Context) -> Iterator[pb.BatchResponse]:
        """A second thread reads ahead, so a caller may wait for each answer or send many first."""
        caller, window = Caller(self.pool, context), threading.Semaphore(2 * len(self.pool.workers))
        started: SimpleQueue[Future[bytes] | None] = SimpleQueue()
        context.add_callback(window.release)

        def read() -> None:
            try:
                with suppress(grpc.RpcError):
                    for data in requests:
                        call = pb.Call()  # fails alone, as naming no operation
                        with suppress(Error):
                            call = messages.parse(pb.BatchRequest, data).call
                        started.put(caller.submit(call, wait=True))
                        if not (window.acquire() and context.is_active()):
                            break
            finally:
                started.put(None)

        threading.Thread(target=read, daemon=True).start()
        while future := started.get():
            try:
                yield pb.BatchResponse(answer=pb.Answer.FromString(answer_of(future)))
            except Error as error:
                code, kind, message = status.to_status(error)
                yield pb.BatchResponse(
                    failure=pb.Failure(code=code.value[0], kind=kind, message=message)
                )
            window.release()

    def transfer(
        self, requests: Iterator[bytes], context: Context
    ) -> Iterator[pb.TransferResponse]:
        events: SimpleQueue[pb.Progress | None] = SimpleQueue()
        with _errors_as_status(context):
            future = Caller(self.pool, context).submit(
                self._receive(requests),
                lambda done, total: events.put(pb.Progress(done=done, total=total)),
            )
            future.add_done_callback(lambda _: events.put(None))
            while progress := events.get():
                yield pb.TransferResponse(progress=progress)
            answer = answer_of(future)
        for start in range(0, len(answer), messages.CHUNK_BYTES):
            yield pb.TransferResponse(chunk=answer[start : start + messages.CHUNK_BYTES])

    def _receive(self, requests: Iterator[bytes]) -> pb.Call:
        data = bytearray()
        try:
            for request in requests:
                chunk = messages.parse(pb.TransferRequest, request).chunk
                check_bytes("the call", len(data) + len(chunk), MAX_CALL_BYTES)
                with self._counting:
                    if self._uploaded + len(chunk) > MAX_BYTES_IN_TRANSFER:
                        raise Busy("too many large uploads are under way: try again shortly")
                    self._uploaded += len(chunk)
                data += chunk
            return messages.parse(pb.Call, memoryview(data))
        finally:
            with self._counting:
                self._uploaded -= len(data)


@contextmanager
def _errors_as_status(context: Context) -> Iterator[None]:
    try:
        yield
    except Error as error:
        code, kind, message = status.to_status(error)
        context.set_trailing_metadata(((status.TRAILER, kind),))
        context.abort(code, message)
