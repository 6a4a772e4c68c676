"""Callers that stall, and workers and replicas that freeze."""

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from PIL import Image

import bsq
from bsq_proto.v1 import bsq_pb2 as pb
from bsq_runtime.errors import Busy, Unavailable
from bsq_server import streams
from support import Server, command, eventually, file_of, photo

PATH = "/bsq_proto.v1.BsqService/"
CHUNK = pb.TransferRequest(chunk=bytes(2**20)).SerializeToString()


def test_idle_streams_lock_nobody_out(server, remote):
    async def main():
        async with grpc.aio.insecure_channel(server.address) as channel:
            names = [
                PATH + "Batch",
                PATH + "Transfer",
                PATH + "Compress",
                "/grpc.health.v1.Health/Watch",
            ]
            calls = [channel.stream_stream(name)() for name in names * 500]
            await asyncio.gather(*(call.write(b"") for call in calls[::4]))
            await asyncio.gather(*(call.read() for call in calls[::4]))
            assert (
                remote.compress(photo()) and command("bsq-health", server.address).returncode == 0
            )
            assert all(call.cancel() for call in calls)  # so none had ended
            await asyncio.sleep(1)  # gRPC's asyncio client can hang if it is closed before they end

    asyncio.run(main())


def test_a_caller_that_pauses_is_dropped_and_its_memory_freed(tmp_path):
    async def main(server):
        async with grpc.aio.insecure_channel(server.address) as channel:
            process = psutil.Process(server.process.pid)
            before, upload = process.memory_info().rss, channel.stream_stream(PATH + "Transfer")()
            silent = channel.stream_stream(PATH + "Compress")()
            for _ in range(300):
                await upload.write(CHUNK)
            assert process.memory_info().rss > before + 250e6
            assert await upload.code() == await silent.code() == grpc.StatusCode.UNAVAILABLE
            eventually(lambda: process.memory_info().rss < before + 60e6)

            large = bsq.Client().compress(Image.new("RGBA", (6000, 5000)), lossless=True)
            call = pb.Call(decompress=pb.DecompressRequest(data=large)).SerializeToString()
            unread = channel.stream_stream(PATH + "Transfer")()
            await unread.write(pb.TransferRequest(chunk=call).SerializeToString())
            await unread.done_writing()
            eventually(lambda: process.memory_info().rss > before + 100e6)
            eventually(lambda: process.memory_info().rss < before + 60e6)
            assert "Traceback" not in server.log

    at_once = {"MALLOC_MMAP_THRESHOLD_": "4096"}  # or glibc would keep some of what is freed
    with Server(tmp_path, "--patience-seconds=2", env=at_once) as server:
        asyncio.run(main(server))


class Caller:
    """Sends `count` chunks `pause` apart, and then ends its stream or falls silent."""

    def __init__(self, count, ends, chunk=CHUNK, pause=0):
        self.left, self.ends, self.chunk, self.pause = count, ends, chunk, pause

    async def read(self):
        self.left -= 1
        await asyncio.sleep(self.pause if self.left >= 0 or self.ends else 999)
        return self.chunk if self.left >= 0 else grpc.aio.EOF


def test_paused_and_trickling_callers_give_way(monkeypatch):
    monkeypatch.setattr(streams, "MAX_BYTES_IN_UPLOADS", 5 * 2**20)
    monkeypatch.setattr(streams, "MAX_WAITING", 3)

    async def main():
        waiting = streams.Streams(600)
        paused = asyncio.create_task(waiting.upload(Caller(4, ends=False)))
        await asyncio.sleep(0.1)
        with pytest.raises(Busy):
            await waiting.upload(Caller(4, ends=True))
        monkeypatch.setattr(streams, "PAUSED_AFTER", 0.05)
        assert len(await waiting.upload(Caller(4, ends=True, pause=0.01))) == 4 * 2**20
        assert isinstance(paused.exception(), Unavailable) and waiting._uploaded == 0

        idle = [asyncio.create_task(waiting.read(Caller(0, ends=False), None)) for _ in range(4)]
        await asyncio.sleep(0.1)
        assert isinstance(idle[0].exception(), Unavailable) and not any(
            task.done() for task in idle[1:]
        )
        with pytest.raises(Unavailable):
            await streams.Streams(0.3).upload(Caller(999, True, b"\n\1x", pause=0.02))

    asyncio.run(main())


