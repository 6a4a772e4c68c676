"""Small symbols under tables that learn from them. One call both writes and reads."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bsq_runtime.entropy.coder import Array, stream
from bsq_runtime.formats.contents import damaged

_STEP, _MOST = 8, 2**14  # what a symbol adds to its count, and the count at which its table halves

# Given a family of models, its parameters for each symbol, and the symbols if they are known: the symbols.
Channel = Callable[[Any, Array, Array | None], Array]


def writing(encoder: Any) -> Channel:
    def channel(family: Any, parameters: Array, symbols: Array | None) -> Array:
        assert symbols is not None
        encoder.encode(symbols.astype(np.int32), family, parameters)
        return symbols

    return channel


def reading(decoder: Any) -> Channel:
    def channel(family: Any, parameters: Array, symbols: Array | None) -> Array:
        try:
            return decoder.decode(family, parameters)
        except AssertionError as error:
            raise damaged("a group does not decode") from error

    return channel


def uniform(channel: Channel, sizes: Array, symbols: Array | None) -> Array:
    """Each below its size. A size of 1 costs nothing."""
    result, open = np.zeros(len(sizes), np.int32), sizes > 1
    known = None if symbols is None else symbols[open]
    result[open] = channel(stream().model.Uniform(), sizes[open].astype(np.int32), known)
    return result


class Counts:
    def __init__(self, contexts: int, start: list[int]) -> None:
        self.counts = np.tile(np.array(start, np.float64), (contexts, 1))  # whole numbers
        self.family = stream().model.Categorical(perfect=False)

    def code(
        self, channel: Channel, contexts: Array, symbols: Array | None, possible: Array | int = 1
    ) -> Array:
        symbols = channel(self.family, self.counts[contexts] * possible, symbols)
        np.add.at(self.counts, (contexts, symbols), _STEP)
        if self.counts.max() > _MOST:
            full = self.counts.max(1) > _MOST
            self.counts[full] = np.ceil(self.counts[full] / 2)
        return symbols
