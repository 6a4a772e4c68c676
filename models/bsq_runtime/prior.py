"""Tokens to bytes and back, exactly. One loop runs the prior's graphs for both directions."""

import zlib
from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np

from bsq_runtime.coder import Array, SymbolReader, SymbolWriter, Tables
from bsq_runtime.container import Record
from bsq_runtime.errors import DamagedFile
from bsq_runtime.pack import Pack
from bsq_runtime.passes import passes
from bsq_runtime.sessions import Runner
from bsq_runtime.tokens import value_type

# Given a step's tokens and channels and what the prior says of them (table, offset): their values.
Exchange = Callable[[Array, slice, Array, Array], Array]


def walk(
    pack: Pack, runner: Runner, grid: tuple[int, int], setting: int, exchange: Exchange
) -> None:
    groups = [slice(*ends) for ends in pairwise([0, *accumulate(pack.manifest.groups)])]
    plan = [(index, *rest) for index, rest in enumerate(passes(*grid)) if len(rest[0])]
    memory = np.zeros((1, pack.manifest.memory), np.float32)  # row 0 stands for "no neighbour"
    for index, tokens, neighbours in plan:
        known = {"setting": np.array([setting]), "neighbours": memory.take(neighbours, 0)}
        known |= runner.run(pack, f"pass{index}.onnx", known)
        for step, channels in enumerate(groups):
            known |= runner.run(pack, f"step{step}.onnx", known)
            if channels.stop <= pack.manifest.channels[setting]:
                known[f"values{step}"] = exchange(tokens, channels, known["table"], known["offset"])
            else:
                known[f"values{step}"] = np.zeros_like(known["offset"])
        if index != plan[-1][0]:
            memory = np.concatenate(
                [memory, runner.run(pack, f"step{len(groups)}.onnx", known)["memory"]]
            )


def observe(
    pack: Pack, runner: Runner, values: Array, setting: int, take: Callable[[Array, Array], object]
) -> None:
    """Hand `take` each step's symbols and the prior's predictions for them."""
    flat = values.reshape(-1, values.shape[2])

    def exchange(tokens: Array, channels: slice, table: Array, offset: Array) -> Array:
        known = flat[tokens, channels].astype(np.int16)
        take(known - offset & 2**pack.stages - 1, table)
        return known

    walk(pack, runner, values.shape[:2], setting, exchange)


def encode_tile(pack: Pack, runner: Runner, tables: Tables, values: Array, setting: int) -> Record:
    writer = SymbolWriter(tables)
    observe(pack, runner, values, setting, writer.write)
    return Record(writer.finish(), _checksum(values))


def decode_tile(
    pack: Pack, runner: Runner, tables: Tables, record: Record, grid: tuple[int, int], setting: int
) -> Array:
    reader = SymbolReader(tables, record.stream)
    flat = np.empty((grid[0] * grid[1], pack.manifest.channels[setting]), value_type(pack.stages))

    def exchange(tokens: Array, channels: slice, table: Array, offset: Array) -> Array:
        flat[tokens, channels] = known = reader.read(table) + offset & 2**pack.stages - 1
        return known

    walk(pack, runner, grid, setting, exchange)
    if _checksum(flat) != record.check:
        raise DamagedFile("the .bsq file is damaged: its tokens do not match their checksum")
    return flat.reshape(*grid, -1)


def _checksum(values: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
