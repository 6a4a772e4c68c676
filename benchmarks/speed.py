"""bsq beside its peers, in one run: writes speed.md and speed.png. Linux; run it on an idle machine."""

import argparse
import io
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import gpu
import harness
import numpy as np
import peers
import torch
from harness import BIN, best_time, file_of, mean_time, run_measured
from matplotlib.figure import Figure
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

import bsq
from bsq_train.evaluation.report import table
from bsq_train.models.weights import load_model

Row = tuple[object, ...]
ONE, TWO = (bsq.Client(threads=threads, device="cpu") for threads in (1, 2))


def codec_times(kodak: list[np.ndarray]) -> dict[str, tuple[float, float]]:
    """Seconds to compress and to decompress, on one thread."""
    times = {
        "bsq": (
            mean_time(ONE.compress, kodak),
            mean_time(ONE.decompress, [ONE.compress(p) for p in kodak]),
        )
    }
    Image.init()
    sys.modules["PIL.AvifImagePlugin"].DEFAULT_MAX_THREADS = 1
    for name in ("AVIF", "WebP"):
        write = partial(file_of, format=name)
        times[name] = (
            mean_time(write, kodak),
            mean_time(lambda f: Image.open(io.BytesIO(f)).load(), [*map(write, kodak)]),
        )
    analysis, synthesis = (best_time(peers.hyperprior(side, 1), 1.5) for side in (False, True))
    return times | {"hyperprior, networks alone (untrained)": (analysis, synthesis)}


def ratios(
    times: dict[str, tuple[float, float]], kodak: list[np.ndarray], huge: np.ndarray
) -> Iterator[Row]:
    ours, avif, webp, hyperprior = times.values()
    yield "compress, against AVIF", f"{avif[0] / ours[0]:.1f}x as fast"
    yield (
        "decompress, against the hyperprior's synthesis network",
        f"{hyperprior[1] / ours[1]:.1f}x as fast",
    )
    yield (
        "decompress, against AVIF and WebP",
        f"{ours[1] / avif[1]:.1f}x and {ours[1] / webp[1]:.1f}x as slow",
    )

    square = kodak[0][:256, :256].copy()
    vit, both = (
        best_time(peers.vit(1, "cpu")),
        best_time(lambda: ONE.detokenize(ONE.tokenize(square))),
    )
    yield (
        "tokenize + detokenize at 256x256, against the ViT (untrained)",
        f"{vit / both:.0f}x as fast ({1000 * both:.1f} ms, {vit:.1f} s)",
    )

    files = [file_of(pixels, "PNG") for pixels in kodak]
    with harness.server("--workers=2", "--device=cpu") as (address, _):
        remote = bsq.Client(address)
        served = harness.rate(remote.map(remote.compress, cycle(files)), 6)
    share = served / harness.embedded_rate("compress", files, 2, 6)
    yield (
        "server throughput on 2 cores, as a share of two embedded clients'",
        f"{share:.0%} ({served:.0f} Kodak files/s)",
    )
    with harness.server("--workers=1", "--device=cpu") as (address, _):
        remote = bsq.Client(address)
        near, far = np.mean(
            [[best_time(partial(c.compress, f), 0.3) for c in (ONE, remote)] for f in files[:8]], 0
        )
    yield (
        "gRPC's added time to compress one Kodak file",
        f"{far / near - 1:.0%} ({1000 * (far - near):.1f} ms)",
    )

    gains = [
        best_time(partial(getattr(ONE, name), item)) / best_time(partial(getattr(TWO, name), item))
        for name, item in (("compress", huge), ("decompress", TWO.compress(huge)))
    ]
    yield "24 MP on 2 cores against 1: compress, decompress", f"{gains[0]:.2f}x, {gains[1]:.2f}x"

    with tempfile.TemporaryDirectory() as folder:
        Image.fromarray(square[:16, :16]).save(tiny := Path(folder, "tiny.png"))
        lines = (
            [sys.executable, "-c", "import numpy, PIL.Image, onnxruntime"],
            [BIN / "bsq", "compress", "-f", "--quiet", tiny],
        )
        bare, whole = np.min([[run_measured(*line)[0] for line in lines] for _ in range(8)], 0)
    yield (
        "CLI, compressing a 16x16 file, beyond importing numpy, Pillow and onnxruntime",
        f"{1000 * (whole - bare):.0f} ms",
    )
    yield from arithmetic()


