"""Video through each interface beside x264, on one core; and peak memory against a clip's length.

    python benchmarks/video_speed.py CLIP... [--memory 66 660] [--memory-size 1920x1080] [--hold 1]

Rates are megapixels for each second of CPU time, in all processes, from a file's bytes and to RGB
frames. The command line's include its start and, to decompress, writing an MP4 file.
"""

import argparse
import io
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
import psutil
from harness import BIN, machine, mirrored, run_measured, server

import bsq
from bsq_runtime.media.video.reading import open_clip
from bsq_train.evaluation.report import table


def cpu_seconds(function: Callable[[], object], beside: psutil.Process | None = None) -> float:
    def now() -> float:
        others = [beside, *beside.children(recursive=True)] if beside else []
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)[:2]
        return time.process_time() + sum(ended) + sum(sum(p.cpu_times()[:2]) for p in others)

    began = now()
    function()
    return now() - began


def drain(items: Iterable[object]) -> int:
    return sum(1 for _ in items)


def x264(frames: Iterable[av.VideoFrame], **options: str) -> bytes:
    with av.open(file := io.BytesIO(), "w", "mp4") as output:
        stream = output.add_stream("libx264", 25, options)
        for number, frame in enumerate(frames):
            if not number:
                stream.cctx.width, stream.cctx.height = frame.width, frame.height
                stream.cctx.thread_count = 1
            frame.pts, frame.pict_type = None, 0
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def decoded(file: bytes) -> Iterable[av.VideoFrame]:
    with av.open(io.BytesIO(file)) as opened:
        opened.streams.video[0].cctx.thread_count = 1
        yield from opened.decode(video=0)


def with_x264(files: list[bytes]) -> tuple[float, float]:
    made: list[bytes] = []
    return (
        cpu_seconds(lambda: made.extend(x264(decoded(file)) for file in files)),
        cpu_seconds(lambda: drain(f.to_ndarray(format="rgb24") for m in made for f in decoded(m))),
    )


def with_client(
    client: bsq.Client, files: list[bytes], beside: psutil.Process | None = None
) -> tuple[float, float]:
    made: list[bytes] = []
    first = [frame.pixels for frame in islice(open_clip(files[0]).frames(), 5)]
    drain(client.decompress_video(client.compress_video(first)))  # it loads the graphs
    return (
        cpu_seconds(lambda: made.extend(map(client.compress_video, files)), beside),
        cpu_seconds(lambda: [drain(client.decompress_video(data)) for data in made], beside),
    )


def as_stills(client: bsq.Client, files: list[bytes], megapixels: float) -> tuple[float, float]:
    """The machine's yardstick: a few frames of each clip as pictures, scaled to all."""
    frames = [f.pixels.copy() for file in files for f in islice(open_clip(file).frames(), 4)]
    scale, made = 1e6 * megapixels / sum(frame[..., 0].size for frame in frames), list[bytes]()
    return (
        scale * cpu_seconds(lambda: made.extend(map(client.compress, frames))),
        scale * cpu_seconds(lambda: drain(map(client.decompress, made))),
    )


def with_commands(clips: list[Path], folder: Path) -> tuple[float, float]:
    def run(*words: object) -> float:
        line = [BIN / "bsq", *words, "--threads=1", "--device=cpu", "--quiet"]
        return cpu_seconds(lambda: subprocess.run(list(map(str, line)), check=True))

    return (
        run("compress", *clips, "-o", f"{folder}/coded/"),
        run("decompress", "-r", folder / "coded", "-o", f"{folder}/back/", "--format=mp4"),
    )


def rates(clips: list[Path], folder: Path) -> str:
    files = [clip.read_bytes() for clip in clips]
    megapixels = sum(f.width * f.height for file in files for f in decoded(file)) / 1e6
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(cores)])
    times = {"embedded": with_client(embedded := bsq.Client(threads=1, device="cpu"), files)}
    times["embedded, as stills"] = as_stills(embedded, files, megapixels)
    with server("--workers=1", "--device=cpu") as (address, process), bsq.Client(address) as client:
        times["gRPC"] = with_client(client, files, process)
    times |= {"command line": with_commands(clips, folder), "x264 medium": with_x264(files)}
    os.sched_setaffinity(0, cores)
    rows = [[name, *(f"{megapixels / s:.2f}" for s in pair)] for name, pair in times.items()]
    return table(["MP/s", "compress", "decompress"], rows)


def memory(clip: Path, lengths: list[int], size: tuple[int, int], hold: int, folder: Path) -> str:
    """The clip is mirrored out to `size`, and played to and fro."""
    frames, rows = [frame.pixels.copy() for frame in islice(open_clip(clip).frames(), 33)], []
    for length in lengths:
        played = (frame for frame in cycle(frames + frames[::-1]) for _ in range(hold))
        large = (np.ascontiguousarray(mirrored(frame, *size)) for frame in islice(played, length))
        source = x264(map(av.VideoFrame.from_ndarray, large), preset="ultrafast", qp="0")
        (folder / "long.mp4").write_bytes(source)
        runs = [
            run_measured(BIN / "bsq", verb, folder / name, "-f", "--device=cpu", "--quiet")
            for verb, name in (("compress", "long.mp4"), ("decompress", "long.mp4.bsq"))
        ]
        rows.append([str(length), *(f"{peak:,.0f} MB, {seconds:,.0f} s" for seconds, peak in runs)])
    return table(["frames of {}x{}".format(*size), "compress", "decompress"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="+", type=Path)
    parser.add_argument("--memory", type=int, nargs="+", metavar="FRAMES", help="measure that")
    parser.add_argument(
        "--hold", type=int, default=1, help="show each frame so often, to save time"
    )
    parser.add_argument("--memory-size", default="1920x1080")
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        if arguments.memory:
            width, height = map(int, arguments.memory_size.split("x"))
            print(
                memory(
                    arguments.clips[0],
                    arguments.memory,
                    (width, height),
                    arguments.hold,
                    Path(folder),
                )
            )
        else:
            print(rates(arguments.clips, Path(folder)))


if __name__ == "__main__":
    main()