def test_answers_left_unread_are_bounded():
    class Context:
        add_done_callback = (done := []).append

    waiting = streams.Streams(1)
    waiting._unread = streams.MAX_BYTES_UNREAD - 3 * 2**20
    large = bytes(2**21)
    assert waiting.answer(Context, large) and waiting.answer(Context, b"small")
    with pytest.raises(Busy):
        waiting.answer(Context, large)
    Context.done.pop()(None)
    assert waiting.answer(Context, large)


def test_its_main_process_loads_no_image_library(server, remote):
    for format in ("AVIF", "WebP", "TIFF"):
        remote.compress(file_of(photo(), format))
    mapped = " ".join(region.path for region in psutil.Process(server.process.pid).memory_maps())
    assert "grpc" in mapped and "_avif." not in mapped and "_webp." not in mapped


def test_frozen_workers_are_reported_and_replaced(tmp_path, embedded):
    with Server(tmp_path) as server, grpc.insecure_channel(server.address) as channel:
        states = health_pb2_grpc.HealthStub(channel).Watch(
            health_pb2.HealthCheckRequest(), timeout=60
        )
        assert next(states).status == health_pb2.HealthCheckResponse.SERVING
        for worker in server.workers():
            worker.suspend()
        assert bsq.Client(server.address).compress(file_of(photo(), "BMP")) == embedded.compress(
            photo()
        )
        assert [next(states).status for _ in range(2)] == [2, 1]  # not serving, and then serving


def test_calls_move_on_from_a_frozen_replica(tmp_path, server, embedded):
    """Each call's deadline is the promise: none waits over 15 s."""
    with Server(tmp_path) as first:
        client, results = bsq.Client([first.address, server.address], timeout=15), []
        for data in client.map(client.compress, [photo()] * 30, window=4):
            results.append(data)
            if len(results) == 10:
                os.killpg(first.process.pid, signal.SIGSTOP)
        fresh = bsq.Client([first.address, server.address], timeout=15)
        results += fresh.map(fresh.compress, [photo()] * 2)
        assert results == [embedded.compress(photo())] * 32


def test_a_long_call_outlives_the_pings_that_watch_over_it(tmp_path):
    with Server(tmp_path) as server:
        client, worker = (
            bsq.Client(server.address, retries=0),
            max(server.workers(), key=psutil.Process.nice),
        )
        with ThreadPoolExecutor() as pool:
            call, began = (
                pool.submit(client.tokenize, file_of(photo(2100, 2100), "JPEG")),
                time.monotonic(),
            )
            while time.monotonic() < began + 13:  # slow, and not frozen
                worker.suspend(), time.sleep(1), worker.resume(), time.sleep(0.025)
            assert call.result().size == (2100, 2100)


def test_a_replica_that_fails_is_passed_over_and_asked_only_once(server, embedded):
    asked = threading.Semaphore(0)

    def fail(request, context):
        asked.release()
        context.abort(grpc.StatusCode.INTERNAL, "broken")

    handlers = grpc.method_handlers_generic_handler(
        PATH.strip("/"), {"Compress": grpc.unary_unary_rpc_method_handler(fail)}
    )
    broken = grpc.server(ThreadPoolExecutor(1), [handlers])
    address = f"127.0.0.1:{broken.add_insecure_port('127.0.0.1:0')}"
    broken.start()
    client = bsq.Client([address, server.address])
    assert {client.compress(photo()) for _ in range(6)} == {embedded.compress(photo())}
    with pytest.raises(bsq.ServiceError, match="broken"):
        bsq.Client(address).compress(photo())
    broken.stop(0)
    assert [asked.acquire(blocking=False) for _ in range(3)] == [True, True, False]
