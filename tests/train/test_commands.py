import gzip
import json
import math
import subprocess
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from pytorch_msssim import ms_ssim

import bsq
from bsq_train.evaluation import entrants
from bsq_train.evaluation.curves import Point, bd_rate
from bsq_train.evaluation.judge import Judge
from bsq_train.training.data import as_images, as_pixels, draw, read_images
from bsq_train.training.losses import Objective, structural_error
from bsq_train.training.lpips import Lpips
from bsq_train.training.ssimulacra import visible_error
from builders import tar_of
from support import BIN, Server, eventually, file_of, invoke, photo, psnr, ticking


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").mkdir()
    Image.fromarray(photo(200, 176)).save("images/a.png")
    (tmp_path / "images/bad.png").write_text("hello")


def train(line, status=0):
    """A second is a step, and a new model starts from a twentieth of the usual crops."""
    with (
        ticking("bsq_train.training.trainer"),
        patch("bsq_train.training.fit.draw", lambda tiles, n, side: draw(tiles, n // 20, side)),
    ):
        done = invoke("bsq-train", *line.split(), "--threads=1", "--device=cpu")
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def test_a_killed_fit_resumes_and_its_pack_works_everywhere(tmp_path):
    line = "fit images -o mine --batch 2 --minutes"
    first = subprocess.Popen(
        [BIN / "bsq-train", *line.split(), "0.5", "--threads=1", "--device=cpu"],
        stdout=subprocess.DEVNULL,
    )
    eventually((tmp_path / "mine.run/checkpoint.pt").exists, 120)
    first.kill(), first.wait()
    assert "other settings" in train(f"{line} 1 --ssim=0", status=1)
    assert "--from differed" in train(f"{line} 1 --from=tokens", status=1)
    Image.fromarray(photo(64, 64)).save("images/more.png")
    assert "data differed" in train(f"{line} 1", status=1)
    (tmp_path / "images/more.png").unlink()
    assert "resuming" in train(line + " 0.12")

    data = bsq.Client(model="mine", device="cpu").compress(photo())
    with pytest.raises(bsq.UnknownPack):
        bsq.Client(device="cpu").decompress(data)
    assert invoke("bsq", "compress", "images/a.png", "--model=mine").returncode == 0
    with Server(tmp_path, "--packs=mine", "--device=cpu") as server:
        assert bsq.Client(server.address).compress(photo(), model="./mine") == data
        assert psnr(bsq.Client(server.address).decompress(data), photo()) > 28


def test_gzipped_tars_are_read_and_a_damaged_one_is_named(tmp_path, capsys):
    archive = tar_of({"x.png": file_of(photo(8, 8)), "y.png": file_of(photo(8, 8))})
    (tmp_path / "images/b.tar.gz").write_bytes(gzip.compress(archive))
    (tmp_path / "images/c.tar").write_bytes(archive[:1100])
    assert len(list(read_images(tmp_path / "images"))) == 4
    assert "c.tar: the rest of the archive is unreadable" in capsys.readouterr().out


def test_a_new_tokenizer_of_any_length():
    assert "skipping images/bad.png" in train(
        "fit images -o ten --bits 10 --minutes 0.03 --batch 2 --adversarial 0.1"
    )
    client = bsq.Client(model="ten", device="cpu")
    tokens = client.tokenize(photo())
    assert (
        tokens.bits.shape == (15, 20, 10)
        and client.decompress_tokens(client.compress_tokens(tokens)) == tokens
    )
    assert psnr(client.detokenize(tokens), photo()) > 18


def test_a_new_vit():
    train("fit images -o vit --backbone vit --minutes 0.05 --batch 2")
    client = bsq.Client(model="vit", device="cpu")
    tokens = client.decompress_tokens(client.compress(photo()))
    assert tokens.bits.shape == (15, 20, 18) and client.detokenize(tokens).size == (160, 120)
    manifest = json.loads(Path("vit/manifest.json").read_text())
    assert manifest["model"]["architecture"] == "vit" and manifest["training"]["steps"] > 0


def test_eval(tmp_path, monkeypatch):
    monkeypatch.setattr(entrants, "EFFORTS", (1, 2))
    for key, peer in entrants.PEERS.items():
        monkeypatch.setitem(entrants.PEERS, key, peer._replace(speeds=peer.speeds[:1]))
    report = train("eval images -o out --no-lpips --perceptual 1 --timed 1")
    assert all(
        f"bsq codec against {peer}" in report for peer in ("AVIF", "WebP", "JPEG", "JPEG XL")
    )
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert results["bd_rate"]["bsq codec against JPEG"]["psnr"] < -30
    assert results["bd_rate"]["bsq codec against JPEG"]["ssimulacra2"] < -20
    tuned, ours = (
        results["speeds"][key] for key in ("AVIF tuned for PSNR, speed 9", "bsq codec, effort 1")
    )
    assert tuned["bd_rate"] > ours["bd_rate"] and min(tuned["seconds"], ours["seconds"]) > 0
    assert results["curves"]["bsq codec"][0]["bpp"] == 8 * len(
        bsq.Client(device="cpu").compress("images/a.png", 1)
    ) / (200 * 176)
    assert Image.open("out/curves.png").width > 500 < Image.open("out/crops.png").width


def test_compare():
    report = train("compare images -o out --epochs 1 --largest-dim 9")
    assert all(
        f"| {name}" in report for name in ("BSQ", "LFQ", "FSQ", "VQ", "Leech", "9 |")
    ) and Image.open("out/compare.png")


def test_bd_rate():
    anchor = [Point(2.0**i, 30 + 3 * i, 0.9, math.nan) for i in range(4)]
    cheaper = [Point(0.8 * 2 ** (i + 0.5), 31.5 + 3 * i, 0.9, math.nan) for i in range(4)]
    assert bd_rate(cheaper, anchor, "psnr") == pytest.approx(-20) and math.isnan(
        bd_rate(cheaper, anchor, "lpips")
    )


def blurred():
    """An image, then two ever more blurred copies."""
    image = Image.fromarray(photo(256, 256))
    return as_images(
        torch.from_numpy(np.stack([image.filter(ImageFilter.GaussianBlur(r)) for r in (0, 1.5, 3)]))
    ).split(1)


def test_the_structural_loss_follows_ms_ssim():
    sharp, *others = blurred()
    for other in others:
        true = 1 - ms_ssim(other + 0.5, sharp + 0.5, 1)
        assert 0.7 < structural_error(other, sharp) / true < 1.3


def test_the_visible_loss_follows_ssimulacra2_and_has_a_gradient():
    """The published score pads with black, which hides some error at the borders."""
    sharp, *others = blurred()
    judge = Judge(as_pixels(sharp)[0].numpy(), None, "cpu")
    for other in others:
        true = ((100 - judge.ssimulacra2(as_pixels(other)[0].numpy())) / 10) ** 1.593 / 2.225
        assert 1 < visible_error(other, sharp) / true < 1.5
    same = sharp.clone().requires_grad_()
    Objective(0, 0, 0, torch.float32, 1)(
        torch.cat([same, 3 * same]), sharp.repeat(2, 1, 1, 1)
    ).sum().backward()
    assert same.grad.isfinite().all() and same.grad.any() and visible_error(sharp, sharp) < 0.01


def test_lpips_grows_with_blur_and_gives_a_gradient():
    try:
        objective = Objective(0, 1, 0, torch.float32)
    except OSError:
        pytest.skip("needs VGG-16 from Hugging Face")
    assert isinstance(objective.perceptual, Lpips)
    sharp, soft, softer = (image[..., :64, :64] for image in blurred())
    assert (
        objective.perceptual(sharp, sharp) == 0
        and 0.05 < objective.perceptual(soft, sharp) < objective.perceptual(softer, sharp) < 1
    )
    objective(soft.requires_grad_(), sharp).sum().backward()
    assert soft.grad.isfinite().all() and soft.grad.any()
