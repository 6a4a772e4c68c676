"""The product as it is delivered: a wheel, and the image's steps in a clean environment."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv

import pytest
from PIL import Image

import support
from support import ROOT, Server, file_of, photo, psnr

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def test_a_wheel_from_the_files_that_the_image_copies(tmp_path, monkeypatch):
    (source := tmp_path / "src").mkdir()
    for name in " ".join(re.findall(r"^COPY (.*) \S+$", DOCKERFILE, re.MULTILINE)).split():
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    monkeypatch.chdir(tmp_path)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", ".", source],
        check=True,
        capture_output=True,
    )
    shutil.rmtree(source)
    (wheel,) = tmp_path.glob("*.whl")
    venv.create("clean")
    install = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        "clean/bin/python",
        "install",
        "--quiet",
        "--no-compile",
    ]
    subprocess.run([*install, f"{wheel}[cpu]"], check=True)
    assert wheel.stat().st_size < 45e6 and not list(
        tmp_path.glob("clean/lib/*/site-packages/torch")
    )

    monkeypatch.setattr(support, "BIN", tmp_path / "clean/bin")
    (tmp_path / "a.png").write_bytes(file_of(photo()))
    assert support.command("bsq", "compress", "a.png").returncode == 0
    assert b"[train]" in support.command("bsq-train", "fit", ".", "-o", "x").stderr
    assert b"[ray]" in support.command("bsq", "dataset", "tokenize", ".", "-o", "x").stderr
    health, start = (json.loads(line) for line in re.findall(r"CMD (\[.*\])", DOCKERFILE))
    assert start == ["bsq-server"] and re.search(r"^USER [1-9]", DOCKERFILE, re.MULTILINE)
    with Server(tmp_path) as server:
        assert (
            support.command(*health, env=os.environ | {"BSQ_LISTEN": server.address}).returncode
            == 0
        )
        support.command("bsq", "decompress", "a.png.bsq", "--server", server.address)
    assert psnr(Image.open("a.png.bsq.png"), photo()) > 30


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_the_compose_file():
    def services(*options):
        line = ["docker-compose", *options, "config", "--format=json"]
        return json.loads(subprocess.check_output(line, cwd=ROOT))["services"]

    assert list(services()) == ["gpu"]
    for name, service in services("--profile=cpu").items():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert int(service["stop_grace_period"][:-1]) > int(
            service["environment"]["BSQ_DRAIN_SECONDS"]
        )
        assert service["environment"]["BSQ_DEVICE"] == {"gpu": "cuda", "cpu": "cpu"}[name]


def test_the_plain_client_needs_nothing_that_linux_on_arm_lacks():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert not any(name.startswith(("constriction", "onnx")) for name in project["dependencies"])
