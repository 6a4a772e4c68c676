"""Tokens to bytes and back, exactly. One loop runs the prior's graphs for both directions."""

import math
import zlib
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np

from bsq_runtime.entropy.coder import Array, SymbolReader, SymbolWriter, Tables
from bsq_runtime.entropy.passes import passes
from bsq_runtime.formats.contents import damaged
from bsq_runtime.networks.sessions import Runner
from bsq_runtime.packs.pack import Pack
from bsq_runtime.tokens import value_type

# Given a step's tokens and channels and what the prior says of them (table, offset): their values.
Exchange = Callable[[Array, slice, Array, Array], Array]


def walk(
    pack: Pack,
    runner: Runner,
    grid: tuple[int, int],
    setting: int,
    exchange: Exchange,
    context: Array | None = None,
) -> None:
    """`context` is what a prior across scales or frames is told of each token."""
    prior, sent = pack.manifest.prior, pack.manifest.channels[setting]
    assert prior
    steps, ending = prior.endings[sent]
    groups = [slice(*ends) for ends in pairwise([0, *accumulate(prior.groups[:steps])])]
    plan = [(index, *rest) for index, rest in enumerate(passes(*grid)) if len(rest[0])]
    memory = np.zeros((1, prior.memory), np.float32)  # row 0 stands for "no neighbour"
    for index, tokens, neighbours in plan:
        known = {"setting": np.array([setting]), "neighbours": memory.take(neighbours, 0)}
        if context is not None:
            known["context"] = context.reshape(math.prod(grid), -1).take(tokens, 0)
        known |= runner.run(pack, f"pass{index}.onnx", known)
        for step, channels in enumerate(groups):
            known |= runner.run(pack, f"step{step}.onnx", known)
            if channels.stop <= sent:
                known[f"values{step}"] = exchange(tokens, channels, known["table"], known["offset"])
            else:
                known[f"values{step}"] = np.zeros_like(known["offset"])
        if index != plan[-1][0]:
            memory = np.concatenate([memory, runner.run(pack, ending, known)["memory"]])


def observe(
    pack: Pack,
    runner: Runner,
    values: Array,
    setting: int,
    take: Callable[[Array, Array], object],
    context: Array | None = None,
) -> None:
    """Hand `take` each step's symbols and the prior's predictions for them."""
    flat = values.reshape(-1, values.shape[2])

    def exchange(tokens: Array, channels: slice, table: Array, offset: Array) -> Array:
        known = flat[tokens, channels].astype(np.int16)
        take(known - offset & 2**pack.stages - 1, table)
        return known

    walk(pack, runner, values.shape[:2], setting, exchange, context)


def read(
    pack: Pack,
    runner: Runner,
    reader: SymbolReader,
    grid: tuple[int, int],
    setting: int,
    context: Array | None = None,
) -> Array:
    flat = np.empty((math.prod(grid), pack.manifest.channels[setting]), value_type(pack.stages))

    def exchange(tokens: Array, channels: slice, table: Array, offset: Array) -> Array:
        flat[tokens, channels] = known = reader.read(table) + offset & 2**pack.stages - 1
        return known

    walk(pack, runner, grid, setting, exchange, context)
    return flat.reshape(*grid, -1)


def encode_tile(
    pack: Pack, runner: Runner, values: Array, setting: int, context: Array | None = None
) -> bytes:
    """The tokens' checksum, so that a wrong decode cannot pass unseen, and then their stream."""
    if not pack.manifest.prior:
        planes = values[..., None] >> np.arange(pack.stages, dtype=values.dtype) & 1
        return _checksum(values) + np.packbits(planes, bitorder="little").tobytes()
    writer = SymbolWriter(tables_of(pack))
    observe(pack, runner, values, setting, writer.write, context)
    return _checksum(values) + writer.finish()


def decode_tile(
    pack: Pack,
    runner: Runner,
    data: bytes,
    grid: tuple[int, int],
    setting: int,
    context: Array | None = None,
) -> Array:
    if pack.manifest.prior:
        values = read(pack, runner, SymbolReader(tables_of(pack), data[4:]), grid, setting, context)
    else:
        shape, type = (*grid, pack.manifest.channels[setting]), value_type(pack.stages)
        octets = np.frombuffer(data[4:] or b"\0", np.uint8)
        planes = np.unpackbits(octets, count=math.prod(shape) * pack.stages, bitorder="little")
        values = planes.reshape(*shape, -1) @ (1 << np.arange(pack.stages)).astype(type)
    if _checksum(values) != data[:4]:
        raise damaged("its tokens do not match their checksum")
    return values


@lru_cache(maxsize=32)
def tables_of(pack: Pack) -> Tables:
    return Tables(pack.read("tables.npz"), 2**pack.stages)


def _checksum(values: Array) -> bytes:
    data = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data
    return zlib.crc32(data).to_bytes(4, "little")
