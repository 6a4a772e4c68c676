"""`bsq-train compare`: one small autoencoder, the same start, and each quantizer as its bottleneck."""

import argparse
import copy
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor, nn
from tqdm import trange

from bsq_runtime import code_usage
from bsq_runtime.errors import FileError
from bsq_train.evaluation.report import table
from bsq_train.quantizers import (
    BSQ,
    FSQ,
    LFQ,
    VQ,
    Leech,
    Quantized,
)
from bsq_train.quantizers.entropies import enumerated_entropies, factorized_entropies
from bsq_train.training.data import draw, load_tiles

BITS, BATCH, SIDE = 9, 256, 28
Quantizer = BSQ | LFQ | FSQ | VQ | Leech
WIDEST = 24
BOTTLENECKS: dict[str, Callable[[], Quantizer]] = {  # 512 codes, but for the last two
    "BSQ, penalty 0.1": partial(BSQ, BITS, entropy_weight=0.1),
    "LFQ, penalty 0.1": partial(LFQ, BITS, entropy_weight=0.1),
    "BSQ": partial(BSQ, BITS),
    "FSQ, 8x8x8": partial(FSQ, (8, 8, 8)),
    "VQ, on the sphere": partial(VQ, BITS, 2**BITS),
    "BSQ, 18 bits": partial(BSQ, 18),
    "Leech, 17.6 bits": Leech,
}


class Outcome(NamedTuple):
    errors: list[float]  # on the test images, after each epoch
    distance: float  # mean |code - what was quantized|
    usage: code_usage.Usage
    samples: Tensor


class Autoencoder(nn.Module):
    """28x28 to a 7x7 grid and back. A quantizer takes as many of its channels as it needs."""

    def __init__(self, colours: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.encoder = nn.Sequential(
            *(nn.Conv2d(colours, 32, 4, 2, 1), nn.ReLU(), nn.Conv2d(32, 64, 4, 2, 1), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3, 1, 1), nn.ReLU(), nn.Conv2d(64, width, 1)),
        )
        self.decoder = nn.Sequential(
            *(
                nn.Conv2d(width, 64, 3, 1, 1),
                nn.ReLU(),
                nn.ConvTranspose2d(64, 32, 4, 2, 1),
                nn.ReLU(),
            ),
            *(nn.ConvTranspose2d(32, colours, 4, 2, 1), nn.Sigmoid()),
        )

    def forward(self, images: Tensor, quantizer: Quantizer) -> tuple[Tensor, Tensor, Quantized]:
        z = self.encoder(images).permute(0, 2, 3, 1)[..., : quantizer.dim]
        if isinstance(quantizer, VQ):  # left tiny, its codes say too little, and the output dies
            z = F.normalize(z, dim=-1)
        out = quantizer(z)
        return (
            self.decoder(F.pad(out.codes, (0, self.width - quantizer.dim)).permute(0, 3, 1, 2)),
            z,
            out,
        )


