"""Calls answered by one of a set of servers."""

import itertools
import math
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # every failure is raised; its log adds only noise

import grpc

from bsq.settings import ClientSettings
from bsq.watch import Watch
from bsq_proto.v1 import addresses, messages, status
from bsq_proto.v1 import bsq_pb2 as pb
from bsq_runtime import errors
from bsq_runtime.files import read_file
from bsq_runtime.formats.container import read_header
from bsq_runtime.formats.video import frames_at_a_glance
from bsq_runtime.jobs import SOURCES, Info, Job, Result
from bsq_runtime.limits import check_bytes
from bsq_runtime.media.reading import read_picture
from bsq_runtime.packs.pack import Pack

T = TypeVar("T")
TRANSFER_ABOVE = 4_000_000  # bytes either way: what proxies pass in one message by default
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.lb_policy_name", "round_robin"),  # over all the addresses of one name
    ("grpc.use_local_subchannel_pool", 1),  # a forked child must not share its parent's sockets
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.min_reconnect_backoff_ms", 3000),  # despite its name, the time allowed to connect
    # During a call, a server that has been silent this long is pinged, and then given up on.
    ("grpc.keepalive_time_ms", 3000),
    ("grpc.keepalive_timeout_ms", 6000),
    ("grpc.http2.ping_timeout_ms", 6000),
    ("grpc.http2.max_pings_without_data", 0),
)
SHUN_SECONDS = 10  # for which a server that failed is the last to be tried
_ANOTHER_MAY_DO = (errors.Unavailable, errors.Busy, errors.ServiceError)


class Remote:
    def __init__(self, settings: ClientSettings) -> None:
        self.retries, self.window = settings.retries, 8 * len(settings.servers)
        token = settings.bearer()
        if not (token.isascii() and token.isprintable()):
            raise errors.InvalidArgument("the token must be printable ASCII")
        exposed = [server for server in settings.servers if not addresses.is_loopback(server)]
        if token and exposed and not (settings.tls or settings.insecure):
            raise errors.InvalidArgument(
                f"the token would reach {exposed[0]} in clear text: use TLS, or allow it with "
                "--insecure (insecure=True in Python)"
            )
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._channels = [(server, _open(server, settings.tls)) for server in settings.servers]
        self._shunned_until: dict[str, float] = {}
        self._turn = itertools.count(random.Random().randrange(len(self._channels)))

    def admit(self, pack: Pack) -> None:
        """A server has only the packs that its operator gave it."""

    def run(self, job: Job, watch: Watch) -> Result:
        job, notes = _sendable(job)
        request = messages.job_to_request(job)
        if watch.progress or _larger_message(job, len(request)) > TRANSFER_ABOVE:
            response = self._retry(
                lambda channel: self._transfer(channel, job.operation, request, watch), watch
            )
        else:
            response = self._retry(
                lambda channel: self._unary(channel, job.operation, request, watch), watch
            )
        result = messages.response_to_result(response)
        return replace(result, notes=list(dict.fromkeys(notes + result.notes)))

    def info(self, watch: Watch) -> Info:
        return messages.response_to_info(
            self._retry(lambda channel: self._unary(channel, "info", b"", watch), watch)
        )

    def close(self) -> None:
        for _, channel in self._channels:
            channel.close()

    def _retry(self, attempt: Callable[[grpc.Channel], T], watch: Watch) -> T:
        """Each round tries every server once. A busy server is alive, so it is tried until the deadline.

        A call on which a server failed may be what made it fail, so that server does not get it again.
        """
        first, now = next(self._turn) % len(self._channels), time.monotonic()
        order = self._channels[first:] + self._channels[:first]
        order.sort(key=lambda entry: self._shunned_until.get(entry[0], 0) > now)
        for round in itertools.count():
            failures = []
            for server, channel in order.copy():
                try:
                    return attempt(channel)
                except grpc.RpcError as error:
                    watch.time_left()
                    failures.append(failure := _translate(error, server, watch))
                if type(failure) is errors.ServiceError:
                    order.remove((server, channel))
                if not order or type(failure) not in _ANOTHER_MAY_DO:
                    raise failure
                if not isinstance(failure, errors.Busy):
                    self._shunned_until[server] = time.monotonic() + SHUN_SECONDS
            busy = [failure for failure in failures if isinstance(failure, errors.Busy)]
            pause, left = (
                min(0.05 * 2 ** min(round, 6), 2) * random.uniform(0.5, 1),
                watch.time_left(),
            )
            if (round >= self.retries and not (busy and self.retries)) or (left and left <= pause):
                raise (busy or failures)[0]
            watch.scope.cancelled.wait(pause)
        raise AssertionError("unreachable")

    def _unary(self, channel: grpc.Channel, operation: str, request: bytes, watch: Watch) -> Any:
        name = messages.method_name(operation)
        method: Any = channel.unary_unary(
            _path(name), None, messages.message_type(operation, "Response").FromString
        )
        if not watch.scope.outside:  # the blocking form needs no thread of gRPC's
            return method(request, watch.time_left(), self._metadata)
        with _cancellable(
            method.future(request, watch.time_left(), self._metadata), watch
        ) as future:
            return future.result()

    def _transfer(self, channel: grpc.Channel, operation: str, request: bytes, watch: Watch) -> Any:
        method = channel.stream_stream(
            _path("Transfer"), pb.TransferRequest.SerializeToString, pb.TransferResponse.FromString
        )
        starts, answer = range(0, len(request) or 1, messages.CHUNK_BYTES), bytearray()
        lead = messages.lead(pb.Call, operation, len(request))
        chunks = (
            pb.TransferRequest(
                chunk=lead * (not start) + request[start : start + messages.CHUNK_BYTES]
            )
            for start in starts
        )
        with _cancellable(method(chunks, watch.time_left(), self._metadata), watch) as events:
            for event in events:
                answer += event.chunk
                if event.HasField("progress"):
                    watch.report(event.progress.done, event.progress.total)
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


