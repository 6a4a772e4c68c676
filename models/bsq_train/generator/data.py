"""A dataset of tokens, as batches of one size."""

from collections import Counter
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bsq import Client, Tokens
from bsq.dataset import Reader
from bsq_runtime.errors import InvalidArgument
from bsq_train.generator.design import Design

LARGEST_WINDOW = 32  # tokens a side, unless asked for
SURVEYED = 500  # rows that decide the size
Row = dict[str, Any]


def open_dataset(address: str, client: Client, tokenizer: str | None = None) -> Reader:
    reader = Reader(address, client)
    if reader.settings["operation"] != "tokenize":
        raise InvalidArgument(f"{address} holds compressed images: use `bsq dataset tokenize`")
    if tokenizer not in (None, its := reader.settings["tokenizer"]):
        raise InvalidArgument(
            f"{address} holds tokens of tokenizer {its}, and the generator is for {tokenizer}"
        )
    if not len(reader):
        raise InvalidArgument(f"{address} is empty")
    return reader


def design_for(
    reader: Reader, column: str | None, window: int | None, width: int, depth: int
) -> Design:
    """Its pictures have the dataset's commonest size, or are a window of that."""
    rows = [reader[index] for index in islice(reader.shuffled(), SURVEYED)]
    ((size, _),) = Counter((row["width"], row["height"]) for row in rows).most_common(1)
    ids = next(row["tokens"] for row in rows if (row["width"], row["height"]) == size)
    if isinstance(ids, list):
        if window or max(ids[-1].shape) > 2 * LARGEST_WINDOW:
            raise InvalidArgument(
                "scales cannot be cut into windows: tokenize with --crop, at up to "
                f"{2 * LARGEST_WINDOW * reader.settings['stride']} pixels"
            )
        grids = [list(grid.shape) for grid in ids]
    else:
        grids = [[min(side, window or LARGEST_WINDOW) for side in ids.shape]]
        stride, ((down, across),) = reader.settings["stride"], grids
        size = (min(size[0], across * stride), min(size[1], down * stride))
    labels = [str(value) for value in reader.values_of(column)] if column else []
    if column and not labels:
        columns = ", ".join(name for name in rows[0] if name != "tokens")
        raise InvalidArgument(f"the dataset has no labels in {column[:80]!r}: it has {columns}")
    settings = reader.settings
    return Design(
        settings["tokenizer"],
        settings["bits_per_token"],
        list(size),
        grids,
        column,
        labels,
        width,
        depth,
    )


def examples(
    reader: Reader, design: Design, seed: int, rank: int = 0, ranks: int = 1, epochs: int = 0
) -> Iterator[tuple[list[np.ndarray], int]]:
    """Each scale's ids and the label's number, without end unless `epochs`. Misfits are left out."""
    numbers = {label: number for number, label in enumerate(design.labels)}
    rng = np.random.default_rng([seed, rank])
    if (
        len(reader) < SURVEYED * ranks
    ):  # too few to share out: each process takes all, in its own order
        seed, rank, ranks = seed + 1000 * rank, 0, 1
    for epoch in range(epochs) if epochs else count():
        found = False
        for index in reader.shuffled(seed + epoch, rank=rank, ranks=ranks):
            if ids := _fitted((row := reader[index])["tokens"], design, rng):
                found = True
                yield ids, numbers.get(str(row.get(design.column or "")), len(numbers))
        if not found:
            raise InvalidArgument("the dataset has no pictures of {}x{}".format(*design.size))


def _fitted(ids: Any, design: Design, rng: np.random.Generator) -> list[np.ndarray] | None:
    if isinstance(ids, list):
        return ids if [list(grid.shape) for grid in ids] == design.grids else None
    (rows, columns), spare = design.grids[0], np.subtract(ids.shape, design.grids[0])
    if spare.min() < 0:
        return None
    top, left = rng.integers(spare + 1)
    return [ids[top : top + rows, left : left + columns]]


def to_code(pictures: list[list[np.ndarray]], design: Design) -> list[Tensor]:
    """From each picture's ids."""
    scales = (Tokens.from_ids(np.stack(same), design.bits) for same in zip(*pictures, strict=True))
    return [torch.from_numpy(scale.split(len(design.groups))) for scale in scales]


def to_tokens(code: list[Tensor], design: Design) -> list[Tokens]:
    labels = {"size": tuple(design.size), "tokenizer": design.tokenizer}
    return [
        Tokens.from_scales(
            [Tokens.from_split(p.cpu().numpy(), design.bits, **labels) for p in parts]
        )
        for parts in zip(*code, strict=True)
    ]
