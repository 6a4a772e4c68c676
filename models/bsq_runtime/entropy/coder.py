"""Range coding of symbols, each under one of the pack's fixed probability tables.

Symbols are grouped by table, so that constriction sees a few long runs instead of one model each.
Table 0 means "almost surely zero". Such symbols cost one flag per block; only in a flagged block
are they coded, under table 1. Tables list symbols by rank (0, -1, 1, -2, ...) and stop early, which
halves the time to decode: the last entry is an escape, and the true rank follows the step.
"""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bsq_runtime.errors import needed
from bsq_runtime.formats.contents import damaged

BLOCK = 64
CERTAIN, RARE = 0, 1
Array = NDArray[Any]


def stream() -> Any:
    return needed("constriction", "coding tokens here").stream


def by_rank(alphabet: int) -> Array:
    """The symbols, which wrap around, in order of their distance from zero."""
    rank = np.arange(alphabet)
    return (rank >> 1 ^ -(rank & 1)) % alphabet


class Tables:
    def __init__(self, file: bytes, alphabet: int) -> None:
        with np.load(io.BytesIO(file)) as arrays:
            sizes, self.lookup = arrays["sizes"], arrays["lookup"]  # the prior's output -> a table
            self.counts = np.split(arrays["counts"], sizes.cumsum()[:-1])
            self.flags = _model(arrays["flags"])
        self.models = [_model(counts) for counts in self.counts]
        self.escapes = np.where(sizes < alphabet, sizes - 1, alphabet).astype(np.int32)
        self.any_rank = stream().model.Uniform(alphabet)
        self.symbols = by_rank(alphabet).astype(np.int16)
        self.ranks = self.symbols.argsort().astype(np.int32)

    def blocks(self, prediction: Array) -> tuple[Array, Array, Array]:
        """Table numbers as (blocks, BLOCK), which of them are certain, and the blocks with any."""
        tables = _in_blocks(self.lookup.take(prediction))
        certain = tables == CERTAIN
        certain.ravel()[prediction.size :] = False
        return tables, certain, np.flatnonzero(_any(certain))

    def runs(self, tables: Array) -> tuple[Array, Array, Iterator[tuple[Any, int]]]:
        """The places of the symbols to code, in order; each one's escape; (model, length) of each run."""
        places = np.flatnonzero(tables != CERTAIN)
        chosen = tables.take(places)
        lengths = np.bincount(chosen, minlength=len(self.models))
        runs = (run for run in zip(self.models, lengths.tolist(), strict=True) if run[1])
        return places.take(chosen.argsort(kind="stable")), self.escapes.repeat(lengths), runs


def _model(counts: Array) -> Any:
    return stream().model.Categorical(counts.astype(np.float64), perfect=False)


def _in_blocks(values: Array) -> Array:
    padded = np.zeros(-(-values.size // BLOCK) * BLOCK, values.dtype)
    padded[: values.size] = values.ravel()
    return padded.reshape(-1, BLOCK)


def _any(blocks: Array) -> Array:
    """`blocks.any(1)`, several times as fast."""
    return np.packbits(blocks).view(np.uint64) != 0


class SymbolWriter:
    def __init__(self, tables: Tables) -> None:
        self.tables, self.encoder = tables, stream().queue.RangeEncoder()

    def write(self, symbols: Array, prediction: Array) -> None:
        tables, certain, candidates = self.tables.blocks(prediction)
        symbols, encode = _in_blocks(symbols), self.encoder.encode
        flags = _any(certain & (symbols != 0))[candidates]
        encode(flags.astype(np.int32), self.tables.flags)
        tables[candidates[flags]] += certain[candidates[flags]]
        order, escapes, runs = self.tables.runs(tables.ravel())
        ranks = self.tables.ranks.take(symbols.take(order))
        listed, end = np.minimum(ranks, escapes), 0
        for model, length in runs:
            encode(listed[end : (end := end + length)], model)
        encode(ranks[ranks >= escapes], self.tables.any_rank)

    def finish(self) -> bytes:
        return self.encoder.get_compressed().astype("<u4").tobytes()


class SymbolReader:
    def __init__(self, tables: Tables, data: bytes) -> None:
        if len(data) % 4:
            raise damaged("a tile is not whole words")
        self.tables = tables
        self.decoder = stream().queue.RangeDecoder(np.frombuffer(data, "<u4").astype(np.uint32))

    def read(self, prediction: Array) -> Array:
        tables, certain, candidates = self.tables.blocks(prediction)
        symbols, decode = np.zeros(tables.size, np.int16), self.decoder.decode
        try:
            flagged = candidates[decode(self.tables.flags, len(candidates)) != 0]
            tables[flagged] += certain[flagged]
            order, escapes, runs = self.tables.runs(tables.ravel())
            ranks = np.concatenate([escapes[:0], *(decode(*run) for run in runs)])
            escaped = np.flatnonzero(ranks == escapes)
            ranks[escaped] = decode(self.tables.any_rank, len(escaped))
        except AssertionError as error:
            raise damaged("a tile does not decode") from error
        symbols[order] = self.tables.symbols.take(ranks)
        return symbols[: prediction.size].reshape(prediction.shape)
