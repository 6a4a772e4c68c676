"""A dataset job's rate after start-up, against embedded clients', and its memory at two sizes."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
import psutil
import pyarrow.parquet as pq

from bsq.dataset import Reader
from bsq_runtime.engine import usable_cores


def run_job(source: Path, destination: Path) -> tuple[float, float]:
    """After start-up: images a second, and the peak memory in MB."""
    job, peak = (
        subprocess.Popen([harness.BIN / "bsq", "dataset", "tokenize", source, "-o", destination]),
        0.0,
    )
    while job.poll() is None:
        if len(list(destination.glob("*.parquet"))) > 2 * usable_cores():  # Ray's spares have gone
            peak = max(peak, harness.memory_of(psutil.Process(job.pid)))
        time.sleep(1)
    shards = sorted(
        (path.stat().st_mtime, pq.read_metadata(path).num_rows)
        for path in destination.glob("*.parquet")
    )
    warm = shards[usable_cores() - 1 :]
    return sum(rows for _, rows in warm[1:]) / (warm[-1][0] - warm[0][0]), peak


def reading_rate(folder: Path) -> float:
    began, reader = time.perf_counter(), Reader(folder)
    count = sum(reader[index]["tokens"].shape == (32, 32) for index in reader.shuffled())
    return count / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "kodak", type=Path, help="a folder of PNG photographs to cut 256x256 JPEG files from"
    )
    photos, rng = harness.load(parser.parse_args().kodak), np.random.default_rng(0)
    corners = rng.integers(256, size=(20_000, 2))
    files = [
        harness.file_of(photos[i % len(photos)][y : y + 256, x : x + 256], "JPEG", quality=90)
        for i, (y, x) in enumerate(corners)
    ]
    reference = harness.embedded_rate("tokenize", files[:500], usable_cores(), 6)
    print(f"{usable_cores()} embedded single-thread clients: {reference:.0f} images/s")
    for count in (2_000, 20_000):
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, "in")).mkdir()
            for index, file in enumerate(files[:count]):
                (source / f"{index}.jpg").write_bytes(file)
            rate, peak = run_job(source, out := Path(folder, "out"))
            print(f"Reader, shuffled, one core: {reading_rate(out):,.0f} rows a second")
            size = sum(path.stat().st_size for path in out.iterdir()) / count
        print(
            f"{count:,} images: {rate:.0f} a second ({rate / reference:.0%}), "
            f"peak {peak:,.0f} MB, {size:,.0f} bytes each"
        )


if __name__ == "__main__":
    main()
