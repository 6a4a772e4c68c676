"""How well a sample of tokens uses its vocabulary."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bsq_runtime.errors import InvalidArgument

MAX_SAMPLE = 20_000_000  # tokens: enough for any 18-bit code, in a few hundred MB


@dataclass(frozen=True)
class Usage:
    tokens: int
    bits_per_token: int
    codes_in_use: int
    perplexity: float
    balance: list[float]  # per bit, how often it is set
    correlation: list[list[float]]  # between bits
    mean_correlation: float  # of its size, over distinct pairs
    warnings: list[str]


def measure(ids: NDArray[Any], bits: int) -> Usage:
    codes, counts = np.unique(ids.astype("<u8"), return_counts=True)
    if not len(codes):
        raise InvalidArgument("there are no tokens to measure")
    total, together = int(counts.sum()), np.zeros((bits, bits))
    shares = counts / total
    for start in range(0, len(codes), 2**16):
        part = slice(start, start + 2**16)
        planes = np.unpackbits(codes[part, None].view(np.uint8), 1, bits, "little").astype(
            np.float64
        )
        together += planes.T @ (planes * shares[part, None])
    balance = together.diagonal().clip(0, 1)
    deviation = np.sqrt(balance * (1 - balance))
    scale = np.outer(deviation, deviation)
    correlation = np.divide(
        together - np.outer(balance, balance), scale, np.eye(bits), where=scale > 1e-12
    )
    pairs = np.abs(correlation[np.triu_indices(bits, 1)])
    entropy, unseen = float(-(shares @ np.log2(shares))), float((counts == 1).sum() / total)

    warnings = []
    if (
        unseen > 0.05
    ):  # Good-Turing: the share of tokens seen once is the chance that the next is new
        warnings.append(
            f"the sample is too small for a vocabulary of {2**bits:,}: about {unseen:.0%} of further "
            "tokens would be new codes, so perplexity and codes in use are lower bounds"
        )
    # The bits could carry the sum of their own entropies. A small sample hides entropy, so there
    # only the pairwise test speaks.
    possible = -sum(p * math.log2(p) for chance in balance for p in (chance, 1 - chance) if p > 0)
    paired = total >= 100 and bits > 1 and (pairs.mean() > 0.5 or pairs.max() > 0.95)
    if possible > 0.8 * bits and (paired or (unseen <= 0.05 and entropy < 0.6 * possible)):
        warnings.append(
            f"the bits are balanced but move together: alone they would carry {possible:.1f} bits, and "
            f"together they carry {entropy:.1f}; the strongest correlation is {pairs.max(initial=0):.2f}"
        )
    if stuck := np.flatnonzero(np.abs(balance - 0.5) > 0.45).tolist():
        warnings.append(f"these bits almost never change: {stuck}")
    mean = float(pairs.mean()) if bits > 1 else 0.0
    return Usage(
        total,
        bits,
        len(codes),
        2**entropy,
        balance.round(4).tolist(),
        correlation.round(4).tolist(),
        mean,
        warnings,
    )
