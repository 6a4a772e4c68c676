import math

import numpy as np
import pytest
import torch
import vector_quantize_pytorch as peer
from hypothesis import given
from hypothesis import strategies as st

from bsq_train.quantizers import (
    BSQ,
    FSQ,
    LFQ,
    VQ,
    Leech,
    ResidualBSQ,
)
from bsq_train.quantizers.entropies import enumerated_entropies, factorized_entropies

# Published mean |input - code| for standard Gaussian input: BSQ's after the projection, and LFQ's.
ERRORS = {
    4: (0.525, 1.216),
    9: (0.590, 1.869),
    16: (0.610, 2.514),
    36: (0.625, 3.795),
    64: (0.630, 5.071),
    144: (0.633, 7.621),
    256: (0.634, 10.165),
}
ALL = [
    lambda: BSQ(64, 0.1),
    lambda: BSQ(1),
    lambda: ResidualBSQ(64, 5),
    lambda: LFQ(64),
    lambda: LFQ(6, entropy_weight=0.1),
    lambda: FSQ([8, 5, 2, 3]),
    lambda: VQ(5, 32).eval(),
    Leech,
]


def gaussian(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("dim", ERRORS)
def test_the_gaussian_error_table(dim):
    z = gaussian(50_000, dim)
    errors = (z / z.norm(dim=-1, keepdim=True) - BSQ(dim)(z).codes, z - LFQ(dim)(z).codes)
    assert [float(e.norm(dim=-1).mean()) for e in errors] == pytest.approx(ERRORS[dim], rel=0.005)


@given(
    st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=64).filter(
        lambda z: max(map(abs, z)) > 1e-9
    )
)
def test_the_error_bound(numbers):
    z, dim = torch.tensor(numbers), len(numbers)
    assert (z / z.norm() - BSQ(dim)(z).codes).norm() <= math.sqrt(2 - 2 / math.sqrt(dim)) + 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("make", ALL)
def test_one_interface(make, dtype):
    quantizer = make()
    z = gaussian(3, 7, quantizer.dim)
    z[0, 0], z[0, 1], z[0, 2] = 0, 50, -50
    z = z.to(dtype).requires_grad_()
    out = quantizer(z)
    assert (out.codes.shape, out.codes.dtype, out.indices.shape[:2], out.loss.shape) == (
        z.shape,
        dtype,
        (3, 7),
        (),
    )
    torch.testing.assert_close(quantizer.codes_of(out.indices).to(dtype), out.codes)
    ((out.codes * gaussian(*z.shape, seed=1)).sum() + out.loss).backward()
    assert z.grad.isfinite().all() and z.grad.any() and out.loss.isfinite()
    with pytest.raises(ValueError, match="last axis"):
        quantizer(torch.zeros(2, quantizer.dim + 1))


def test_bit_order_and_zero():
    assert BSQ(4)(torch.tensor([1.0, -1, 0, 2])).indices == 0b1001
    assert BSQ(64)(torch.ones(64)).indices == -1 and BSQ(64)(torch.zeros(64)).indices == 0


def test_a_code_longer_than_64_bits_is_indexed_by_words():
    out = BSQ(130)(gaussian(5, 130))
    assert out.indices.shape == (5, 3) and torch.equal(BSQ(130).codes_of(out.indices), out.codes)


@given(st.integers(1, 8), st.floats(0.1, 20), st.integers(0, 999))
def test_factorized_entropies_against_enumeration(dim, sharpness, seed):
    logits = (gaussian(64, dim, seed=seed) + gaussian(64, 1, seed=seed + 1)).double() * sharpness
    (sample, batch), (true_sample, true_batch) = (
        factorized_entropies(logits),
        enumerated_entropies(logits),
    )
    assert abs(sample - true_sample) < 1e-7 and batch >= true_batch - 1e-7


def test_residual_stages_are_one_rounding():
    quantizer, z = ResidualBSQ(8, 6), gaussian(500, 8).double()
    left, total = quantizer.project(z) + quantizer.step / 2, -quantizer.step / 2
    for stage in range(6):
        code = left.sign() * quantizer.step * 2.0 ** (4 - stage)
        left, total = left - code, total + code
    torch.testing.assert_close(quantizer(z).codes, total)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (BSQ(9), peer.LFQ(dim=9, codebook_size=512, spherical=True)),
        (LFQ(9), peer.LFQ(dim=9, codebook_size=512)),
        (FSQ([8, 5, 5, 4]), peer.FSQ([8, 5, 5, 4])),
    ],
)
def test_codes_equal_those_of_vector_quantize_pytorch(ours, theirs):
    z = 2 * gaussian(4, 200, ours.dim)
    torch.testing.assert_close(ours(z).codes, theirs.eval()(z)[0])


def test_vq_finds_clusters_and_agrees_with_vector_quantize_pytorch():
    torch.manual_seed(0)
    centres, ours, theirs = 5 * gaussian(4, 3), VQ(3, 16), peer.VectorQuantize(3, 16).eval()
    for seed in range(200):
        out = ours(z := centres.repeat(64, 1) + 0.01 * gaussian(256, 3, seed=seed))
    assert (out.codes - z).norm(dim=-1).max() < 0.1
    theirs.codebook, z = ours.codebook, 5 * gaussian(1, 99, 3)
    torch.testing.assert_close(ours.eval()(z).codes, theirs(z)[0], atol=0.05, rtol=0)


def test_the_leech_codes_are_the_lattices_shortest_vectors():
    codes = Leech().codebook
    whole = (codes * 32**0.5).round()
    assert (
        codes.shape == (196_560, 24)
        and len(np.unique(whole.numpy().astype(np.int8).view("V24"))) == 196_560
    )
    torch.testing.assert_close(codes.norm(dim=1), torch.ones(196_560))
    for code in whole[::4001]:  # at 180, 120, 104.5, 90, 75.5, 60 and 0 degrees
        products, counts = (whole @ code).unique(return_counts=True)
        assert products.tolist() == [-32, -16, -8, 0, 8, 16, 32]
        assert counts.tolist() == [1, 4600, 47104, 93150, 47104, 4600, 1]


def test_the_leech_quantizer_finds_what_a_full_search_would():
    quantizer, some = Leech(), torch.arange(0, 196_560, 97)
    z = torch.cat([gaussian(200, 24), gaussian(100, 24, seed=1) ** 3, torch.zeros(1, 24)])
    best = (z @ quantizer.codebook.T).amax(1)
    torch.testing.assert_close((quantizer(z).codes * z).sum(1), best)
    assert torch.equal(quantizer(quantizer.codes_of(some)).indices, some)
