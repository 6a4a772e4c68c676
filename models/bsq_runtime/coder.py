"""Range coding of symbols, each under one of the pack's fixed probability tables.

Symbols are grouped by table, so that constriction sees a few long runs instead of one model each.
Table 0 means "almost surely zero". Such symbols cost one flag per block; only in a flagged block
are they coded, under table 1.
"""

import io
from collections.abc import Iterator
from typing import Any

import constriction
import numpy as np
from numpy.typing import NDArray

from bsq_runtime.errors import DamagedFile

BLOCK = 64
CERTAIN, RARE = 0, 1
Array = NDArray[Any]


class Tables:
    def __init__(self, file: bytes) -> None:
        with np.load(io.BytesIO(file)) as arrays:
            self.counts: Array = arrays["counts"]  # (tables, symbols), integers
            self.lookup: Array = arrays["lookup"]  # the prior's output -> a table's number
            self.flag_counts: Array = arrays["flags"]
        self.flags = _model(self.flag_counts)
        self._models: dict[int, Any] = {}

    def runs(self, tables: Array) -> tuple[Array, Iterator[tuple[Any, int, int]]]:
        """The places of the symbols to code, in order, and (model, start, end) of each run there."""
        places = np.flatnonzero(tables != CERTAIN)
        chosen = tables[places]
        counts = np.bincount(chosen)
        used = np.flatnonzero(counts)
        ends = counts[used].cumsum().tolist()
        runs = zip(map(self._table, used.tolist()), [0, *ends], ends, strict=False)
        return places[chosen.argsort(kind="stable")], runs

    def _table(self, number: int) -> Any:
        if number not in self._models:
            self._models[number] = _model(self.counts[number])
        return self._models[number]

    def blocks(self, prediction: Array) -> tuple[Array, Array, Array]:
        """Table numbers as (blocks, BLOCK), which of them are certain, and the blocks with any."""
        tables = _in_blocks(self.lookup.take(prediction))
        certain = tables == CERTAIN
        certain.ravel()[prediction.size :] = False
        return tables, certain, np.flatnonzero(_any(certain))


def _model(counts: Array) -> Any:
    return constriction.stream.model.Categorical(counts.astype(np.float64), perfect=False)


def _in_blocks(values: Array) -> Array:
    padded = np.zeros(-(-values.size // BLOCK) * BLOCK, values.dtype)
    padded[: values.size] = values.ravel()
    return padded.reshape(-1, BLOCK)


def _any(blocks: Array) -> Array:
    """`blocks.any(1)`, several times as fast."""
    return np.packbits(blocks).view(np.uint64) != 0


class SymbolWriter:
    def __init__(self, tables: Tables) -> None:
        self.tables, self.encoder = tables, constriction.stream.queue.RangeEncoder()

    def write(self, symbols: Array, prediction: Array) -> None:
        tables, certain, candidates = self.tables.blocks(prediction)
        symbols = _in_blocks(symbols)
        flags = _any(certain & (symbols != 0))[candidates]
        self.encoder.encode(flags.astype(np.int32), self.tables.flags)
        tables[candidates[flags]] += certain[candidates[flags]]
        order, runs = self.tables.runs(tables.ravel())
        ordered = symbols.ravel()[order].astype(np.int32)
        for model, start, end in runs:
            self.encoder.encode(ordered[start:end], model)

    def finish(self) -> bytes:
        return self.encoder.get_compressed().astype("<u4").tobytes()


class SymbolReader:
    def __init__(self, tables: Tables, stream: bytes) -> None:
        if len(stream) % 4:
            raise DamagedFile("the .bsq file is damaged: a tile is not whole words")
        self.tables = tables
        self.decoder = constriction.stream.queue.RangeDecoder(
            np.frombuffer(stream, "<u4").astype(np.uint32)
        )

    def read(self, prediction: Array) -> Array:
        tables, certain, candidates = self.tables.blocks(prediction)
        symbols = np.zeros(tables.size, np.int16)
        try:
            flagged = candidates[self.decoder.decode(self.tables.flags, len(candidates)) != 0]
            tables[flagged] += certain[flagged]
            order, runs = self.tables.runs(tables.ravel())
            if len(order):
                symbols[order] = np.concatenate(
                    [self.decoder.decode(model, end - start) for model, start, end in runs]
                )
        except AssertionError as error:
            raise DamagedFile("the .bsq file is damaged: a tile does not decode") from error
        return symbols[: prediction.size].reshape(prediction.shape)
