"""A generator of MNIST's digits at 64 pixels: its source data, and a judge of its samples.

    python benchmarks/digits.py mnist.npz --write digits.parquet
    python benchmarks/digits.py mnist.npz --judge GEN

The .npz holds `train`, `train_labels`, `test` and `test_labels`.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from harness import file_of
from PIL import Image
from torch import nn

from bsq_train.generator.sampling import Manner, open_sampler

SAMPLES = 1000


def resized(picture: Image.Image, side: int) -> np.ndarray:
    return np.asarray(picture.convert("L").resize((side, side), Image.Resampling.BICUBIC))


def enlarged(digits: np.ndarray) -> list[np.ndarray]:
    return [resized(Image.fromarray(digit), 64) for digit in digits]


def as_tensor(pictures: list[Image.Image]) -> torch.Tensor:
    return torch.from_numpy(np.stack([resized(picture, 28) for picture in pictures]))[:, None] / 255


def classifier(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(800, 128), nn.ReLU(), nn.Linear(128, 10)),
    )
    batches = [batch for _ in range(5) for batch in torch.randperm(len(images)).split(64)]
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, len(batches))
    for batch in batches:
        optimizer.zero_grad()
        F.cross_entropy(network(images[batch]), labels[batch]).backward()
        optimizer.step()
        schedule.step()
    return network.requires_grad_(False)


def judge(mnist: dict[str, np.ndarray], generator: Path) -> None:
    """Real digits are enlarged and shrunk again, as the samples are."""
    train, test = (
        as_tensor([Image.fromarray(digit) for digit in enlarged(digits)])
        for digits in (mnist["train"], mnist["test"][:SAMPLES])
    )
    network = classifier(train, torch.from_numpy(mnist["train_labels"]).long())
    sampler, _ = open_sampler(generator, None, Manner(), torch.device("cpu"))
    made = as_tensor(list(sampler.pictures(SAMPLES, None, 0)))
    print(
        "| | agreement | to the nearest training digit: median, least | to the nearest of its own |"
    )
    for name, images, labels in (
        ("samples", made, torch.arange(SAMPLES) % 10),
        ("test digits", test, torch.from_numpy(mnist["test_labels"][:SAMPLES])),
    ):
        agreement, rows = (network(images).argmax(1) == labels).float().mean(), images.flatten(1)
        nearest = torch.cdist(rows, train.flatten(1)).amin(1)
        own = torch.cdist(rows, rows).fill_diagonal_(torch.inf).amin(1).median()
        print(
            f"| {name} | {agreement:.1%} | {nearest.median():.2f}, {nearest.min():.2f} | {own:.2f} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--write", type=Path)
    task.add_argument("--judge", type=Path)
    arguments = parser.parse_args()
    mnist = dict(np.load(arguments.mnist))
    if arguments.write:
        images = [file_of(digit, "PNG", compress_level=1) for digit in enlarged(mnist["train"])]
        pq.write_table(pa.table({"image": images, "label": mnist["train_labels"]}), arguments.write)
    else:
        judge(mnist, arguments.judge)
