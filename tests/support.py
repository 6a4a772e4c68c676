"""Pictures, processes and small helpers that the tests share."""

import io
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
import zlib
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import psutil
import pytest
import skimage.data
from PIL import Image

import bsq
from bsq_runtime.formats.container import HEADER_BYTES
from bsq_runtime.formats.contents import Cursor, leb128

ROOT = Path(__file__).parent.parent
GOLDEN, BIN = ROOT / "tests/golden", Path(sys.executable).parent
MAINS = {"bsq": "bsq.cli.main", "bsq-train": "bsq_train.cli"}
_astronaut = cache(skimage.data.astronaut)


def photo(width=160, height=120):
    """Part of NASA's public-domain portrait of Eileen Collins, mirrored out to any size."""
    pixels = _astronaut()[40:, 140:]
    padding = [
        (0, max(0, want - have))
        for want, have in zip((height, width, 3), pixels.shape, strict=True)
    ]
    return np.pad(pixels, padding, "symmetric")[:height, :width].copy()


def panning(count=6, width=32, height=32):
    """Frames whose view moves two pixels right and one down at each."""
    scene = photo(width + 2 * count, height + count)
    return np.stack([scene[n : n + height, 2 * n : 2 * n + width] for n in range(count)])


def file_of(image, format="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def psnr(first, second):
    first, second = np.asarray(first, float), np.asarray(second, float)
    assert first.shape == second.shape
    return 10 * np.log10(255**2 / max(np.square(first - second).mean(), 1e-6))


def resealed(data):
    """A .bsq file with its checksums made right again, as a forger would."""
    if data[3:4] != b"\2":
        return bytes(data[:-4]) + zlib.crc32(data[:-4]).to_bytes(4, "little")
    cursor, sealed = Cursor(memoryview(bytes(data)), HEADER_BYTES), bytearray(data)
    with suppress(bsq.Error):
        for place in itertools.count():
            start, _, _, _ = cursor.at, cursor.take(1), cursor.number(), cursor.sized()
            covered = data[:HEADER_BYTES] + leb128(place) + data[start : cursor.at]
            cursor.take(4)
            sealed[cursor.at - 4 : cursor.at] = zlib.crc32(covered).to_bytes(4, "little")
    return bytes(sealed)


def shared(name):
    folder = ROOT.parent / "shared" / "data" / name
    if not folder.exists():
        pytest.skip(f"needs the {name} images, which are not part of the project")
    return folder


def command(name, *arguments, **options):
    return subprocess.run(
        [BIN / name, *map(str, arguments)], capture_output=True, timeout=300, **options
    )


def invoke(name, *arguments):
    """As `command` with text, but in this process: most of a short command's time is its start."""
    line, out, err, status = [name, *map(str, arguments)], io.StringIO(), io.StringIO(), 0
    with (
        patch("sys.argv", line),
        patch("signal.signal"),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            import_module(MAINS[name]).main()
        except SystemExit as end:
            status = 1 if isinstance(end.code, str) else end.code
            err.write(f"{end.code}\n" if isinstance(end.code, str) else "")
        finally:
            if name == "bsq-train":
                import_module("torch").set_flush_denormal(False)  # other tests need them
    return subprocess.CompletedProcess(line, status, out.getvalue(), err.getvalue())


def ticking(module):
    """The module's clock gains a second at each reading, so its minutes count steps on any machine."""
    clock = SimpleNamespace(**vars(time) | {"monotonic": itertools.count(0.0).__next__})
    return patch(f"{module}.time", clock)


def without_ray():
    """A dataset job's units run in this process."""

    def run_units(maker, units, *_):
        for unit in units:
            yield json.loads(maker({"unit": [json.dumps(unit)]})["outcome"][0])

    return patch("bsq.dataset.job.run_units", run_units)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def eventually(condition, seconds=60):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "timed out"
        time.sleep(0.02)
    return result


class Server:
    """A real `bsq-server` process on a free loopback port."""

    def __init__(self, folder, *arguments, env=None):
        self.log_file = Path(folder) / f"server-{time.monotonic_ns()}.log"
        line = [
            BIN / "bsq-server",
            "--listen=127.0.0.1:0",
            "--metrics=127.0.0.1:0",
            "--workers=1",
            *map(str, arguments),
        ]
        with open(self.log_file, "wb") as log:
            self.process = subprocess.Popen(
                line, stderr=log, env=os.environ | (env or {}), start_new_session=True
            )
        eventually(lambda: "ready on" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.address = re.search(r"ready on (\S+),", self.log)[1]

    @property
    def log(self):
        return self.log_file.read_text()

    def workers(self):
        """Oldest first. Of those that it starts with, the last only reads headers."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                found += [child] * ("spawn_main" in " ".join(child.cmdline()))
        return found

    def metric(self, name):
        """The sum of the samples that start with `name`."""
        url = "http://" + re.search(r"metrics on (\S+)", self.log)[1]
        text = (
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read().decode()
        )
        return sum(float(line.split()[-1]) for line in text.splitlines() if line.startswith(name))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
