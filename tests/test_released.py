"""What users stored with a release opens whole. `golden/` was made by that release, and is never made again."""

import hashlib

import numpy as np
import pytest
from PIL import Image

import bsq
from bsq_runtime.formats import container
from bsq_runtime.formats.contents import ChunkType, Layout
from bsq_runtime.packs.catalog import Catalog
from support import GOLDEN, photo, psnr

FILES = sorted(GOLDEN.glob("*.bsq"))
RELEASED = {"c4be8645": "87da047267c34fe5", "c8c334b1": "074877053d4fdee5"}  # pack: tokenizer


def test_the_released_ids(client):
    assert RELEASED.items() <= {pack.id: pack.tokenizer for pack in client.info().packs}.items()


def test_the_released_golden_files_are_untouched():
    folders = [GOLDEN / name for name in ("datasets", "tokens", "user")]
    paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    paths += [path for pack in RELEASED for path in GOLDEN.glob(f"{pack}-*")]
    whole = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths)))
    assert whole.hexdigest()[:16] == "6b5e3740cdbab6a4"


def test_every_shipped_pack_has_golden_files():
    assert {container.read_header(path.read_bytes()).pack for path in FILES} == {
        pack.id for pack in Catalog().packs
    }


def assert_opens_whole(client, path):
    if container.read_header(path.read_bytes()).layout == Layout.VIDEO:
        frames = np.stack(list(client.decompress_video(path)))
        expected = np.asarray(Image.open(path.with_suffix(".png"))).reshape(frames.shape)
        assert min(map(psnr, frames, expected)) > 50
        return
    tokens, stored = bsq.Tokens.load(path.with_suffix(".npz")), container.read(path.read_bytes())
    assert client.decompress_tokens(path) == tokens and container.write(stored) == path.read_bytes()
    again = container.read(client.compress_tokens(tokens))
    for type in (ChunkType.LEARNED, ChunkType.SCALE, ChunkType.FRAME):
        assert again.of_type(type) == stored.of_type(type)
    expected = Image.open(path.with_suffix(".png"))
    if tokens.frames:
        image = Image.fromarray(np.vstack(list(client.detokenize_video(tokens))))
    else:
        image = client.decompress(path)
    assert image.mode == expected.mode and psnr(image, expected) > 55
    if image.mode.endswith("A"):
        assert np.array_equal(image.getchannel("A"), expected.getchannel("A"))
    for name in stored.parts.keys() - {"png_colour"}:
        assert image.info[name] == expected.info[name]
    if "png_colour" in stored.parts:
        numbers = [expected.info["gamma"], *expected.info.get("chromaticity", ())]
        assert image.info["png_colour"] == b"".join(round(n * 1e5).to_bytes(4) for n in numbers)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_golden_files(client, path):
    assert_opens_whole(client, path)


@pytest.mark.parametrize("name", ["scans", "six"])
def test_a_users_pack_and_its_files(name):
    assert_opens_whole(
        bsq.Client(model=GOLDEN / "user" / name, device="cpu"), GOLDEN / f"user/{name}.bsq"
    )


def test_the_default_tokenize_gives_the_released_ids(client):
    ours, released = (
        client.tokenize(GOLDEN / "tokens/picture.png"),
        bsq.Tokens.load(GOLDEN / "c8c334b1-0.npz"),
    )
    assert ours.tokenizer == released.tokenizer
    assert (ours.ids != released.ids).sum() <= 1  # a sign at its margin may tip on another CPU


@pytest.mark.parametrize(
    ("name", "pack"), [("unnamed-plain", "c8c334b1"), ("unnamed-residual", "c4be8645")]
)
def test_tokens_that_name_no_tokenizer_mean_the_released_packs(client, name, pack):
    path = GOLDEN / f"tokens/{name}.npz"
    assert bsq.Tokens.load(path).tokenizer is None
    assert container.read_header(client.compress_tokens(path)).pack == pack
    assert psnr(client.detokenize(path).crop((0, 0, 101, 87)), photo(101, 87)) > 22


def test_ids_of_64_bits():
    path = GOLDEN / "tokens/64-bits.npz"
    assert np.array_equal(bsq.Tokens.load(path).ids, np.load(path)["ids"])
