from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import bsq
from bsq_runtime.entropy import prior
from bsq_runtime.packs.catalog import Catalog
from bsq_runtime.entropy.coder import Tables
from bsq_runtime.formats.container import Container
from bsq_runtime.entropy.passes import passes
from bsq_runtime.networks.sessions import Sessions
from runtime.integer_prior import IntegerPrior
from support import photo, psnr

GOLDEN = sorted((Path(__file__).parent.parent / "golden").glob("*.bsq"))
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
    for image in (photo(500, 300), photo(2100, 1030)):
        data = embedded.compress(image, **target)
        tokens = embedded.decompress_tokens(data)
        for threads in (2, 5):
            assert bsq.Client(threads=threads, device="cpu").compress_tokens(tokens) == data


@pytest.mark.parametrize("random", [False, True])
@pytest.mark.parametrize("target", TARGETS)
def test_the_graphs_equal_an_int64_reference(embedded, target, random):
    tokens = embedded.decompress_tokens(embedded.compress(photo(150, 110), **target))
    pack = Catalog().with_tokenizer(tokens.tokenizer, None)
    values = (
        np.random.default_rng(0).integers(2**pack.stages, size=tokens.values.shape)
        if random
        else tokens.values
    )
    flat, setting = values.reshape(-1, values.shape[2]).astype(np.int64), pack.place(tokens)[1]
    expected = IntegerPrior(pack, setting).steps(flat, passes(*tokens.shape))

    def compare(places, channels, table, offset):
        true_table, true_offset = next(expected)
        assert np.array_equal(table, true_table) and np.array_equal(offset, true_offset)
        return flat[places, channels].astype(np.int16)

    prior.walk(pack, Sessions(), tokens.shape, setting, compare)
    assert next(expected, None) is None


@pytest.mark.parametrize("target", TARGETS)
def test_a_file_is_within_one_percent_of_its_tables_estimate(embedded, target):
    data = embedded.compress(photo(768, 512), **target)
    file, values = Container.parse(data), embedded.decompress_tokens(data).values
    pack, costs = Catalog().with_id(file.pack), []
    tables = Tables(pack.read("tables.npz"), alphabet := 2**pack.stages)
    listed = [counts / counts.sum() for counts in tables.counts]
    chances = np.stack([np.pad(p, (0, alphabet - len(p)), "edge") for p in listed])

    def count(symbols, predictions):
        numbers, ranks = tables.lookup[predictions], tables.ranks[symbols]
        escapes = (ranks >= tables.escapes[numbers]).sum()
        costs.append(pack.stages * escapes - np.log2(chances[numbers, ranks]).sum())

    prior.observe(pack, Sessions(), values, file.setting, count)
    assert 0.98 * sum(costs) / 8 < len(data) <= 1.01 * sum(costs) / 8 + 32


def test_every_shipped_pack_has_golden_files():
    assert {Container.parse(path.read_bytes()).pack for path in GOLDEN} == {
        pack.id for pack in Catalog().packs
    }


@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.stem)
def test_golden_files(client, path):
    tokens, stored = bsq.Tokens.load(path.with_suffix(".npz")), Container.parse(path.read_bytes())
    assert client.decompress_tokens(path) == tokens
    assert [r[:2] for r in Container.parse(client.compress_tokens(tokens)).records] == [
        r[:2] for r in stored.records
    ]
    assert stored.to_bytes() == path.read_bytes()
    image, expected = client.decompress(path), Image.open(path.with_suffix(".png"))
    assert psnr(image, expected) > 55
    assert all(image.info[name] == expected.info[name] for name in stored.parts)
