import json
import shutil

import pytest

import bsq
from bsq_runtime.packs.catalog import SHIPPED, Catalog
from bsq_runtime.packs.pack import Pack
from support import photo


@pytest.fixture
def copied(tmp_path):
    return shutil.copytree(SHIPPED / "tokens", tmp_path / "mine")


def test_shipped_packs_are_whole_and_small():
    for pack in Catalog().packs:
        assert 0 < sum(len(pack.read(name)) for name in pack.manifest.files) < 12e6


def test_an_altered_graph_is_refused(copied):
    (copied / "decoder.onnx").write_bytes(b"other")
    with pytest.raises(bsq.DamagedFile, match=r"decoder\.onnx does not match"):
        Pack(copied).read("decoder.onnx")


def test_a_manifest_cannot_name_other_files(copied):
    manifest = json.loads((copied / "manifest.json").read_text())
    manifest["files"]["../secret"] = "0" * 64
    (copied / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(bsq.DamagedFile, match="wrong files"):
        Pack(copied)


def test_a_new_prior_changes_the_pack_and_keeps_the_tokenizer(copied):
    old, manifest = Pack(copied), json.loads((copied / "manifest.json").read_text())
    manifest["files"]["tables.npz"] = "0" * 64
    (copied / "manifest.json").write_text(json.dumps(manifest))
    assert Pack(copied).id != old.id and Pack(copied).tokenizer == old.tokenizer


def test_packs_are_found_through_the_environment(copied, monkeypatch, embedded):
    monkeypatch.setenv("BSQ_PACKS", str(copied.parent))
    assert bsq.Client(device="cpu").tokenize(photo(), model="mine") == embedded.tokenize(photo())