def _sendable(job: Job) -> tuple[Job, list[str]]:
    """With an image as a file's bytes or as plain pixels, and notes of what making those lost."""
    source, options, notes = job.source, job.options.given(), []
    if isinstance(source, Path):
        source = read_file(source)
    elif isinstance(source, bytes):
        check_bytes("the file", len(source))
    elif job.operation not in SOURCES:
        source = read_picture(source, options.pop("frame", None))
        if job.options.lossless:
            source.check_exact()
        notes = source.notes
    return Job(job.operation, source, **options), notes


def _larger_message(job: Job, request: int) -> int:
    """Roughly the bytes of the request, or of the answer where that is larger."""
    if job.operation.startswith("detokenize"):
        size, frames = job.source.size, job.source.frames or 1
        return 3 * frames * math.prod(size) if size else 12 * job.source.values.size
    if job.operation == "decompress_frames":
        return 4 * frames_at_a_glance(job.source) * math.prod(read_header(job.source).size)
    if job.operation.startswith("decompress"):
        return max(request, 4 * math.prod(read_header(job.source).size))
    return request


@contextmanager
def _cancellable(rpc: Any, watch: Watch) -> Iterator[Any]:
    watch.scope.stoppers.add(rpc.cancel)
    try:
        watch.time_left()
        yield rpc
    except grpc.FutureCancelledError as error:
        raise errors.Cancelled("the call was cancelled") from error
    finally:
        watch.scope.stoppers.discard(rpc.cancel)
        rpc.cancel()


def _translate(error: Any, server: str, watch: Watch) -> errors.Error:
    name = dict(error.trailing_metadata() or ()).get(status.TRAILER)
    kind, details = status.from_status(error.code(), name), errors.one_line(error.details())
    if kind is errors.DeadlineExceeded and watch.timeout:
        return watch.overdue()
    if kind is errors.Unavailable:
        return kind(f"cannot reach the server at {server}: {details.rpartition('last error: ')[2]}")
    return kind(details if name else f"{server}: {details}")
