"""The video codec against x264 and x265, from real files, and clip tokens against still ones."""

import argparse
import io
import itertools
from collections.abc import Iterable
from pathlib import Path

import av
import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from pytorch_msssim import ms_ssim
from tqdm import tqdm

import bsq
from bsq_runtime.media.video.reading import open_clip
from bsq_runtime.video.groups import LONGEST_GROUP
from bsq_train.evaluation.curves import Point, bd_rate
from bsq_train.evaluation.report import table

CRFS, QUALITIES = (38, 32, 26, 20), (10, 30, 50, 70, 90)
_X265 = {"x265-params": "log-level=none:info=0:pools=none"}
PEERS = {
    "x264": ("libx264", {}),
    "x264 tuned for PSNR": ("libx264", {"tune": "psnr"}),
    "x265": ("libx265", _X265),
    "x265 tuned for PSNR": ("libx265", _X265 | {"tune": "psnr"}),
}
X264_SETTINGS = 690  # bytes of text that it writes
METRICS = ("RGB PSNR", "luma PSNR", "MS-SSIM")
LUMA = np.array([0.2126, 0.7152, 0.0722], np.float32)
Curve = list[list[float]]  # bits a pixel, and then each metric


def read(source: Path | bytes) -> np.ndarray:
    return np.stack([frame.pixels.copy() for frame in open_clip(source).frames()])


def psnr(error: np.ndarray) -> float:
    """The mean over frames."""
    return float(np.mean([10 * np.log10(255**2 / np.mean(np.square(each))) for each in error]))


def measure(original: np.ndarray, decoded: Iterable[object], size: int) -> list[float]:
    ours = np.stack([np.asarray(frame) for frame in decoded]).astype(np.float32)
    pair = (torch.tensor(x[::4]).permute(0, 3, 1, 2).float() for x in (original, ours))
    error = ours - original
    return [
        8 * size / original[..., 0].size,
        psnr(error),
        psnr(error @ LUMA),
        float(ms_ssim(*pair)),
    ]


def peer(path: Path, codec: str, options: dict[str, str], crf: int) -> tuple[np.ndarray, int]:
    """It gets the clip's own samples, and only its packets count."""
    file, size = io.BytesIO(), -X264_SETTINGS * (codec == "libx264")
    options = options | {"crf": str(crf), "preset": "medium", "g": str(LONGEST_GROUP)}
    with av.open(path) as source, av.open(file, "w", format="matroska") as container:
        stream, theirs = container.add_stream(codec, 25, options), source.streams.video[0]
        for name in (
            "width",
            "height",
            "colorspace",
            "color_range",
            "color_primaries",
            "color_trc",
        ):
            setattr(stream.codec_context, name, getattr(theirs.codec_context, name))
        stream.codec_context.thread_count = 1
        frames = (
            av.VideoFrame.from_ndarray(f.to_ndarray(), "yuv420p") for f in source.decode(theirs)
        )
        for frame in itertools.chain(frames, [None]):
            for packet in stream.encode(frame):
                size += packet.size
                container.mux(packet)
    return read(file.getvalue()), size


def delta(ours: Curve, theirs: Curve, column: int) -> float:
    curves = ([Point(p[0], p[column], p[column]) for p in curve] for curve in (ours, theirs))
    return bd_rate(*curves, "ms_ssim" if METRICS[column - 1] == "MS-SSIM" else "psnr")


def plot(results: dict[str, dict[str, Curve]], path: Path) -> None:
    figure = Figure((3 * len(results), 8), layout="constrained")
    grid = figure.subplots(len(METRICS), len(results), squeeze=False)
    for (row, metric), (column, clip) in itertools.product(enumerate(METRICS), enumerate(results)):
        for name, curve in results[clip].items():
            rates, values = np.array(curve)[:, [0, row + 1]].T
            grid[row, column].semilogx(
                rates, values, ".-", label=name, lw=2 if name == "bsq" else 1
            )
        grid[row, column].set(title=clip, xlabel="bits a pixel", ylabel=metric)
        grid[row, column].xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        grid[row, column].xaxis.set_major_formatter("{x:g}")
        grid[row, column].xaxis.minorticks_off()
    grid[0, 0].legend(fontsize="small")
    figure.savefig(path, dpi=70)


def codec_table(client: bsq.Client, paths: list[Path], output: Path | None) -> str:
    results = {}
    for path in tqdm(paths, disable=None):
        original, files = read(path), (client.compress_video(path, quality=q) for q in QUALITIES)
        curves = {"bsq": [measure(original, client.decompress_video(f), len(f)) for f in files]}
        for name, settings in PEERS.items():
            curves[name] = [measure(original, *peer(path, *settings, crf)) for crf in CRFS]
        results[path.stem] = curves
    if output:
        plot(results, output)
    rows = []
    for name in PEERS:
        deltas = np.array(
            [[delta(c["bsq"], c[name], n) for c in results.values()] for n in (1, 2, 3)]
        )
        each = ", ".join(f"{value:+.0f}" for value in deltas[0])
        rows.append([name, *(f"{value:+.1f}%" for value in deltas.mean(1)), each])
    return table(["bytes against", *METRICS, f"RGB PSNR: {', '.join(results)}"], rows)


def tokens_table(client: bsq.Client, paths: list[Path]) -> str:
    rows = []
    for model in ("tokens", "clips"):
        points = []
        for path in paths:
            tokens = client.tokenize_video(path, model=model)
            size = len(client.compress_tokens(tokens))
            points.append(measure(read(path), client.detokenize_video(tokens), size))
        bpp, rgb, _, structure = np.mean(points, 0)
        each = ", ".join(f"{point[1]:.1f}" for point in points)
        rows.append([model, f"{rgb:.2f}", f"{structure:.4f}", f"{bpp:.3f}", each])
    return table(["pack", "RGB PSNR", "MS-SSIM", "coded bits a pixel", "RGB PSNR by clip"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="a folder of 8-bit 4:2:0 .mp4 files")
    parser.add_argument("--plot", type=Path, metavar="PNG")
    parser.add_argument("--model", metavar="PACK", help="the codec")
    parser.add_argument("--tokens", action="store_true", help="measure the tokenizers instead")
    arguments = parser.parse_args()
    client, paths = bsq.Client(model=arguments.model), sorted(arguments.clips.glob("*.mp4"))
    print(
        tokens_table(client, paths)
        if arguments.tokens
        else codec_table(client, paths, arguments.plot)
    )


if __name__ == "__main__":
    main()
