"""Waiting on callers. An idle one costs no thread, and a slow one cannot hold memory for long."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any, TypeVar

import grpc

from bsq_proto.v1 import bsq_pb2 as pb
from bsq_proto.v1 import messages
from bsq_runtime.errors import Busy, Unavailable
from bsq_runtime.limits import MAX_FILE_BYTES, check_bytes

T = TypeVar("T")
Context = grpc.aio.ServicerContext[bytes, bytes]
MAX_WAITING = 8192  # past this many, the caller that has been silent longest is dropped
MAX_CALL_BYTES = MAX_FILE_BYTES + 2**20
MAX_BYTES_IN_UPLOADS = 2 * MAX_CALL_BYTES  # of all callers together
MAX_BYTES_UNREAD = MAX_CALL_BYTES
SLOWEST = 2**16  # bytes a second
PAUSED_AFTER = 2  # seconds: from then on, an upload gives way to one that needs its memory


class Streams:
    def __init__(self, patience: float) -> None:
        self.patience = patience
        self._waiting: dict[asyncio.Timeout, tuple[float, int]] = {}  # since when; bytes held
        self._uploaded = self._unread = 0

    async def wait(self, event: Awaitable[T], seconds: float | None, held: int = 0) -> T:
        if len(self._waiting) >= MAX_WAITING:
            self._drop(next(iter(self._waiting)))
        try:
            async with asyncio.timeout(seconds) as limit:
                self._waiting[limit] = (time.monotonic(), held)
                try:
                    return await event
                finally:
                    self._waiting.pop(limit, None)
        except TimeoutError:
            raise Unavailable("the server gave up waiting for this caller") from None

    def _drop(self, limit: asyncio.Timeout) -> None:
        del self._waiting[limit]
        if not limit.expired():
            limit.reschedule(0)

    async def read(self, context: Context, seconds: float | None, held: int = 0) -> bytes | None:
        message: Any = await self.wait(context.read(), seconds, held)
        return None if message is grpc.aio.EOF else message

    async def write(self, context: Context, message: bytes) -> None:
        """One message of a stream whose initial metadata has been sent."""
        await self.wait(context.write(message), self.patience + len(message) / SLOWEST)

    def answer(self, context: Context, message: bytes) -> bytes:
        """A call's only message. gRPC cannot take one back, so those left unread are bounded in sum."""
        if (size := len(message)) > messages.CHUNK_BYTES:
            if self._unread + size > MAX_BYTES_UNREAD:
                raise Busy(
                    "too many large answers are waiting to be read: use Transfer, or try again"
                )
            self._unread += size
            context.add_done_callback(lambda _: self._count_read(size))  # type: ignore[arg-type]
        return message

    def _count_read(self, size: int) -> None:
        self._unread -= size

    async def upload(self, context: Context) -> bytearray:
        """A Transfer's chunks, joined. They must keep coming, and not in a trickle."""
        data, began = bytearray(), time.monotonic()
        try:
            while True:
                ahead = min(0, began + len(data) / SLOWEST - time.monotonic())
                if (request := await self.read(context, self.patience + ahead, len(data))) is None:
                    return data
                chunk = messages.parse(pb.TransferRequest, request).chunk
                check_bytes("the call", len(data) + len(chunk), MAX_CALL_BYTES)
                self._make_room(len(chunk))
                self._uploaded += len(chunk)
                data += chunk
        except BaseException:
            self._uploaded -= len(data)
            data = bytearray()  # the traceback would keep it
            raise
        finally:
            self._uploaded -= len(data)

    def _make_room(self, needed: int) -> None:
        over = self._uploaded + needed - MAX_BYTES_IN_UPLOADS
        for limit, (since, held) in list(self._waiting.items()) if over > 0 else ():
            if over > 0 and held and time.monotonic() - since > PAUSED_AFTER:
                self._drop(limit)
                over -= held
        if over > 0:
            raise Busy("too many large uploads are under way: try again shortly")
