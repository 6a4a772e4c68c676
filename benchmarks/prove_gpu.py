"""Run the GPU's tests, its benchmark rows and a minute of training, and print a report for the docs."""

import argparse
import json
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import gpu
import harness
import numpy as np
import onnxruntime
import torch
from PIL import Image

import bsq
from bsq_train.evaluation.report import table

TESTS = Path(__file__).parent.parent / "tests/server/test_gpu.py"


def tests(device: str) -> tuple[str, str]:
    line = [sys.executable, "-m", "pytest", "-q", TESTS, "-k", "agree" if device == "cpu" else ""]
    done = subprocess.run(line, capture_output=True, text=True)
    summary = done.stdout.strip().splitlines()[-1]
    if done.returncode or (device == "cuda" and "skipped" in summary):
        sys.exit(done.stdout + done.stderr)
    return "tests", summary


def training(photos: list[np.ndarray], device: str, seconds: float) -> tuple[str, str]:
    batch = 2 if device == "cpu" else 64
    with tempfile.TemporaryDirectory() as folder:
        Image.fromarray(photos[0]).save(image := Path(folder, "photo.png"))
        line = [
            "fit",
            image,
            "-o",
            pack := Path(folder, "pack"),
            f"--device={device}",
            "--from=tokens",
        ]
        line += [f"--minutes={seconds / 60}", f"--batch={batch}"]
        subprocess.run([harness.BIN / "bsq-train", *line], check=True, stdout=sys.stderr)
        steps = json.loads((pack / "manifest.json").read_text())["training"]["steps"]
    return f"training for {seconds:g} s, {batch} crops a step, with capture", f"{steps:,} steps"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument(
        "--seconds", type=float, default=60, help="of training; a sixth for each rate"
    )
    arguments = parser.parse_args()
    device, seconds = arguments.device, arguments.seconds
    try:
        bsq.Client(device=device)
    except bsq.DeviceError as error:
        sys.exit(f"prove_gpu: {error}")
    photos = gpu.samples()
    rows = [tests(device), *gpu.agreement(photos, device), *gpu.rows(photos, device, seconds / 6)]
    rows.append(training(photos, device, seconds))
    card = torch.cuda.get_device_name() if device == "cuda" else "no GPU"
    versions = f"onnxruntime {onnxruntime.__version__}, torch {version('torch')}"
    print(
        f"Measured on {card}; {harness.machine()}; {versions}.\n\n{table(['check', 'result'], rows)}"
    )


if __name__ == "__main__":
    main()
