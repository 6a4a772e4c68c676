from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bsq
from bsq_runtime.entropy import prior
from bsq_runtime.entropy.coder import Tables
from bsq_runtime.entropy.passes import passes
from bsq_runtime.formats import container
from bsq_runtime.formats.contents import ChunkType
from bsq_runtime.networks.sessions import Sessions
from bsq_runtime.packs.catalog import Catalog
from runtime.integer_prior import assert_predicts_as_integers_do
from runtime.range_decoder import StepReader
from support import GOLDEN, photo

TARGETS = [
    {"bits_per_token": 18},
    {"bits_per_token": 36},
    {"quality": 1},
    {"quality": 55},
    {"quality": 100},
]


@given(st.integers(1, 20), st.integers(1, 20))
def test_passes_visit_each_token_once_and_look_only_back(rows, columns):
    done = 0
    for tokens, neighbours in passes(rows, columns):
        assert neighbours.max(initial=0) <= done
        done += len(tokens)
    assert sorted(np.concatenate([p.tokens for p in passes(rows, columns)])) == list(
        range(rows * columns)
    )


@st.composite
def any_tokens(draw):
    channels, stages = draw(st.sampled_from([(18, 1), (36, 1), (384, 12)]))
    shape = (draw(st.integers(1, 9)), draw(st.integers(1, 9)), channels)
    rng, top = np.random.default_rng(draw(st.integers(0, 2**32))), 2**stages
    usual = draw(st.sampled_from([0, top // 2, top - 1]))
    values = np.where(
        rng.random(shape) < draw(st.sampled_from([0, 0.002, 0.1, 1])),
        rng.integers(top, size=shape),
        usual,
    )
    return bsq.Tokens(values, stages=stages, setting=draw(st.integers(0, 396)) * (stages > 1))


@given(any_tokens())
def test_any_tokens_survive_with_the_same_bytes_everywhere(embedded, remote, tokens):
    data = embedded.compress_tokens(tokens)
    assert remote.compress_tokens(tokens) == data
    assert np.array_equal(embedded.decompress_tokens(data).values, tokens.values)


@pytest.mark.parametrize("target", TARGETS[::3])
def test_bytes_do_not_depend_on_the_thread_count(embedded, target):
    for image in (photo(500, 300), photo(1040, 1030)):
        tokens = embedded.decompress_tokens(embedded.compress(image, **target))
        data = embedded.compress_tokens(tokens)
        for threads in (2, 5):
            assert bsq.Client(threads=threads, device="cpu").compress_tokens(tokens) == data


@pytest.mark.parametrize("random", [False, True])
@pytest.mark.parametrize("target", TARGETS)
def test_the_graphs_equal_an_int64_reference(embedded, target, random):
    tokens = embedded.decompress_tokens(embedded.compress(photo(150, 110), **target))
    if random:
        values = np.random.default_rng(0).integers(2**tokens.stages, size=tokens.values.shape)
        tokens = replace(tokens, values=values)
    assert_predicts_as_integers_do(Catalog().for_tokens(tokens, None), tokens)


@pytest.mark.parametrize("target", TARGETS)
def test_a_file_is_within_one_percent_of_its_tables_estimate(embedded, target):
    data = embedded.compress(photo(768, 512), **target)
    file, values = container.read(data), embedded.decompress_tokens(data).values
    pack, costs = Catalog().for_file(file.header.pack), []
    tables = Tables(pack.read("tables.npz"), alphabet := 2**pack.stages)
    listed = [counts / counts.sum() for counts in tables.counts]
    chances = np.stack([np.pad(p, (0, alphabet - len(p)), "edge") for p in listed])

    def count(symbols, predictions):
        numbers, ranks = tables.lookup[predictions], tables.ranks[symbols]
        escapes = (ranks >= tables.escapes[numbers]).sum()
        costs.append(pack.stages * escapes - np.log2(chances[numbers, ranks]).sum())

    prior.observe(pack, Sessions(), values, file.header.setting, count)
    assert 0.98 * sum(costs) / 8 < len(data) <= 1.01 * sum(costs) / 8 + 32


@pytest.mark.parametrize("name", ["c4be8645-1", "c4be8645-2", "c8c334b1-0", "c8c334b1-1"])
def test_a_golden_stream_decodes_by_the_written_format_alone(name):
    path = GOLDEN / f"{name}.bsq"
    file, tokens = container.read(path.read_bytes()), bsq.Tokens.load(path.with_suffix(".npz"))
    assert np.array_equal(decoded_by_hand(file, tokens.shape), tokens.values)


@settings(max_examples=12)
@given(any_tokens())
def test_any_stream_decodes_by_the_written_format_alone(embedded, tokens):
    file = container.read(embedded.compress_tokens(tokens))
    assert np.array_equal(decoded_by_hand(file, tokens.shape), tokens.values)


def decoded_by_hand(file, grid):
    pack, setting = Catalog().for_file(file.header.pack), file.header.setting
    (tile,), alphabet = file.of_type(ChunkType.LEARNED), 2**pack.stages
    reader = StepReader(tile[4:], np.load(pack.folder / "tables.npz"), alphabet)
    flat = np.zeros((grid[0] * grid[1], pack.manifest.channels[setting]), np.int16)

    def exchange(tokens, channels, table, offset):
        symbols = np.reshape(reader.read(table.ravel().tolist()), table.shape)
        flat[tokens, channels] = (symbols + offset) % alphabet
        return flat[tokens, channels]

    prior.walk(pack, Sessions(), grid, setting, exchange)
    return flat.reshape(*grid, -1)
