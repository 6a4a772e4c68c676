"""The masked generator, on pictures so plain that it learns them in seconds."""

import re
import subprocess

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import bsq
from bsq.dataset import shards
from bsq.dataset.job import _model_settings
from bsq.dataset.maker import ShardMaker
from bsq.dataset.storage import Place
from bsq_runtime.options import Options
from bsq_runtime.packs.catalog import choose
from bsq_train.evaluation.dinov2 import frechet_distance
from bsq_train.generator import masking
from bsq_train.generator.design import read_generator
from bsq_train.generator.inpainting import smooth_fill
from support import BIN, GOLDEN, eventually, file_of, invoke, photo, ticking

pytestmark = pytest.mark.xdist_group("generator")
COLOURS = {"red": (200, 30, 30), "blue": (30, 30, 200)}
SMALL = "--width=32 --depth=1 --batch=8 --learning-rate=0.01 --device=cpu --threads=1"


def dataset(folder, model="tokens", stored="ids"):
    """One shard, from what a job's worker runs, without the wait for Ray."""
    client = bsq.Client(model=model, device="cpu")
    settings = {"version": shards.VERSION, "operation": "tokenize", "stored": stored}
    settings |= {"mirror": False, "resize": None, "crop": None}
    pack = choose(client.info().packs, "tokenize", Options(client.pack_name()))
    settings |= _model_settings(pack, "tokenize", Options())
    schema = shards.schema_for(settings, pa.schema([("colour", pa.string())]))
    maker = ShardMaker(None, None, schema, settings, client)
    shard = shards.ShardWriter(schema, shards.Outcome())
    for number in range(21):
        name = list(COLOURS)[number % 2]
        picture = Image.new("RGB", (32, 32) if number else (8, 8), COLOURS[name])
        shard.add({"key": str(number), "colour": name, **maker._convert(file_of(picture))})
    folder.mkdir()
    shard.finish(Place.of(folder) / "part-0.parquet")
    return folder


def generator(line, status=0):
    """A second is a step."""
    with ticking("bsq_train.generator.fit"):
        done = invoke("bsq-train", "generator", *line.split())
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def pictures(folder):
    return [np.asarray(Image.open(path)) for path in sorted(folder.iterdir())]


