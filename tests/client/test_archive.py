"""Converting a library in bulk, and checking it before the originals go."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bsq
from builders import png
from support import BIN, file_of, invoke, photo, psnr


@pytest.fixture(autouse=True)
def library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in/trip").mkdir(parents=True)
    Path("in/a.png").write_bytes(file_of(photo()))
    Path("in/trip/b.png").write_bytes(png(photo(96, 64).astype("u2") * 257))
    Path("in/trip/clip.mov").write_text("a film")


def run(line, status=0):
    done = invoke("bsq", *line.split())
    assert done.returncode == status, done.stderr
    return done.stderr


def records(line):
    return {
        r["input"]: r
        for r in map(json.loads, invoke("bsq", *line.split(), "--json").stdout.splitlines())
    }


def where(client):
    return "".join(f" --server {server}" for server in client.settings.servers)


def test_a_run_tells_all_and_a_second_carries_on(client):
    said = run("compress -r in -o out" + where(client))
    assert "b.png.bsq" in next(line for line in said.splitlines() if "16-bit" in line)
    assert (
        "1 with a note: 16-bit scaled to 8" in said and "1 skipped: of another kind (.mov)" in said
    )
    assert "2 done, 1 skipped, 0 failed, " in said and " kB -> " in said.splitlines()[-1]

    first = os.stat("out/a.png.bsq").st_ino
    Path("in/c.png").write_bytes(file_of(photo(32, 32)))
    assert "2 skipped: already done\n" in run("compress -r in -o out" + where(client))
    assert os.stat("out/a.png.bsq").st_ino == first and Path("out/c.png.bsq").exists()


def test_another_file_of_that_name_is_not_taken_for_done():
    run("compress -r in -o out")
    os.utime("in/a.png", (1e9, 1e9))
    times = os.stat("out/trip/b.png.bsq")
    os.truncate("out/trip/b.png.bsq", 100)
    os.utime("out/trip/b.png.bsq", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert run("compress -r in -o out", status=1).count("already exists") == 2


def test_times_and_permissions_are_kept():
    os.utime("in/a.png", (1e9, 1e9))
    os.chmod("in", 0o750), os.chmod("in/trip", 0o700)
    run("compress -r in -o out"), run("decompress -r out -o back")
    assert os.stat("back/a.png.bsq.png").st_mtime == os.stat("out/a.png.bsq").st_mtime == 1e9
    assert [os.stat(name).st_mode & 0o777 for name in ("out", "out/trip", "back/trip")] == [
        0o750,
        0o700,
        0o700,
    ]


def test_linked_folders_are_followed_once():
    Path("elsewhere").mkdir()
    Path("elsewhere/c.png").write_bytes(file_of(photo(32, 32)))
    for link, target in {
        "linked": "../elsewhere",
        "trip/loop": "..",
        "lost.png": "nowhere",
    }.items():
        Path("in", link).symlink_to(target)
    said = run("compress -r in -o out", status=1)
    assert sorted(map(str, Path("out").rglob("*.bsq"))) == [
        "out/a.png.bsq",
        "out/linked/c.png.bsq",
        "out/trip/b.png.bsq",
    ]
    assert "lost.png" in said and "a link to a folder already taken" in said


def test_a_larger_output_is_flagged_or_left_out():
    Path("in/noise.jpg").write_bytes(
        file_of(
            np.random.default_rng(0).integers(256, size=(200, 200), dtype="u1"), "JPEG", quality=2
        )
    )
    assert "1 with a note: larger than its input" in run("compress -r in -o all")
    assert "1 skipped: larger than its input" in run("compress -r in -o some --only-smaller")
    assert Path("all/noise.jpg.bsq").exists() and not Path("some/noise.jpg.bsq").exists()


def test_json_has_a_line_a_file_with_the_psnr_reached(client):
    Path("in/bad.png").write_text("hello")
    lines = records("compress -r in -o out" + where(client))
    assert [lines[f"in/{name}"]["status"] for name in ("a.png", "bad.png", "trip/clip.mov")] == [
        "done",
        "failed",
        "skipped",
    ]
    first = lines["in/a.png"]
    assert first["psnr"] == pytest.approx(
        psnr(client.decompress(first["output"]), photo()), abs=0.01
    )
    assert (
        first["bytes_out"] == os.path.getsize(first["output"]) and lines["in/trip/b.png"]["notes"]
    )


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_appending_through_standard_output(embedded, name):
    Path("log").write_bytes(b"before")
    with open("log", "ab") as log:
        subprocess.run([BIN / "bsq", "compress", "in/a.png", "-o", name], stdout=log, check=True)
    assert Path("log").read_bytes() == b"before" + embedded.compress(photo())


def test_a_scan_is_stored_a_page_at_a_time(client):
    pages = [photo(64, 48), photo(32, 80)]
    Path("in/scan.tif").write_bytes(
        file_of(pages[0], "TIFF", save_all=True, append_images=[Image.fromarray(pages[1])])
    )
    run("compress -r in -o out" + where(client)), run("compress in/scan.tif --frame 1 -o one.bsq")
    assert [client.decompress(f"out/scan.tif.page{n}.bsq").size for n in (0, 1)] == [
        (64, 48),
        (32, 80),
    ]
    assert Path("one.bsq").read_bytes() == Path("out/scan.tif.page1.bsq").read_bytes()
    assert "4 done" in run("verify -r out --against in")
    os.remove("out/scan.tif.page1.bsq")
    assert "missing: there is no scan.tif.page1.bsq" in run("verify -r out --against in", status=1)


def test_verify_names_the_damaged_the_missing_and_the_unlike(client):
    for name in "cde":
        Path(f"in/{name}.png").write_bytes(file_of(photo(64, 64)))
    run("compress -r in -o out")
    assert "5 done" in run("verify -r out --against in" + where(client))
    os.truncate("out/c.png.bsq", 200), os.remove("out/d.png.bsq")
    Path("out/e.png.bsq").write_bytes(client.compress(255 - photo(64, 64)))
    assert run("verify -r out --quiet" + where(client), status=1).startswith(
        "bsq: out/c.png.bsq: the .bsq file is damaged"
    )
    lines = records("verify -r out --against in" + where(client))
    failed = {name: line["reason"] for name, line in lines.items() if line["status"] == "failed"}
    assert (
        failed.keys() == {"out/c.png.bsq", "in/d.png", "out/e.png.bsq"}
        and "under 30" in failed["out/e.png.bsq"]
    )
    assert "under 60" in run("verify out/a.png.bsq --against in --psnr 60", status=1)
    assert "whole" in run("verify out/a.png.bsq --against in/a.png")


def test_verify_sees_size_alpha_and_colour(client):
    data = client.compress(photo())
    assert client.verify(data) is None and client.verify(data, photo()) == pytest.approx(
        psnr(client.decompress(data), photo())
    )
    assert client.verify(data, np.dstack([photo(), photo()[..., 0]])) < 25
    assert client.verify(data, png(photo(), b"\0\0\0\4gAMA\0\1\x86\xa0\x31\xe8\x96\x5f")) < 25
    with pytest.raises(bsq.InvalidArgument, match="160x120 pixels, and its original is 64x64"):
        client.verify(data, photo(64, 64))
