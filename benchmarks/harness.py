"""What the benchmarks share: timing, processes, pictures and tables."""

import ctypes
import io
import multiprocessing
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

import bsq

BIN = Path(sys.executable).parent


def steady_allocator() -> None:
    """Have glibc keep what is freed. Otherwise a network with large activations, such as the
    hyperprior's, spends much of its time faulting pages in, by an amount that varies threefold."""
    for threshold in (-1, -3):  # M_TRIM_THRESHOLD, M_MMAP_THRESHOLD
        ctypes.CDLL(None).mallopt(threshold, 2**31 - 1)


def best_time(function: Callable[[], object], budget: float = 0.6, most: int = 30) -> float:
    """The fastest of as many runs as fit the budget, and at least two, so that one is warm."""
    times: list[float] = []
    while len(times) < 2 or (sum(times) < budget and len(times) < most):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return min(times)


def mean_time(
    function: Callable[[Any], object], items: Sequence[Any], budget: float = 0.6
) -> float:
    return sum(
        best_time(lambda item=item: function(item), budget / len(items)) for item in items
    ) / len(items)


def run_measured(*line: object) -> tuple[float, float]:
    """A command's seconds, and its peak memory in MB. A small parent starts it, since Linux
    would charge it with the memory of this one."""
    parent = (
        "import os, sys, time; t = time.perf_counter(); "
        "_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0); "
        "print(time.perf_counter() - t, used.ru_maxrss * 1024 / 1e6); sys.exit(status > 0)"
    )
    seconds, peak = subprocess.check_output(
        [sys.executable, "-S", "-c", parent, *map(str, line)]
    ).split()[-2:]
    return float(seconds), float(peak)


@contextmanager
def server(*options: str) -> Iterator[tuple[str, psutil.Process]]:
    """A real server on a free loopback port."""
    process = subprocess.Popen(
        [BIN / "bsq-server", "--listen=127.0.0.1:0", *options], stderr=subprocess.PIPE, text=True
    )
    try:
        assert process.stderr
        log = ""
        while not (ready := re.search(r"ready on (\S+),", log)):
            if not (line := process.stderr.readline()):
                raise RuntimeError(f"the server did not start:\n{log}")
            log += line
        threading.Thread(target=process.stderr.read, daemon=True).start()
        yield ready[1], psutil.Process(process.pid)
    finally:
        process.terminate()
        process.wait()


def memory_of(process: psutil.Process) -> float:
    """Of a process and all its descendants, in MB, with shared pages counted once."""
    total = 0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total / 1e6


def load(folder: Path) -> list[np.ndarray]:
    return [np.asarray(Image.open(path).convert("RGB")) for path in sorted(folder.glob("*.png"))]


def mirrored(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """A photograph continued by reflection to any size, so that its detail stays natural."""
    rows, columns = max(0, height - pixels.shape[0]), max(0, width - pixels.shape[1])
    return np.pad(pixels[:height, :width], [(0, rows), (0, columns), (0, 0)], "symmetric")


def file_of(pixels: np.ndarray, format: str, **options: Any) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def _rate_of(operation: str, files: list[bytes], seconds: float, ready: Any) -> float:
    client = bsq.Client(threads=1, device="cpu")
    getattr(client, operation)(files[0])
    ready.wait()
    return rate(map(getattr(client, operation), cycle(files)), seconds)


def rate(results: Iterable[object], seconds: float) -> float:
    """Results a second, counted from the first."""
    stream = iter(results)
    next(stream)
    began = time.perf_counter()
    for count, _ in enumerate(stream, 1):
        if (spent := time.perf_counter() - began) > seconds:
            return count / spent
    raise ValueError("the results ran out")


def embedded_rate(operation: str, files: list[bytes], cores: int, seconds: float) -> float:
    """Images a second from one single-thread embedded client on each core."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(cores) as pool:
        return sum(
            pool.starmap(_rate_of, [(operation, files, seconds, manager.Barrier(cores))] * cores, 1)
        )


def machine() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{name[1] if name else 'unknown CPU'}, {len(os.sched_getaffinity(0))} cores"