def is_near(pixels, colour):
    return np.abs(np.median(pixels.reshape(-1, 3), 0) - COLOURS[colour]).max() < 50


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Killed once on its way."""
    folder = tmp_path_factory.mktemp("generator")
    line = f"fit {dataset(folder / 'data')} -o {folder / 'gen'} --label=colour {SMALL} --minutes"
    first = subprocess.Popen([BIN / "bsq-train", "generator", *line.split(), "0.15"])
    eventually((folder / "gen/checkpoint.pt").exists, 120)
    first.kill(), first.wait()
    before = torch.load(folder / "gen/checkpoint.pt")
    generator(f"{line} 4")
    after = torch.load(folder / "gen/checkpoint.pt")
    assert 0 < before["seconds"] < 240 <= after["seconds"] and before["steps"] < after["steps"]
    assert len(list((folder / "gen/samples").glob("*.png"))) > 1
    return folder / "gen"


def test_samples_follow_the_label_and_the_seed(trained, tmp_path):
    for colour in COLOURS:
        generator(f"sample {trained} -o {tmp_path / colour} --label {colour} -n 3")
        made = pictures(tmp_path / colour)
        assert [p.shape for p in made] == [(32, 32, 3)] * 3 and all(
            is_near(p, colour) for p in made
        )
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        generator(f"sample {trained} -o {tmp_path / name} -n 2 --seed {seed} --temperature 9")
    first, same, other = (pictures(tmp_path / name) for name in "abc")
    assert np.array_equal(first, same) and not np.array_equal(first, other)
    assert "already exists" in generator(f"sample {trained} -o {tmp_path}/a --seed 1", status=1)


@pytest.mark.parametrize(("mode", "size"), [("RGBA", (90, 70)), ("L", (20, 9))])
def test_inpainting_changes_the_hole_alone_and_never_looks_in_it(trained, tmp_path, mode, size):
    mask = np.zeros(size[::-1], bool)
    mask[3:50, 5:45] = mask[-1, -1] = True
    Image.fromarray(mask).save(tmp_path / "mask.png")
    original, results = np.array(Image.fromarray(photo(*size)).convert(mode)), []
    for name, hidden in (("a", 0), ("b", 99)):
        original[mask] = hidden
        Image.fromarray(original).save(tmp_path / "in.png")
        generator(
            f"sample {trained} -o {tmp_path / name} --inpaint {tmp_path}/in.png --mask {tmp_path}/mask.png"
        )
        results += pictures(tmp_path / name)
    assert np.array_equal(*results) and np.array_equal(results[0][~mask], original[~mask])
    assert results[0][mask].mean() > 20


def test_bad_input_is_named(trained, tmp_path):
    for name, side in (("in", 32), ("mask", 16)):
        Image.new("L", (side, side)).save(tmp_path / f"{name}.png")
    other, data = dataset(tmp_path / "other", GOLDEN / "user/six"), trained.parent / "data"
    sample, out = f"sample {trained} -o {tmp_path}/out", tmp_path / "out"
    for line, message in (
        (f"{sample} --label green", "unknown label 'green': it knows blue, red"),
        (f"{sample} --inpaint {tmp_path}/in.png --mask {tmp_path}/mask.png", "16x16.*32x32"),
        (f"{sample} --inpaint {tmp_path}/in.png --mask {tmp_path}/in.png", "marks nothing"),
        (f"{sample} --inpaint {tmp_path}/in.png", "go together"),
        (f"{sample} --model scales", "pack scales is not it"),
        (f"{sample} --steps 0", "--steps"),
        (f"sample {tmp_path} -o {out}", "not a generator"),
        (f"fit {other} -o {trained}", "holds tokens of tokenizer"),
        (f"eval {trained} {other}", "holds tokens of tokenizer"),
        (f"fit {other} -o {out}", "no pack at hand.*--model"),
        (f"fit {data} -o {out} --label shade", "no labels in 'shade'.*colour"),
        (f"fit {data} -o {trained} --label colour", "differs in its width, depth"),
    ):
        assert re.search(message, generator(line, status=1))
    assert not out.exists()


@pytest.mark.parametrize("stored", ["ids", "bsq"])
def test_scales_a_scale_at_a_time(tmp_path, stored):
    data, gen = dataset(tmp_path / "data", "scales", stored), tmp_path / "gen"
    generator(f"fit {data} -o {gen} {SMALL} --minutes 0.01")
    design, weights, _ = read_generator(gen)
    assert design.grids == [[1, 1]] * 4 + [[2, 2]] * 2 and design.groups == [8] * 8
    assert max(max(tensor.shape) for tensor in weights.values()) == 256
    Image.fromarray(photo(40, 32)).save(tmp_path / "in.png")
    Image.fromarray(np.pad(np.ones((8, 8), bool), [(12, 12), (16, 16)])).save(tmp_path / "m.png")
    generator(f"sample {gen} -o {tmp_path}/out -n 1 --steps 2")
    generator(f"sample {gen} -o {tmp_path}/out --inpaint {tmp_path}/in.png --mask {tmp_path}/m.png")
    assert [p.shape for p in pictures(tmp_path / "out")] == [(32, 40, 3), (32, 32, 3)]


def test_two_processes_under_torchrun_on_a_pack_of_ones_own(tmp_path):
    data = dataset(tmp_path / "data", pack := GOLDEN / "user/six")
    line = (
        f"generator fit {data} -o {tmp_path}/gen --model {pack} {SMALL} --minutes 0.005 --window 3"
    )
    launch = (
        "--nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1"
    )
    done = subprocess.run(
        [BIN / "torchrun", *launch.split(), "--no-python", BIN / "bsq-train", *line.split()],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0 and done.stdout.count("processes: 2") == 1, done.stderr
    generator(f"sample {tmp_path}/gen -o {tmp_path}/out -n 1")
    assert pictures(tmp_path / "out")[0].shape == (24, 24, 3)


def test_eval(trained):
    done = invoke("bsq-train", "generator", "eval", trained, "-n", 4)
    if done.returncode and "dinov2" in done.stderr:
        pytest.skip("needs DINOv2 from Hugging Face")
    assert done.returncode == 0, done.stderr
    report = done.stdout
    assert "Fréchet distance on DINOv2's features" in report and "FID" not in report


def test_the_frechet_distance_of_known_gaussians():
    torch.manual_seed(0)
    first, second = torch.randn(2, 50_000, 4)
    assert frechet_distance(first, first) == pytest.approx(0, abs=1e-6)
    assert frechet_distance(first, 3 * second + 1) == pytest.approx(4 * (1 + 2**2), rel=0.03)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 8))
def test_only_hidden_groups_are_asked_for(rows, columns, groups):
    torch.manual_seed(0)
    hidden, asked = masking.lesson(shape := torch.Size((64, rows, columns, groups)))
    times = masking.reveal_times(shape)
    assert asked.any() and not (asked & ~hidden).any() and not hidden.all()
    assert 0 < times.min() <= times.max() <= 1 and (times[..., :-2] < times[..., 2:]).all()


def test_a_smooth_fill_continues_a_slope():
    slope, hole = torch.arange(70.0).expand(1, 50, 70), torch.zeros(50, 70, dtype=torch.bool)
    hole[9:41, 21:53] = True
    torch.testing.assert_close(smooth_fill(slope * ~hole, hole), slope, atol=1, rtol=0)
