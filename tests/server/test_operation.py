"""Load, failure and shutdown, with real processes."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from PIL import Image

import bsq
from support import Server, command, eventually, file_of, has_ended, photo

HUGE = file_of(Image.new("1", (10_000, 10_000)))  # 100 megapixels
LARGE_QUEUE = 'bsq_queue_pixels{lane="large"'


def start_and_wait_until_running(server, pool, call, *arguments):
    started = 'bsq_queue_seconds_count{lane="large"'
    before, future = server.metric(started), pool.submit(call, *arguments)
    eventually(lambda: server.metric(started) > before)
    return future


def test_a_huge_job_starves_nobody_and_a_dead_worker_fails_alone(tmp_path, embedded):
    with Server(tmp_path, "--queue-megapixels=1") as server, ThreadPoolExecutor() as pool:
        client = bsq.Client(server.address, retries=0)
        huge = start_and_wait_until_running(server, pool, client.compress, HUGE)
        assert all(client.compress(photo(64, 64)) for _ in range(10))
        with pytest.raises(bsq.Busy):
            client.compress(HUGE)
        assert not huge.done()

        max(server.workers(), key=psutil.Process.nice).kill()
        with pytest.raises(bsq.ServiceError, match="died"):
            huge.result()
        assert client.tokenize(photo(1500, 1500)).size == (1500, 1500)
        for worker in server.workers():  # and when idle
            worker.kill()
        eventually(lambda: server.metric("bsq_worker_restarts_total") == 4)
        assert client.compress(photo()) == embedded.compress(photo())


def test_work_stops_when_the_deadline_passes(server):
    cancelled = 'bsq_calls_total{operation="compress",status="CANCELLED"'
    before = server.metric(cancelled)
    with pytest.raises(bsq.DeadlineExceeded):
        bsq.Client(server.address, timeout=0.7).compress(HUGE)
    eventually(lambda: server.metric(cancelled) > before and server.metric(LARGE_QUEUE) == 0)


def test_a_full_queue_refuses_and_the_client_retries(tmp_path, embedded):
    with Server(tmp_path, "--queue-megapixels=0.2") as server:
        client = bsq.Client(server.address)
        results = set(client.map(client.compress, [photo(400, 300)] * 12, window=6))
        assert results == {embedded.compress(photo(400, 300))}
        assert server.metric('bsq_calls_total{operation="compress",status="RESOURCE_EXHAUSTED"') > 0


@pytest.mark.parametrize(("seconds", "finishes"), [(120, True), (0.2, False)])
def test_sigterm_drains_within_its_bound_and_exits_0(tmp_path, seconds, finishes):
    with (
        Server(tmp_path, env={"BSQ_DRAIN_SECONDS": str(seconds)}) as server,
        ThreadPoolExecutor() as pool,
    ):
        workers, image = server.workers(), photo(1500, 1500) if finishes else HUGE
        running = start_and_wait_until_running(
            server, pool, bsq.Client(server.address, retries=0).compress, image
        )
        os.killpg(server.process.pid, signal.SIGTERM)
        assert server.process.wait(150) == 0 and all(map(has_ended, workers))
        assert (
            running.exception() is None
            if finishes
            else isinstance(running.exception(), bsq.Unavailable)
        )
        assert (
            command("bsq-health", server.address).returncode == 1 and "Traceback" not in server.log
        )


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_losing_one_of_two_replicas_loses_no_request(tmp_path, server, embedded, stop):
    images = [photo(64 + index, 64) for index in range(48)]
    before = server.metric("bsq_pixels_total")
    with Server(tmp_path) as first:
        client, results, workers = bsq.Client([first.address, server.address]), [], first.workers()
        for data in client.map(client.compress, images, window=6):
            results.append(data)
            if len(results) == 20:
                assert first.metric("bsq_pixels_total")
                assert server.metric("bsq_pixels_total") > before
                first.process.send_signal(stop)
        assert results == [embedded.compress(image) for image in images]
        eventually(lambda: all(map(has_ended, workers)))
