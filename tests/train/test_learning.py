"""The parts of training that decide quality: the starting basis, the loss and the drawn pictures."""

import numpy as np
import torch

from bsq_train.backbones.basis import sparse_rotation, start_linear_paths
from bsq_train.models.base import Config
from bsq_train.models.weights import build
from bsq_train.training import synthetic
from bsq_train.training.data import as_images, as_pixels, draw
from bsq_train.training.losses import Objective
from bsq_train.training.soap import Soap
from bsq_train.training.trainer import fast_dtype
from support import photo


def test_the_sparse_rotation_unmixes_sparse_sources_costliest_first():
    torch.manual_seed(0)
    sources = torch.randn(20_000, 6) * (torch.rand(20_000, 6) < torch.linspace(0.4, 0.05, 6))
    mixing = torch.linalg.qr(torch.randn(6, 6))[0]
    rotation = sparse_rotation(sources @ mixing.T)
    torch.testing.assert_close((rotation @ mixing).abs(), torch.eye(6), atol=0.02, rtol=0)


@torch.no_grad()
def test_a_new_codec_starts_as_faithful_as_principal_axes_with_fewer_values():
    torch.manual_seed(0)
    images, level = as_images(torch.from_numpy(photo(512, 512))[None]), torch.tensor([0.7])
    model = build(Config(64, [8, 8], [1, 1], [1, 1], 8, [8, 56]))

    def sent_and_error():
        code = model.quantize(images, level)
        return code.count_nonzero(), (model.reconstruct(code, level) - images).square().mean()

    start_linear_paths(model.encoder, model.decoder, images, sparse=False)
    plain_sent, plain_error = sent_and_error()
    model.initialise(images)
    sent, error = sent_and_error()
    assert sent < 0.95 * plain_sent and error < 1.02 * plain_error < 10**-2.6


def test_overshoot_is_free_only_where_clipping_removes_it():
    objective = Objective(0.5, 0, 0, torch.float32)

    def error(value, target):
        return objective(*(torch.full((1, 3, 32, 32), x) for x in (value, target))).item()

    assert error(0.7, 0.5) < 1e-9 and error(-0.7, -0.5) < 1e-9
    assert min(error(0.3, 0.5), error(-0.3, -0.5), error(0.6, 0.4), error(0.7, -0.5)) > 0.01


def test_drawn_pictures_are_seeded_and_range_from_flat_to_dense():
    first, second = (
        np.stack([synthetic.picture(np.random.default_rng(seed), 96) for seed in range(60)])
        for _ in range(2)
    )
    assert first.shape == (60, 96, 96, 3) and np.array_equal(first, second)
    edges = (np.abs(np.diff(first.astype(int), axis=2)) > 40).mean((1, 2, 3))
    assert edges.min() == 0 and edges.max() > 0.05


def test_crops_are_true_to_their_tiles_however_they_are_turned():
    tiles = torch.from_numpy(np.stack([photo(384, 384), 255 - photo(384, 384)]))
    torch.manual_seed(0)
    ways = {
        np.rot90(t[:, ::s], k).tobytes() for t in tiles.numpy() for s in (1, -1) for k in range(4)
    }
    plain, varied = (
        [c.numpy().tobytes() for c in as_pixels(draw(tiles, 40, 384, v))] for v in (False, True)
    )
    assert len(set(plain)) == 2 and set(plain) < ways
    assert len(ways & set(varied)) > 5 and 16 < sum(crop in ways for crop in varied) < 40


def test_stacked_matrices_learn_as_they_would_alone():
    torch.manual_seed(0)
    start, goal = torch.randn(2, 3, 6, 6)
    together, alone = ([torch.nn.Parameter(w.clone()) for w in start] for _ in range(2))
    optimizers = [
        Soap(dict.fromkeys(ws, 1.0), torch.float32) for ws in (together, *([w] for w in alone))
    ]
    for _ in range(150):
        noise = torch.randn(6, 6)
        for weights in (together, alone):
            for weight, wanted in zip(weights, goal, strict=True):
                weight.grad = weight.detach() - wanted + 0.1 * noise
        for optimizer in optimizers:
            optimizer.step(0.05)
    torch.testing.assert_close(torch.stack(together), torch.stack(alone), atol=0.02, rtol=0)
    assert (torch.stack(together) - goal).abs().mean() < 0.1


def test_bf16_is_not_emulated(monkeypatch):
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation
    )
    assert fast_dtype(torch.device("cuda")) == torch.float32
