"""`load_tokenizer`, and the transformer's attention."""

import numpy as np
import pytest
import torch

import bsq
import bsq_train
from bsq_train.backbones.vit import Shape, Transformer
from support import photo, psnr


def batch(*pictures):
    return torch.from_numpy(np.stack(pictures)).movedim(-1, 1) / 255


def ids_of(tokens):
    return [torch.from_numpy(scale.ids.view(np.int64))[None] for scale in tokens.scales]


@pytest.mark.parametrize(
    ("name", "bits", "size"),
    [
        ("tokens", None, (101, 87)),
        ("tokens", 36, (64, 64)),
        ("scales", None, (150, 290)),
        ("scales", None, (4500, 390)),  # every network, and every scale, runs in several parts
    ],
)
def test_it_agrees_with_the_runtime(embedded, name, bits, size):
    tokenizer, pixels = bsq_train.load_tokenizer(name, bits), photo(*size)
    tokens, ids = embedded.tokenize(pixels, bits, model=name), tokenizer.encode(batch(pixels))
    for ours, theirs in zip(ids if tokens.coarser else [ids], ids_of(tokens), strict=True):
        assert ours.dtype == torch.int64
        assert (tokenizer.signs(ours) == tokenizer.signs(theirs)).float().mean() > 0.995
    for part in (tokens, tokens.first(-(-len(tokens.scales) // 2))):
        drawn = 255 * tokenizer.decode(ids_of(part), size)[0].movedim(0, -1)
        assert np.abs(np.asarray(embedded.detokenize(part)) - drawn.numpy()).max() < 0.6


@pytest.mark.parametrize("name", ["tokens", "scales"])
def test_gradients_pass_through_decode(name):
    tokenizer, images = (
        bsq_train.load_tokenizer(name),
        batch(photo(256, 256), photo(256, 256)[::-1]),
    )
    ids = tokenizer.encode(images)
    signs = [
        tokenizer.signs(grid).requires_grad_() for grid in (ids if name == "scales" else [ids])
    ]
    drawn = tokenizer.decode(signs if name == "scales" else signs[0])
    assert (
        torch.equal(drawn, tokenizer.decode(ids)) and psnr(255 * drawn.detach(), 255 * images) > 25
    )
    (drawn - images).square().sum().backward()
    assert all(grid.grad.isfinite().all() and grid.grad.any() for grid in signs)
    assert not any(parameter.requires_grad for parameter in tokenizer.parameters())


@pytest.mark.parametrize("name", ["tokens", "scales"])
def test_it_follows_its_device_and_precision(name):
    tokenizer, images = bsq_train.load_tokenizer(name), batch(photo(64, 64))
    for dtype in (torch.float64, torch.bfloat16):
        drawn = tokenizer.to(dtype)(images)
        assert drawn.dtype == dtype and psnr(255 * drawn.float(), 255 * images) > 22
    ids = tokenizer.to("meta").encode(images.to("meta"))
    grids = ids if name == "scales" else [ids]
    signs = [grid.new_ones(*grid.shape, tokenizer.bits_per_token).float() for grid in grids]
    elsewhere = tokenizer.decode(signs, (64, 64))
    assert elsewhere.is_meta and elsewhere.shape == images.shape


def test_wrong_input_is_named():
    tokenizer, ids = bsq_train.load_tokenizer("tokens"), torch.zeros(1, 4, 4, dtype=torch.long)
    for call, message in (
        (lambda: bsq_train.load_tokenizer("codec"), "no token ids"),
        (lambda: bsq_train.load_tokenizer("tokens", 20), "18 or 36"),
        (lambda: tokenizer.encode(torch.zeros(1, 3, 8, 8, dtype=torch.uint8)), "floats"),
        (lambda: tokenizer.encode(torch.zeros(1, 3, 2, 8, 8)), "not frames"),
        (lambda: tokenizer.decode(ids + 2**18), "262143"),
        (lambda: tokenizer.decode(ids.float()), "last axis of 18"),
        (lambda: tokenizer.decode(ids, (64, 64)), "grids"),
    ):
        with pytest.raises(bsq.InvalidArgument, match=message):
            call()


@torch.no_grad()
def test_block_causal_attention_sees_its_frame_and_no_later_one():
    torch.manual_seed(0)
    network = Transformer(5, 7, Shape(16, 2, 2, 32, window=4, frames=3, block=16))
    clip = torch.randn(3, 5, 4, 3)
    changed = clip.clone()
    changed[1, :, -1, -1] += 1
    moved = (network(clip, 3) != network(changed, 3)).any(1)
    assert not moved[0].any() and moved[1:].all()
    torch.testing.assert_close(network(clip[:2], 2), network(clip, 3)[:2])
