import json
import os
import pty
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import bsq
from support import BIN, command, file_of, invoke, photo, psnr, resealed


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.png").write_bytes(file_of(photo()))
    return tmp_path


def run(line, status=0):
    done = invoke("bsq", *line.split())
    assert done.returncode == status, done.stderr
    return done.stdout, done.stderr


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def test_there_and_back(client, folder):
    where = "".join(f" --server {server}" for server in client.settings.servers)
    _, summary = run("compress a.png -q 60" + where)
    assert summary.count("\n") == 1 and all(word in summary for word in ("kB", "x,", "bpp", " s"))
    assert (folder / "a.png.bsq").read_bytes() == client.compress("a.png", 60)
    run("decompress a.png.bsq" + where)
    assert psnr(Image.open("a.png.bsq.png"), photo()) > 30
    run("tokenize a.png --bits 36 -o t.npz" + where)
    run("detokenize t.npz -o t.JPG" + where)
    assert (
        bsq.Tokens.load("t.npz") == client.tokenize("a.png", 36)
        and Image.open("t.JPG").format == "JPEG"
    )


def test_info(folder):
    (folder / "b.png").write_bytes(
        file_of(np.dstack([photo(), photo()[..., 0]]), icc_profile=b"profile")
    )
    run("compress b.png -q 33")
    facts = json.loads(run("info b.png.bsq --json")[0])
    assert (facts["width"], facts["quality"], facts["pack_name"]) == (160, 33, "codec")
    assert list(facts["parts"]) == ["tokens", "alpha", "icc_profile", "framing"]
    assert (
        sum(facts["parts"].values()) == os.path.getsize("b.png.bsq") and "device" in run("info")[0]
    )


def test_the_summary_says_that_sixteen_bits_were_scaled(folder):
    (folder / "deep.png").write_bytes(file_of(photo()[..., 0].astype(np.uint16) * 257))
    assert "16-bit scaled to 8" in run("compress deep.png")[1]


def test_pipes(embedded):
    data = command("bsq", "compress", "-", input=file_of(photo())).stdout
    assert data == embedded.compress(photo())
    done = command("bsq", "decompress", "-", "--format=ppm", "--quiet", input=data, check=True)
    assert (done.stdout, done.stderr) == (file_of(embedded.decompress(data), "PPM"), b"")


def test_binary_is_not_written_to_a_terminal():
    ours, theirs = pty.openpty()
    done = subprocess.run(
        [BIN / "bsq", "compress", "a.png", "-o", "-"], stdout=theirs, stderr=subprocess.PIPE
    )
    os.close(ours), os.close(theirs)
    assert done.returncode == 1 and b"terminal" in done.stderr


