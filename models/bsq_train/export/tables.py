"""The range coder's probability tables, fitted to the symbols that each prediction really meets."""

import io
from collections import defaultdict

import numpy as np

from bsq_runtime.entropy.coder import BLOCK, CERTAIN, RARE, Array, by_rank
from bsq_train.priors.alphabets import Alphabet

CERTAIN_BELOW = 1 / 700  # the chance of a non-zero symbol under which the coder skips by the block
ESCAPE_BELOW = 3e-5
_WIDTHS = 2.0 ** np.array([0, -1, -0.5, 0.5, 1, 2, 3.5])  # of the logistics that a table mixes
_SHARES = np.array([0.9, 0.02, 0.03, 0.03, 0.015, 0.004, 0.001])


def fit_tables(seen: Array, alphabet: Alphabet) -> bytes:
    """`seen[prediction, symbol]` counts what followed each of the prior's outputs. Returns tables.npz."""
    classes: dict[tuple[float, float], list[int]] = defaultdict(list)
    for prediction in range(len(seen)):
        classes[alphabet.meaning(prediction)].append(prediction)
    lookup, tables = np.full(len(seen), CERTAIN, np.uint8), [np.ones(seen.shape[1])] * (RARE + 1)
    for (scale, mean), members in classes.items():
        table = _fit(seen[members].sum(0), scale, mean)
        if 1 - table[0] >= CERTAIN_BELOW:
            lookup[members] = len(tables)
            tables.append(table)
    skipped = seen[lookup == CERTAIN].sum(0) + 1e4 * _fit(np.zeros(seen.shape[1]), 0.12, 0) + 1e-6
    tables[CERTAIN] = skipped  # never coded with, but it gives the true cost of the class
    surprise = 1 - skipped[0] / skipped.sum()
    tables[RARE] = np.concatenate([[0.75 * BLOCK], skipped[1:] / skipped[1:].sum()])
    flagged = min(0.75 * BLOCK * surprise, 0.1)
    listed = [_whole(_shortened(table)) for table in tables]
    np.savez(
        file := io.BytesIO(),
        lookup=lookup,
        sizes=[len(table) for table in listed],
        counts=np.concatenate(listed),
        flags=_whole(np.array([1 - flagged, flagged])),
    )
    return file.getvalue()


def _fit(counts: Array, scale: float, mean: float) -> Array:
    """A mixture of logistics by EM, which then gives way to the counts where they are many."""
    size = len(counts)
    symbols = (np.arange(size) + size // 2) % size - size // 2
    edges = (np.abs(symbols - mean) + np.array([[[-0.5]], [[0.5]]])) / (scale * _WIDTHS[:, None])
    tails = 0.5 - 0.5 * np.tanh(edges / 2)
    parts = (
        tails[0] - tails[1] + 1e-12
        if size > 2
        else np.stack([1 - tails[1, :, 0], tails[1, :, 0]], 1)
    )
    parts /= parts.sum(1, keepdims=True)
    shares = _SHARES
    for _ in range(30):
        shares = shares * (parts @ (counts / (shares @ parts + 1e-30))) + 50 * _SHARES
        shares /= shares.sum()
    table = counts + 1000 * (1 + 4 * min(scale, 50)) * (shares @ parts)
    return table / table.sum()


def _shortened(table: Array) -> Array:
    """By rank, with the far tail gathered into one escape."""
    ranked = table[by_rank(len(table))] / table.sum()
    kept = int(np.searchsorted(ranked.cumsum(), 1 - ESCAPE_BELOW)) + 1
    return np.append(ranked[:kept], ranked[kept:].sum())[: len(table)]


def _whole(table: Array) -> Array:
    return np.maximum(np.round(table / table.sum() * 2**24), 1).astype(np.uint32)
