"""The multi-scale pack, through the calls that users make."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import bsq
from bsq_runtime.entropy.context import context_of
from bsq_runtime.formats import container
from bsq_runtime.formats.contents import ChunkType, Layout
from bsq_runtime.networks.tiling import Area
from bsq_runtime.packs.catalog import Catalog
from bsq_runtime.packs.schedules import Ladders
from support import file_of, invoke, photo, psnr, shared

PACK = Catalog().named("scales")


def test_every_prefix_is_a_better_picture(client):
    pixels = photo(256, 256)
    tokens = client.tokenize(pixels, model="scales")
    assert [scale.shape for scale in tokens.scales] == [(n, n) for n in (1, 2, 4, 8, 16, 16)]
    assert tokens.bits_per_token == 64 and tokens.scales[0].ids.dtype == np.uint64
    scores = [psnr(client.detokenize(tokens.first(n)), pixels) for n in range(1, 7)]
    assert scores == sorted(scores) and scores[0] > 10 and scores[4] > 26 and scores[5] > 27.5
    coded = client.compress_tokens(tokens)
    assert (
        container.read(coded).token_bytes() < 597 * 8 and client.decompress_tokens(coded) == tokens
    )


@settings(max_examples=15)
@given(st.integers(1, 300), st.integers(1, 70), st.integers(1, 6), st.integers(0, 99))
def test_any_tokens_survive_with_the_same_bytes_everywhere(
    embedded, remote, width, height, count, seed
):
    rng, size = np.random.default_rng(seed), (width, height)
    tokens = bsq.Tokens.from_scales(
        [bsq.Tokens(rng.integers(2, size=(*g, 64)), size, PACK.tokenizer) for g in PACK.grids(size)]
    ).first(count)
    data = embedded.compress_tokens(tokens)
    assert remote.compress_tokens(tokens) == data and remote.decompress_tokens(data) == tokens
    assert bsq.Tokens.from_bytes(tokens.to_bytes()) == tokens
    assert np.array_equal(embedded.decompress(data), embedded.detokenize(tokens))
    assert embedded.decompress(data).size == size


def test_ids_from_elsewhere_need_no_size_or_name(embedded):
    tokens = embedded.tokenize(photo(256, 256), model="scales").first(4)
    made = bsq.Tokens.from_scales([bsq.Tokens.from_split(s.split(8), 64) for s in tokens.scales])
    assert np.array_equal(embedded.detokenize(made), embedded.detokenize(tokens))


def test_tokens_that_do_not_fit_are_refused(embedded):
    scales = embedded.tokenize(photo(256, 256), model="scales").scales
    framed = replace(scales[0], values=scales[0].values[None])
    for wrong in (scales[1:], scales[::-1], [*scales, scales[-1]], [framed]):
        with pytest.raises(bsq.InvalidArgument, match=r"grid of|frames"):
            embedded.detokenize(bsq.Tokens.from_scales(wrong))


def test_a_file_keeps_alpha_and_metadata_and_gives_boxes(client):
    opacity = np.tile(np.arange(1100) % 256, (40, 1)).astype(np.uint8)
    image = Image.fromarray(np.dstack([photo(1100, 40), opacity]))
    image.info["xmp"] = b"<x:xmpmeta/>"
    data = client.compress(image, model="scales")
    whole, box = client.decompress(data), (1000, 3, 1090, 33)
    assert np.array_equal(whole.getchannel("A"), opacity) and whole.info["xmp"] == b"<x:xmpmeta/>"
    assert np.array_equal(client.decompress(data, box=box), whole.crop(box))
    assert client.decompress(data, max_side=55).size == (55, 2)
    assert client.verify(data, against=image) > 25


def test_a_file_must_hold_whole_scales_of_a_pack_that_has_them(embedded):
    file = container.read(embedded.compress(photo(1100, 16), model="scales"))
    del file.chunks[max(file.chunks)]
    with pytest.raises(bsq.DamagedFile, match="whole scales"):
        embedded.decompress(container.write(file))
    file.header = file.header._replace(layout=Layout.PICTURE, size=(16, 16))
    file.chunks = {(ChunkType.LEARNED, 0): file.chunks[ChunkType.SCALE, 0]}
    with pytest.raises(bsq.DamagedFile, match="layout"):
        embedded.decompress(container.write(file))


def test_the_command_line(tmp_path, monkeypatch, embedded):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.png").write_bytes(file_of(photo()))
    assert invoke("bsq", "tokenize", "a.png", "--model=scales", "-o", "a.npz").returncode == 0
    assert invoke("bsq", "detokenize", "a.npz", "-o", "b.png").returncode == 0
    assert np.load("a.npz")["ids5"].shape == (8, 10) and psnr(Image.open("b.png"), photo()) > 26
    stats = json.loads(invoke("bsq", "stats", "a.npz", "--json").stdout)
    assert stats["tokens"] == 1 + 2 + 6 + 20 + 80 + 80 and stats["coded_bits_per_token"] < 66


def test_a_token_is_told_of_the_one_above_it():
    above = np.array([[[1], [0]]])
    told = context_of([above], (2, 3), Area(0, 1, 2, 3), 1)
    assert told[..., :5].tolist() == [
        [[0, 1, 0, 0, 0], [-1, 0, 0, 0, 0]],
        [[0, 0, 0, 1, 0], [0, 0, -1, 0, 0]],
    ]
    assert (told[..., 5:].argmax(2) == 1).all()
    assert context_of([above], (1, 2), Area(0, 0, 1, 2), 1)[0, :, 4].tolist() == [1, -1]


@given(st.integers(1, 200), st.integers(1, 200))
def test_a_ladder_climbs_to_any_grid(rows, columns):
    ladders = Ladders([[(1, 1), (4, 4), (16, 16)], [(1, 1), (6, 2), (30, 10)]])
    grids = ladders.grids((rows, columns))
    assert grids == sorted(set(grids)) and grids[0] == (1, 1) and grids[-1] == (rows, columns)
    assert [grid[::-1] for grid in grids] == ladders.grids((columns, rows))


def test_kodak(embedded):
    scores = []
    for path in sorted(shared("kodak").glob("*.png")):
        tokens = embedded.tokenize(path, model="scales")
        scores.append(
            [psnr(embedded.detokenize(tokens.first(n)), Image.open(path)) for n in (5, 6)]
        )
    assert (np.mean(scores, 0) >= [27, 28.5]).all()
