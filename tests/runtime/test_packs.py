import json
import shutil

import numpy as np
import pytest

import bsq
from bsq_runtime.formats.version1 import in_sections
from bsq_runtime.packs.catalog import SHIPPED, Catalog
from bsq_runtime.packs.pack import Pack
from support import GOLDEN, photo


@pytest.fixture
def copied(tmp_path):
    return shutil.copytree(SHIPPED / "tokens", tmp_path / "mine")


def test_shipped_packs_are_whole_and_small():
    for pack in Catalog().packs:
        assert 0 < sum(len(pack.read(name)) for name in pack.manifest.files) < 16e6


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


def as_format_2(folder, **changes):
    """The same tokenizer, with no prior."""
    manifest = in_sections(json.loads((folder / "manifest.json").read_text()))
    (folder / "manifest.json").write_text(
        json.dumps(manifest | {"format": 2, "prior": None} | changes)
    )
    return Pack(folder)


def test_a_pack_may_have_no_prior(copied, embedded):
    pack, client = as_format_2(copied), bsq.Client(model=copied, device="cpu")
    tokens = client.tokenize(photo())
    assert np.array_equal(tokens.ids, embedded.tokenize(photo()).ids) and pack.info.prior == ""
    data = client.compress_tokens(tokens)
    assert client.decompress_tokens(data) == tokens and 0 < len(data) - 300 * 18 // 8 < 30


@pytest.mark.parametrize("start", [lambda folder: None, as_format_2], ids=["format 1", "format 2"])
def test_other_keys_change_no_id(copied, start):
    start(copied)
    before, manifest = Pack(copied).info, json.loads((copied / "manifest.json").read_text())
    (copied / "manifest.json").write_text(json.dumps(manifest | {"training": {}, "licence": "MIT"}))
    assert Pack(copied).info == before


def test_a_folder_wins_over_a_name(tmp_path, monkeypatch, embedded):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(GOLDEN / "user/six", "tokens")
    for model in ("tokens", "./tokens", tmp_path / "tokens"):
        assert bsq.Client(model=model, device="cpu").tokenize(photo()).bits_per_token == 3
        assert bsq.Client(device="cpu").tokenize(photo(), model=model).bits_per_token == 3
    assert bsq.Client(device="cpu").tokenize(photo()).bits_per_token == 18


def test_a_name_that_two_packs_have_is_a_clash(tmp_path, monkeypatch, embedded):
    expected = embedded.compress(photo())
    mine = Pack(shutil.copytree(GOLDEN / "user/scans", tmp_path / "codec"))
    monkeypatch.setenv("BSQ_PACKS", str(tmp_path))
    client = bsq.Client(device="cpu")
    with pytest.raises(bsq.InvalidArgument, match=f"clashes.*{mine.folder}"):
        client.compress(photo(), model="codec")
    assert client.compress(photo()) == expected != client.compress(photo(), model=mine.id)


@pytest.mark.parametrize("newer", [{"format": 9}, {"format": 2, "kind": "smells"}])
def test_a_newer_pack_is_an_error_only_when_asked_for(copied, monkeypatch, newer):
    manifest = in_sections(json.loads((copied / "manifest.json").read_text()))
    (copied / "manifest.json").write_text(json.dumps(manifest | newer))
    monkeypatch.setenv("BSQ_PACKS", str(copied.parent))
    client = bsq.Client(device="cpu")
    assert client.tokenize(photo())
    with pytest.raises(bsq.UnknownPack, match=r"mine.*newer bsq"):
        client.tokenize(photo(), model="mine")