def arithmetic() -> Iterator[Row]:
    model, level = load_model("codec"), torch.tensor([0.75])
    with FlopCounterMode(display=False) as encoder:
        code = model.quantize(torch.zeros(1, 3, 128, 128), level)
    with FlopCounterMode(display=False) as prior:
        model.bits(code, level)
    with FlopCounterMode(display=False) as decoder:
        model.reconstruct(code, level)
    costs = [counter.get_total_flops() / 2 / 128**2 for counter in (encoder, prior, decoder)]
    yield "kMAC a pixel: encoder, prior, decoder", ", ".join(f"{cost / 1000:.1f}" for cost in costs)


def coder_share(kodak: list[np.ndarray]) -> Iterator[Row]:
    """What stays on the CPU when the image networks go to a GPU."""
    tokens = [ONE.decompress_tokens(ONE.compress(pixels)) for pixels in kodak]
    coding, whole = mean_time(ONE.compress_tokens, tokens), mean_time(ONE.compress, kodak)
    rate = kodak[0][..., 0].size / coding / 1e6
    yield (
        "the prior and the coder, as a share of compress",
        f"{coding / whole:.0%} ({rate:.0f} MP/s a core)",
    )


def interfaces(sets: dict[str, list[np.ndarray]], folder: Path) -> Iterator[Row]:
    with harness.server("--workers=2", "--device=cpu") as (address, process):
        remote = bsq.Client(address)
        for name, images in sets.items():
            inputs = {"tokenize": images, "detokenize": [TWO.tokenize(pixels) for pixels in images]}
            inputs |= {
                "compress": images,
                "decompress": [TWO.compress(pixels) for pixels in images],
            }
            for operation, items in inputs.items():
                first, path = items[0], folder / operation
                path.write_bytes(
                    file_of(first, "JPEG", quality=95)
                    if items is images
                    else first.to_bytes()
                    if operation == "detokenize"
                    else first
                )
                near, far = (
                    mean_time(getattr(client, operation), items, 0.3) for client in (TWO, remote)
                )
                command, peak = run_measured(
                    BIN / "bsq", operation, "-f", "--quiet", "--threads=2", "--device=cpu", path
                )
                cells = (
                    f"{1000 * near:,.1f}",
                    f"{1000 * far:,.1f}",
                    f"{1000 * command:,.0f}",
                    f"{peak:.0f}",
                )
                yield name, operation, *cells, f"{harness.memory_of(process):.0f}"


def plot(times: dict[str, tuple[float, float]]) -> Figure:
    figure = Figure((10, 2.4), layout="constrained")
    for side, axes in enumerate(figure.subplots(1, 2, sharey=True)):
        colours = ["tab:orange" if name == "bsq" else "tab:gray" for name in times]
        axes.bar_label(
            axes.barh(list(times), [1000 * pair[side] for pair in times.values()], color=colours),
            fmt=" %.0f",
        )
        axes.set(
            title=("compress", "decompress")[side],
            xlabel="ms for a Kodak image, one thread",
            xmargin=0.15,
        )
    axes.invert_yaxis()
    return figure


def main() -> None:
    harness.steady_allocator()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kodak", type=Path, help="a folder of the 768x512 Kodak images")
    parser.add_argument(
        "large", type=Path, help="a folder of PNG photographs about 2048 pixels wide"
    )
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    kodak, large = harness.load(arguments.kodak), harness.load(arguments.large)
    huge, times = harness.mirrored(large[0], 6000, 4000), codec_times(kodak)
    sets = {
        f"{side}x{side}": [pixels[:side, :side].copy() for pixels in kodak[:6]]
        for side in (64, 256)
    }
    sets |= {"Kodak": kodak[:6], "2048 px": large, "24 MP": [huge]}

    text = f"Measured on {harness.machine()}.\n\n" + table(
        ["ratio", "measured"],
        [*ratios(times, kodak, huge), *coder_share(kodak), *gpu.rows(kodak, "auto")],
    )
    with tempfile.TemporaryDirectory() as folder:
        header = [
            "input",
            "call",
            "embedded, ms",
            "gRPC, ms",
            "CLI, ms",
            "CLI peak, MB",
            "server after, MB",
        ]
        text += "\n" + table(header, interfaces(sets, Path(folder)))
    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / "speed.md").write_text(text)
    plot(times).savefig(arguments.output / "speed.png", dpi=90)
    print(text)


if __name__ == "__main__":
    main()
