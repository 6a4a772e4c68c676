"""Calls answered by one of a set of servers."""

import itertools
import math
import os
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # every failure is raised; its log adds only noise

import grpc

from bsq.call import Call
from bsq.options import Options
from bsq_proto.v1 import addresses, messages, status
from bsq_proto.v1 import bsq_pb2 as pb
from bsq_runtime import errors
from bsq_runtime.container import read_header
from bsq_runtime.files import read_file
from bsq_runtime.jobs import Info, Job, Result
from bsq_runtime.limits import check_bytes
from bsq_runtime.pack import Pack
from bsq_runtime.picture import Picture
from bsq_runtime.reading import read_picture
from bsq_runtime.tokens import Tokens

T = TypeVar("T")
TRANSFER_ABOVE = 4_000_000  # bytes either way: what proxies pass in one message by default
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.lb_policy_name", "round_robin"),  # over all the addresses of one name
    ("grpc.use_local_subchannel_pool", 1),  # a forked child must not share its parent's sockets
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.min_reconnect_backoff_ms", 3000),  # despite its name, the time allowed to connect
    ("grpc.keepalive_time_ms", 30_000),
)


class Remote:
    def __init__(self, options: Options) -> None:
        self.retries, self.window = options.retries, 8 * len(options.servers)
        token = options.bearer()
        if not (token.isascii() and token.isprintable()):
            raise errors.InvalidArgument("the token must be printable ASCII")
        exposed = [server for server in options.servers if not addresses.is_loopback(server)]
        if token and exposed and not (options.tls or options.insecure):
            raise errors.InvalidArgument(
                f"the token would reach {exposed[0]} in clear text: use TLS, or allow it with "
                "--insecure (insecure=True in Python)"
            )
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._channels = [(server, _open(server, options.tls)) for server in options.servers]
        self._turn = itertools.count(random.Random().randrange(len(self._channels)))

    def add(self, pack: Pack) -> None:
        """A server has only the packs that its operator gave it."""

    def run(self, job: Job, call: Call) -> Result:
        notes = []
        if isinstance(job.source, Path):
            job = replace(job, source=read_file(job.source))
        elif isinstance(job.source, bytes):
            check_bytes("the file", len(job.source))
        elif not isinstance(job.source, Tokens):
            picture = read_picture(job.source, job.frame)
            job, notes = replace(job, source=picture, frame=None), picture.notes
        message = messages.job_to_call(job)
        if call.progress or _larger_message(job) > TRANSFER_ABOVE:
            request = message.SerializeToString()
            del message
            response = self._retry(lambda channel: self._transfer(channel, request, call), call)
        else:
            request = getattr(message, job.operation).SerializeToString()
            response = self._retry(
                lambda channel: self._unary(channel, job.operation, request, call), call
            )
        result = messages.response_to_result(response)
        return replace(result, notes=notes + result.notes)

    def info(self, call: Call) -> Info:
        return messages.response_to_info(
            self._retry(lambda channel: self._unary(channel, "info", b"", call), call)
        )

    def close(self) -> None:
        for _, channel in self._channels:
            channel.close()

    def _retry(self, attempt: Callable[[grpc.Channel], T], call: Call) -> T:
        """Each round tries every server once. A busy server is alive, so it is tried until the deadline."""
        first = next(self._turn) % len(self._channels)
        for round in itertools.count():
            failures = []
            for server, channel in self._channels[first:] + self._channels[:first]:
                try:
                    return attempt(channel)
                except grpc.RpcError as error:
                    call.time_left()
                    failures.append(_translate(error, server, call))
                    if not isinstance(failures[-1], errors.Unavailable | errors.Busy):
                        raise failures[-1] from None
            busy = [failure for failure in failures if isinstance(failure, errors.Busy)]
            pause, left = (
                min(0.05 * 2 ** min(round, 6), 2) * random.uniform(0.5, 1),
                call.time_left(),
            )
            if (round >= self.retries and not (busy and self.retries)) or (left and left <= pause):
                raise (busy or failures)[0]
            call.scope.cancelled.wait(pause)
        raise AssertionError("unreachable")

    def _unary(self, channel: grpc.Channel, operation: str, request: bytes, call: Call) -> Any:
        name = messages.method_name(operation)
        method: Any = channel.unary_unary(
            _path(name), None, getattr(pb, name + "Response").FromString
        )
        if not call.scope.outside:  # the blocking form needs no thread of gRPC's
            return method(request, call.time_left(), self._metadata)
        with _cancellable(method.future(request, call.time_left(), self._metadata), call) as future:
            return future.result()

    def _transfer(self, channel: grpc.Channel, request: bytes, call: Call) -> Any:
        method = channel.stream_stream(
            _path("Transfer"), pb.TransferRequest.SerializeToString, pb.TransferResponse.FromString
        )
        starts, answer = range(0, len(request), messages.CHUNK_BYTES), bytearray()
        chunks = (
            pb.TransferRequest(chunk=request[start : start + messages.CHUNK_BYTES])
            for start in starts
        )
        with _cancellable(method(chunks, call.time_left(), self._metadata), call) as events:
            for event in events:
                answer += event.chunk
                if event.HasField("progress"):
                    call.report(event.progress.done, event.progress.total)
        return messages.unwrap(messages.parse(pb.Answer, memoryview(answer)))[1]


def _path(method: str) -> str:
    return f"/{messages.SERVICE.full_name}/{method}"


def _open(server: str, tls: bool | str) -> grpc.Channel:
    options = [
        *_CHANNEL_OPTIONS,
        ("grpc.enable_http_proxy", int(not addresses.is_loopback(server))),
    ]
    if not tls:
        return grpc.insecure_channel(f"dns:///{server}", options)
    roots = None if tls is True else read_file(tls)
    return grpc.secure_channel(f"dns:///{server}", grpc.ssl_channel_credentials(roots), options)


def _larger_message(job: Job) -> int:
    """Roughly the bytes of the request, or of the answer where that is larger."""
    source = job.source
    if isinstance(source, Tokens):
        return source.values.size * (11 if job.operation == "detokenize" else 2)
    if isinstance(source, Picture):
        return math.prod(source.size) * len(source.mode) + sum(map(len, source.parts.values()))
    if job.operation.startswith("decompress"):
        return max(len(source), 4 * math.prod(read_header(source).size))
    return len(source)


@contextmanager
def _cancellable(rpc: Any, call: Call) -> Iterator[Any]:
    call.scope.stoppers.add(rpc.cancel)
    try:
        call.time_left()
        yield rpc
    except grpc.FutureCancelledError as error:
        raise errors.Cancelled("the call was cancelled") from error
    finally:
        call.scope.stoppers.discard(rpc.cancel)
        rpc.cancel()


def _translate(error: Any, server: str, call: Call) -> errors.Error:
    name = dict(error.trailing_metadata() or ()).get(status.TRAILER)
    kind, details = status.from_status(error.code(), name), errors.one_line(error.details())
    if kind is errors.DeadlineExceeded and call.timeout:
        return call.overdue()
    if kind is errors.Unavailable:
        return kind(f"cannot reach the server at {server}: {details.rpartition('last error: ')[2]}")
    return kind(details if name else f"{server}: {details}")