def test_failures_give_one_line_and_change_nothing(folder, embedded):
    data = embedded.compress(np.dstack([photo(), photo()[..., 0]]))
    files = {
        "text.png": b"hello",
        "cut.bsq": data[:-9],
        "alien.bsq": resealed(data[:4] + b"abcd" + data[8:]),
        "clear.bsq": data,
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    (folder / "link.png").symlink_to("a.png")
    before = contents(folder)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for line, words in {
            "compress text.png": "text.png: not a JPEG",
            "compress missing.png": "No such file",
            "compress .": "-r",
            "compress a.png --size 9": "nearest",
            "compress a.png -o cut.bsq": "already exists",
            "compress a.png -f -o a.png": "is an input",
            "compress a.png -f -o link.png": "is an input",
            "decompress cut.bsq": "damaged",
            "decompress alien.bsq": "unknown pack",
            "decompress clear.bsq -o out.jpg": "cannot hold alpha",
            "detokenize a.png": "not a token file",
            "info a.png": "not a .bsq",
            f"compress a.png --server 127.0.0.1:{unused.getsockname()[1]}": "cannot reach",
        }.items():
            _, said = run(line, status=1)
            assert words in said and said.count("\n") == 1, line
    assert contents(folder) == before


@pytest.mark.parametrize(
    "line",
    [
        "compress a.png -q 0",
        "compress a.png -q 101",
        "compress a.png --size lots",
        "compress a.png -q 5 --lossless",
        "compress a.png --json -o -",
        "decompress a.bsq -o out.xyz",
        "decompress a.bsq --quality 50",
        "decompress a.bsq --box 1,2,3",
    ],
)
def test_wrong_usage_gives_one_line_and_status_2(line):
    assert run(line, status=2)[1].count("\n") == 1


def test_a_tree_is_mirrored_and_a_bad_file_fails_alone(folder):
    (folder / "in/deep").mkdir(parents=True)
    names = ["a.jpg", "a.png", "deep/B.JPEG", "deep/é \x1b[2J.png"]
    for name in names:
        (folder / "in" / name).write_bytes(file_of(photo(32, 32), "WebP"))
    for name in ("bad.png", "notes.txt", "._a.jpg"):
        (folder / "in" / name).write_text("hello")
    _, said = run("compress -r in -o out", status=1)
    assert "in/bad.png" in said and "4 done, 2 skipped, 1 failed" in said and "\x1b" not in said
    assert contents(folder / "out").keys() == {name + ".bsq" for name in names}
    run("decompress -r out")
    assert len(contents(folder / "out")) == 8


def test_two_inputs_never_share_an_output(folder, embedded):
    (folder / "other").mkdir()
    (folder / "other/a.png").write_bytes(file_of(photo(8, 8)))
    assert "already the output of a.png" in run("compress a.png other/a.png -f -o out", status=1)[1]
    assert embedded.decompress("out/a.png.bsq").size == (160, 120)


def test_decompressing_never_lands_on_the_original(folder):
    original = (folder / "a.png").read_bytes()
    run("compress a.png -o a.bsq"), run("compress a.png"), run("decompress -f a.bsq a.png.bsq")
    assert (folder / "a.png").read_bytes() == original


def test_a_private_input_gives_a_private_output():
    os.chmod("a.png", 0o600)
    run("compress a.png")
    assert os.stat("a.png.bsq").st_mode & 0o777 == 0o600


def start_after(setup, line):
    """Not `preexec_fn`: with gRPC open in this process, that can abort the child."""
    code = f"import resource, signal, sys, time; from bsq.cli import convert, main; {setup}; main.main()"
    return subprocess.Popen([sys.executable, "-c", code, *line.split()], stderr=subprocess.PIPE)


def test_a_full_disk_leaves_the_old_file(folder, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # they would be cut short too
    (folder / "out.bsq").write_text("old")
    before = contents(folder)
    process = start_after(
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))", "compress a.png -f -o out.bsq"
    )
    assert b"cannot write out.bsq" in process.communicate(timeout=60)[1]
    assert process.returncode == 1 and contents(folder) == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_while_writing_leaves_nothing(folder, embedded, stop):
    (folder / "a.bsq").write_bytes(embedded.compress(photo()))
    handler = "default_int_handler" if stop == signal.SIGINT else "SIG_DFL"  # as in a terminal
    slow = "convert.write_image = lambda *_: print(file=sys.stderr, flush=True) or time.sleep(60)"
    process = start_after(f"signal.signal({stop}, signal.{handler}); {slow}", "decompress a.bsq")
    assert process.stderr.read(1) == b"\n" and any(folder.glob(".*.partial"))
    process.send_signal(stop)
    assert process.communicate(timeout=60)[1] == b"bsq: interrupted\n" and process.returncode == 130
    assert sorted(os.listdir()) == ["a.bsq", "a.png"]


def test_stats(folder):
    facts = json.loads(run("stats a.png --json --plot plot.png")[0])
    assert (
        facts["tokens"] == 300
        and len(facts["balance"]) == 18
        and 0 < facts["coded_bits_per_token"] < 19
    )
    assert "too small" in facts["warnings"][0] and Image.open("plot.png").format == "PNG"
    rng = np.random.default_rng(0)
    bsq.Tokens.from_ids(511 * rng.integers(2, size=(99, 99)), 9).save("collapsed.npz")
    bsq.Tokens.from_ids(rng.integers(512, size=(99, 99)), 9).save("healthy.npz")
    assert "balanced but move together" in run("stats collapsed.npz")[0]
    healthy = json.loads(run("stats healthy.npz --json")[0])
    assert (healthy["codes_in_use"], healthy["warnings"]) == (512, []) and 490 < healthy[
        "perplexity"
    ] < 512
