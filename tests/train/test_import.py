"""Published checkpoints as packs."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import bsq
import bsq_train
from bsq_train.export.pack import export_exactly
from bsq_train.importers.command import load_published
from bsq_train.models.infinity import Infinity, _averaging
from checkpoints import small_infinity, small_vit
from support import Server, invoke, panning, photo, psnr, shared, ticking


def imported(checkpoint, folder):
    if isinstance(checkpoint, dict):
        torch.save(checkpoint, folder / "checkpoint.pt")
        checkpoint = folder / "checkpoint.pt"
    export_exactly(load_published(checkpoint), [], folder / "pack", {})
    return folder / "pack"


def published(name, folder):
    path = shared("checkpoints") / name
    return imported(path, folder), np.load(path.with_suffix(".npz"))


def test_bsq_vit_gives_its_authors_indices_and_pixels(tmp_path):
    pack, theirs = published("bsq-vit.pt", tmp_path)
    tokens = (client := bsq.Client(model=pack, device="cpu")).tokenize(theirs["pixels"])
    assert np.array_equal(tokens.ids, theirs["indices"])
    assert psnr(client.detokenize(tokens), theirs["decoded"]) > 60


def test_bsq_vit_for_video_does_through_the_calls_and_in_torch(tmp_path):
    pack, theirs = published("bsq-vit-video.pt", tmp_path)
    tokens = (client := bsq.Client(model=pack, device="cpu")).tokenize_video(theirs["pixels"])
    assert np.array_equal(tokens.ids, theirs["indices"])
    assert psnr(list(client.detokenize_video(tokens)), theirs["decoded"]) > 60
    tokenizer = bsq_train.load_tokenizer(pack)
    clip = torch.from_numpy(theirs["pixels"]).movedim(-1, 0)[None] / 255
    ids, blank = tokenizer.encode(clip), torch.zeros(1, 3, tokenizer.model.frames, 32, 32)
    assert np.array_equal(ids[0], theirs["indices"])
    assert torch.equal(tokenizer.encode(torch.cat([blank, clip], 2))[:, -3:], ids)
    assert psnr(255 * tokenizer.decode(ids)[0].movedim(0, -1), theirs["decoded"]) > 50


def test_infinity_gives_its_authors_bits_and_pixels(tmp_path):
    pack, theirs = published("infinity.pth", tmp_path)
    tokens = (client := bsq.Client(model=pack, device="cpu")).tokenize(theirs["pixels"])
    assert len(tokens.scales) == 7
    assert all((s.bits == theirs[f"bits{n}"]).mean() > 0.999 for n, s in enumerate(tokens.scales))
    assert psnr(client.detokenize(tokens), theirs["decoded"]) > 55


SHAPES = {
    "vit": (small_vit, 10, (1050, 30)),  # its windows do not divide a tile
    "video": (lambda: small_vit(36, 16, 2, frames=2, mask_type="causal"), 36, (70, 33)),
    "infinity": (small_infinity, 14, (61, 42)),
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A folder with a pack of each shape, and a client of a server that has them."""
    folder = tmp_path_factory.mktemp("imported")
    (packs := folder / "packs").mkdir()
    for name, (make, _, _) in SHAPES.items():
        imported(make(), folder).rename(packs / name)
    with Server(folder, f"--packs={packs}", "--device=cpu") as server:
        yield packs, bsq.Client(server.address)


@pytest.mark.xdist_group("imported")
@pytest.mark.parametrize("name", SHAPES)
def test_other_shapes_agree_with_torch_and_work_on_a_server(served, name):
    (_, bits, size), pack = SHAPES[name], served[0] / name
    pixels = photo(*size)
    client, tokenizer = bsq.Client(model=pack, device="cpu"), bsq_train.load_tokenizer(pack)
    tokens = client.tokenize(pixels)
    ids = tokenizer.encode(torch.from_numpy(pixels).movedim(-1, 0)[None] / 255)
    for scale, grid in zip(tokens.scales, ids if tokens.coarser else [ids], strict=True):
        assert (scale.bits == bsq.Tokens.from_ids(grid[0], bits).bits).mean() > 0.995
    drawn = tokenizer.decode([torch.from_numpy(scale.ids)[None] for scale in tokens.scales], size)
    assert psnr(client.detokenize(tokens), 255 * drawn[0].movedim(0, -1)) > 50
    assert client.decompress_tokens(served[1].compress(pixels, model=pack)) == tokens


@pytest.mark.xdist_group("imported")
def test_a_video_transformer_takes_a_clip_in_runs_on_a_server(served):
    frames, pack, client = panning(5, 70, 33), served[0] / "video", served[1]
    tokens, tokenizer = client.tokenize_video(frames, model=pack), bsq_train.load_tokenizer(pack)
    ids = tokenizer.encode(torch.from_numpy(frames).movedim(-1, 0)[None] / 255)
    assert (tokens.bits == bsq.Tokens.from_ids(ids[0], 36).bits).mean() > 0.995
    drawn = tokenizer.decode(torch.from_numpy(tokens.ids)[None], (70, 33))
    assert psnr(list(client.detokenize_video(tokens)), 255 * drawn[0].movedim(0, -1)) > 50
    assert client.decompress_tokens(client.compress_tokens(tokens)) == tokens


def test_data_trains_a_prior_that_saves_bytes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bsq_train.training.prior_fit.CROP", 128)
    torch.save(small_vit(patch=8, side=8), "vit.pt")
    Image.fromarray(photo(384, 384)).save("a.png")
    with ticking("bsq_train.training.prior_fit"):
        done = invoke("bsq-train", "import", "vit.pt", "-o", "coded", "--data=.", "--minutes=0.2")
    assert done.returncode == 0, done.stderr
    plain, coded = (bsq.Client(model=p) for p in (imported(tmp_path / "vit.pt", tmp_path), "coded"))
    tokens = plain.tokenize(photo(256, 256)[::-1])
    assert (
        len(data := coded.compress_tokens(tokens)) < 0.9 * 1280 < len(plain.compress_tokens(tokens))
    )
    assert coded.decompress_tokens(data) == tokens


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_no_pickled_code_runs(tmp_path):
    torch.save(small_vit() | {"extra": Planted(tmp_path / "ran")}, tmp_path / "a.pt")
    assert load_published(tmp_path / "a.pt").config.bits == [10]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("checkpoint", "message"),
    [
        (lambda: [1], "neither"),
        (lambda: {"vae": {}}, "not laid out"),
        (lambda: small_vit(patch=6), "patches of 6"),
        (lambda: small_vit() | {"config": None}, "not laid out"),
        (
            lambda: {"vae": small_infinity()["vae"] | {"encoder.mid.attn_1.q": torch.ones(1)}},
            "attn_1",
        ),
    ],
)
def test_what_cannot_be_run_is_named(checkpoint, message, tmp_path):
    torch.save(checkpoint(), tmp_path / "a.pt")
    with pytest.raises(bsq.Error, match=message):
        load_published(tmp_path / "a.pt")


@given(st.integers(1, 40), st.integers(1, 40))
def test_the_averaging_matrix_is_adaptive_pooling(after, before):
    pooled = F.adaptive_avg_pool1d(torch.eye(before), after)
    torch.testing.assert_close(_averaging(after, before, pooled), pooled.T)


def test_infinity_has_its_published_grids_at_its_published_sizes():
    for ladder in Infinity.schedule.ladders:
        for count in (7, 10, 12, 13):
            assert Infinity.schedule.grids(ladder[count - 1]) == ladder[:count]
        assert np.prod(ladder[-1]) <= Infinity.span**2