def _load(path: Path) -> tuple[Tensor, Tensor]:
    """Training and test images, (n, colours, 28, 28) in [0, 1]."""
    if path.suffix != ".npz":
        tiles, held_out = load_tiles(path, 0)
        count = min(20_000, 200 * len(tiles))
        return draw(tiles, count, SIDE) + 0.5, draw(held_out, count // 2, SIDE) + 0.5
    with np.load(path) as arrays:
        sets = {
            "test" in name: array
            for name, array in arrays.items()
            if array.shape[1:] == (SIDE, SIDE)
        }
    if len(sets) != 2:
        raise FileError(f"{path} must hold two arrays of 28x28 images, one with 'test' in its name")
    return torch.from_numpy(sets[False][:20_000, None]) / 255, torch.from_numpy(
        sets[True][:, None]
    ) / 255


def _train(
    starts: list[Autoencoder], name: str, train: Tensor, test: Tensor, epochs: int
) -> Outcome:
    torch.manual_seed(0)
    quantizer = BOTTLENECKS[name]().to(train.device)
    model = copy.deepcopy(next(start for start in starts if start.width >= quantizer.dim))
    optimizer, errors = torch.optim.Adam(model.parameters(), 1e-3), []
    order = torch.Generator().manual_seed(0)
    for _ in trange(max(1, epochs), desc=name, disable=None):
        quantizer.train()
        for batch in torch.randperm(len(train), generator=order).split(BATCH):
            decoded, _, out = model(train[batch], quantizer)
            optimizer.zero_grad()
            (F.mse_loss(decoded, train[batch]) + out.loss).backward()
            optimizer.step()
        with torch.no_grad():
            results = [model(images, quantizer.eval()) for images in test.split(BATCH)]
        decoded = torch.cat([images for images, _, _ in results])
        errors.append(float(F.mse_loss(decoded, test)))
    z, codes, indices = (
        torch.cat(parts)
        for parts in zip(*((z, out.codes, out.indices) for _, z, out in results), strict=True)
    )
    z = (
        F.normalize(z, dim=-1)
        if isinstance(quantizer, BSQ | Leech)
        else z.tanh()
        if isinstance(quantizer, FSQ)
        else z
    )
    distance = float((codes - z).norm(dim=-1).mean())
    return Outcome(
        errors,
        distance,
        code_usage.measure(indices.cpu().numpy().ravel(), 18 if quantizer.dim > BITS else BITS),
        decoded[:12].cpu(),
    )


@torch.no_grad()
def _time_penalties(largest: int) -> str:
    rows = []
    for dim in range(BITS, largest + 1, 3):
        logits = torch.randn(2048, dim)
        fast = min(timeit.repeat(partial(factorized_entropies, logits), number=1, repeat=20))
        slow = min(timeit.repeat(partial(enumerated_entropies, logits), number=1, repeat=2))
        rows.append((dim, f"{1000 * fast:.2f}", f"{1000 * slow:.1f}", f"{slow / fast:,.0f}x"))
    return table(
        ["d, for 2,048 vectors on the CPU", "factorized, ms", "enumerated, ms", "ratio"], rows
    )


def _plot(outcomes: dict[str, Outcome], originals: Tensor) -> Figure:
    figure = Figure((13, 7), layout="constrained")
    axes = figure.subplot_mosaic("abc\ndee")
    for name, outcome in outcomes.items():
        axes["a"].semilogy(range(1, len(outcome.errors) + 1), outcome.errors, label=name)
        axes["b"].barh(name, outcome.usage.perplexity)
        axes["c"].barh(name, outcome.usage.codes_in_use)
        axes["d"].plot(outcome.usage.balance, "o-")
    rows = [originals.cpu(), *(outcome.samples for outcome in outcomes.values())]
    axes["e"].imshow(
        torch.cat([torch.cat(list(row), 2) for row in rows], 1).permute(1, 2, 0).squeeze(2),
        cmap="gray",
    )
    axes["e"].set(
        xticks=[], yticks=SIDE * (np.arange(len(rows)) + 0.5), yticklabels=["original", *outcomes]
    )
    axes["a"].set(title="Test MSE", xlabel="epoch")
    axes["a"].legend()
    axes["b"].set(title="Perplexity", xscale="log")
    axes["c"].set(title="Codes in use", xscale="log", yticks=[])
    axes["d"].set(title="How often each bit of the index is set", xlabel="bit", ylim=(0, 1))
    return figure


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    torch.manual_seed(0)
    train, test = (images.to(device) for images in _load(arguments.data))
    arguments.output.mkdir(parents=True, exist_ok=True)
    starts = [Autoencoder(train.shape[1], width).to(device) for width in (BITS, WIDEST)]
    outcomes = {name: _train(starts, name, train, test, arguments.epochs) for name in BOTTLENECKS}
    rows = (
        (
            name,
            f"{outcome.errors[-1]:.5f}",
            f"{outcome.usage.perplexity:.1f}",
            outcome.usage.codes_in_use,
            f"{min(outcome.usage.balance):.2f} to {max(outcome.usage.balance):.2f}",
            f"{outcome.distance:.3f}",
        )
        for name, outcome in outcomes.items()
    )
    text = table(
        [
            "bottleneck",
            "test MSE",
            "perplexity",
            "codes in use",
            "bit balance",
            "quantization error",
        ],
        rows,
    )
    text += "\n" + _time_penalties(min(arguments.largest_dim, 18))
    (arguments.output / "report.md").write_text(text)
    _plot(outcomes, test[:12]).savefig(arguments.output / "compare.png", dpi=80)
    print(text)
