"""Runs the examples in the docs: `python` and `sh` blocks, each page in order. Others are marked `bash`."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from support import BIN, ROOT, photo

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, server):
    text = page.read_text().replace("localhost:50051", server.address)
    if "grpcurl -" in text and not shutil.which("grpcurl"):
        pytest.skip("needs grpcurl")
    (tmp_path / "photos").mkdir()
    for name in ("photo.jpg", "photos/a.jpg", "photos/b.png"):
        Image.fromarray(photo(384, 288)).save(tmp_path / name)
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    for kind, runner in (
        ("sh", ["bash", "-euo", "pipefail", "-c"]),
        ("python", [sys.executable, "-c"]),
    ):
        code = "".join(block for language, block in EXAMPLE.findall(text) if language == kind)
        done = subprocess.run(
            [*runner, code], cwd=tmp_path, env=env, capture_output=True, timeout=300
        )
        assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
