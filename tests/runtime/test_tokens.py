import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import bsq
from bsq import InvalidArgument, Tokens


@given(arrays(bool, st.tuples(st.integers(1, 4), st.integers(1, 4), st.integers(1, 64))))
def test_ids_bits_and_files_agree(bits):
    tokens = Tokens.from_bits(bits, size=(5, 7), tokenizer="0123456789abcdef")
    assert int(tokens.ids[0, 0]) == sum(2**i for i, bit in enumerate(bits[0, 0]) if bit)
    assert np.array_equal(Tokens.from_ids(tokens.ids, bits.shape[2]).bits, bits)
    assert np.array_equal(Tokens.from_packed(tokens.packed(), bits.shape).bits, bits)
    assert Tokens.from_bytes(tokens.to_bytes()) == tokens


@given(arrays(np.uint16, (2, 3, 7), elements=st.integers(0, 4095)))
def test_residual_tokens_are_sign_stages(values):
    tokens = Tokens(values, stages=12, setting=9)
    assert np.array_equal(tokens.bits[..., :7], values >= 2048)
    assert (
        Tokens.from_bits(tokens.bits, stages=12, setting=9)
        == tokens
        == Tokens.from_bytes(tokens.to_bytes())
    )
    with pytest.raises(InvalidArgument, match="ids hold 64"):
        _ = tokens.ids


@pytest.mark.parametrize(
    "ids", [[[2**18]], [[-1]], [[0.0]], [1, 2], [[]], [[1], [1, 2]], [[2**70]], "ids"]
)
def test_bad_ids_are_refused(ids):
    with pytest.raises(InvalidArgument, match="ids must"):
        Tokens.from_ids(ids, 18)


def test_signs_are_not_taken_for_bits():
    with pytest.raises(InvalidArgument, match="0 to 1"):
        Tokens.from_bits(-np.ones((1, 1, 18), int))


def test_numpy_alone_reads_a_token_file():
    file = np.load(
        io.BytesIO(Tokens.from_ids([[3, 4]], size=(9, 8), tokenizer="a" * 16).to_bytes())
    )
    assert (file["ids"].tolist(), file["size"].tolist(), str(file["tokenizer"])) == (
        [[3, 4]],
        [9, 8],
        "a" * 16,
    )


@given(st.integers(1, 64), st.data())
def test_ids_split_into_small_ones_and_back(bits, data):
    count, number = data.draw(st.integers(1, bits)), data.draw(st.integers(0, 2**bits - 1))
    tokens = bsq.Tokens.from_ids(np.full((2, 3), number, np.uint64), bits)
    parts = tokens.split(count)
    widths = [bits // count + (index < bits % count) for index in range(count)]
    assert parts.shape == (2, 3, count) and bsq.Tokens.from_split(parts, bits) == tokens
    assert sum(int(p) << sum(widths[:i]) for i, p in enumerate(parts[0, 0])) == number


def test_parts_that_do_not_fit_are_refused():
    with pytest.raises(bsq.InvalidArgument, match="0 to 511"):
        bsq.Tokens.from_split([[[512, 0]]], 18)
    for count in (0, 19, 1.5):
        with pytest.raises(bsq.InvalidArgument, match="1 to 18 parts"):
            bsq.Tokens.from_ids([[1]], 18).split(count)
