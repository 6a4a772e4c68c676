"""Token packs through each interface, on one core.

    python benchmarks/tokenizers_speed.py PHOTO tokens scales [PACK ...] [--sizes 256x256,768x512]

The ViT has BSQ-ViT's shape and untrained weights, and runs as a pack in the same ONNX Runtime.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import BIN, best_time, file_of, mirrored, run_measured, server, steady_allocator
from PIL import Image

import bsq
from bsq_train.backbones.vit import Shape
from bsq_train.evaluation.report import table
from bsq_train.export.pack import export_exactly
from bsq_train.models.vit import vit_config
from bsq_train.models.weights import build


def times(client: bsq.Client, pixels: np.ndarray) -> list[str]:
    data = client.compress_tokens(tokens := client.tokenize(pixels))
    calls = {
        "tokenize": pixels,
        "detokenize": tokens,
        "compress_tokens": tokens,
        "decompress_tokens": data,
    }
    return [f"{1000 * best_time(partial(getattr(client, c), x)):,.1f}" for c, x in calls.items()]


def from_the_command_line(pack: str, pixels: np.ndarray, folder: Path) -> list[str]:
    (folder / "a.jpg").write_bytes(file_of(pixels, "JPEG", quality=92))
    runs = [
        run_measured(
            BIN / "bsq", verb, folder / source, "-f", "-o", folder / result, f"--model={pack}"
        )
        for verb, source, result in (
            ("tokenize", "a.jpg", "a.npz"),
            ("detokenize", "a.npz", "a.png"),
        )
    ]
    return [*(f"{1000 * seconds:,.0f} ({peak:,.0f} MB)" for seconds, peak in runs), "", ""]


def against_the_vit(pixels: np.ndarray, folder: Path) -> None:
    encoder, unused = Shape(768, 12, 12, 3072, 32), Shape(32, 0, 1, 32, 32)
    export_exactly(build(vit_config([18], 8, encoder, unused)), [], folder / "vit", {})
    vit, ours = (
        best_time(partial(bsq.Client(model=model, threads=1, device="cpu").tokenize, pixels), 3)
        for model in (folder / "vit", "scales")
    )
    print(f"256x256: the ViT {1000 * vit:,.0f} ms, scales {1000 * ours:.1f} ms: {vit / ours:.0f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    parser.add_argument("packs", nargs="+")
    parser.add_argument("--sizes", default="256x256,768x512,4000x3000")
    arguments, rows = parser.parse_args(), []
    steady_allocator()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    photo = np.asarray(Image.open(arguments.photo).convert("RGB"))
    with tempfile.TemporaryDirectory() as scratch:
        for pack in arguments.packs:
            with server("--device=cpu", *[f"--packs={pack}"] * os.path.isdir(pack)) as (address, _):
                for size in arguments.sizes.split(","):
                    pixels, name = mirrored(photo, *map(int, size.split("x"))), Path(pack).name
                    for interface, where in (("embedded", None), ("gRPC", address)):
                        client = bsq.Client(where, model=pack, device="cpu")
                        rows.append([name, size, interface, *times(client, pixels)])
                    rows.append(
                        [name, size, "CLI", *from_the_command_line(pack, pixels, Path(scratch))]
                    )
        calls = ["tokenize, ms", "detokenize", "compress_tokens", "decompress_tokens"]
        print(table(["pack", "image", "interface", *calls], rows))
        if "scales" in arguments.packs:
            against_the_vit(mirrored(photo, 256, 256), Path(scratch))
