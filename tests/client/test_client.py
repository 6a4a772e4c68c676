"""Each test that takes `client` runs embedded, and against a real server process."""

import asyncio
import itertools
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import bsq
from bsq_runtime.networks.sessions import Sessions
from bsq_runtime.stills.pipeline import Pipeline
from support import eventually, file_of, photo, psnr, resealed


def test_a_photograph_goes_there_and_back(client, embedded, tmp_path):
    pixels = photo(333, 217)
    (path := tmp_path / "photo.png").write_bytes(file_of(pixels))
    data = client.compress(pixels, quality=60)
    assert len(data) < pixels.size / 15 and psnr(client.decompress(data), pixels) > 31
    for source in (
        path,
        str(path),
        path.read_bytes(),
        Image.open(path),
        pixels[:, ::-1].copy()[:, ::-1],
    ):
        assert client.compress(source, quality=60) == data
    assert data == embedded.compress(pixels, quality=60)
    assert client.decompress(data) == embedded.decompress(data)


@pytest.mark.parametrize("bits", [18, 36])
def test_tokens(client, embedded, bits):
    tokens = client.tokenize(photo(100, 60), bits_per_token=bits)
    assert (tokens.ids.shape, tokens.bits.shape, tokens.bits.dtype) == (
        (8, 13),
        (8, 13, bits),
        bool,
    )
    assert tokens == embedded.tokenize(photo(100, 60), bits)
    assert np.array_equal(tokens.bits[..., :18], client.tokenize(photo(100, 60)).bits)
    data = client.compress_tokens(tokens)
    assert client.decompress_tokens(data) == tokens and data == client.compress(
        photo(100, 60), bits_per_token=bits
    )
    assert client.decompress(data) == client.detokenize(tokens)
    assert client.detokenize(bsq.Tokens.from_ids(tokens.ids, bits)).crop(
        (0, 0, 100, 60)
    ) == client.detokenize(tokens)


def test_a_codec_file_holds_tokens_too(client):
    data = client.compress(photo())
    tokens = client.decompress_tokens(data)
    assert client.compress_tokens(tokens) == data and client.detokenize(
        tokens
    ) == client.decompress(data)


@settings(max_examples=25)
@given(
    st.sampled_from([1, 2, 15, 16, 17, 33, 1025]),
    st.sampled_from([1, 7, 8, 9, 40]),
    st.booleans(),
    st.sampled_from([None, 36]),
)
def test_any_size(embedded, width, height, turned, bits):
    pixels = photo(height, width) if turned else photo(width, height)
    assert psnr(embedded.decompress(embedded.compress(pixels, bits_per_token=bits)), pixels) > 20


def test_an_image_larger_than_a_message(remote, embedded):
    pixels = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    padded = file_of(pixels, "BMP") + bytes(70 * 2**20)
    assert remote.compress(padded) == embedded.compress(pixels)
    large, ticks = photo(2100, 1100), []
    data = remote.run("compress", large, quality=1, progress=lambda *tick: ticks.append(tick)).value
    assert data == embedded.compress(large, 1) and ticks == [(done, 6) for done in range(1, 7)]
    assert remote.decompress(data) == embedded.decompress(data)


@pytest.mark.parametrize(
    ("target", "limit"), [({"size": "6kB"}, 6000), ({"size": 2500}, 2500), ({"bpp": 1.0}, 12288)]
)
def test_a_size_is_met_and_never_exceeded(client, target, limit):
    assert 0.97 * limit <= len(client.compress(photo(384, 256), **target)) <= limit


def test_a_psnr_is_met_closely(client):
    assert (
        33
        <= psnr(client.decompress(client.compress(photo(384, 256), psnr=33)), photo(384, 256))
        < 33.2
    )


@pytest.mark.parametrize("target", [{"size": 5000}, {"psnr": 31}])
def test_a_search_runs_the_encoder_once(embedded, monkeypatch, target):
    graphs, run = [], Sessions.run
    monkeypatch.setattr(
        Sessions,
        "run",
        lambda self, pack, graph, inputs: graphs.append(graph) or run(self, pack, graph, inputs),
    )
    embedded.compress(photo(384, 256), **target)
    stems = [graph.partition(".")[0] for graph in graphs]
    assert stems.count("encoder") == 1 < stems.count("quantizer") < 12


@pytest.mark.parametrize(("name", "value"), [("size", 10), ("psnr", 80)])
def test_a_target_out_of_reach_names_one_within(client, name, value):
    with pytest.raises(bsq.UnreachableTarget) as caught:
        client.compress(photo(), **{name: value})
    nearest = re.search(r"nearest is ([\d.]+)", str(caught.value))[1]
    assert client.compress(
        photo(), **{name: type(value)(nearest) if name == "size" else float(nearest)}
    )


def test_a_size_above_every_file_gives_the_best(client):
    assert client.compress(photo(), size="10MB") == client.compress(photo(), 100)


def other_pack(client):
    data = client.compress(photo(8, 8))
    return resealed(data[:4] + b"\1\2\3\4" + data[8:])


MISTAKES = [
    (bsq.BadImage, lambda c: c.compress(b"not an image")),
    (bsq.BadImage, lambda c: c.tokenize(b"")),
    (bsq.FileError, lambda c: c.compress("no/such/file.png")),
    (bsq.DamagedFile, lambda c: c.decompress(b"")),
    (bsq.DamagedFile, lambda c: c.decompress(c.compress(photo())[:-1])),
    (bsq.UnknownPack, lambda c: c.decompress(other_pack(c))),
    (bsq.UnknownPack, lambda c: c.compress(photo(), model="nothing")),
    (bsq.UnknownPack, lambda c: c.compress(photo(), model="no/such/folder")),
    (bsq.UnknownPack, lambda c: c.detokenize(bsq.Tokens.from_ids([[1]], tokenizer="0" * 16))),
    (bsq.InvalidArgument, lambda c: c.compress(photo(), quality=0)),
    (bsq.InvalidArgument, lambda c: c.compress(photo(), quality=50.5)),
    (bsq.InvalidArgument, lambda c: c.compress(photo(), quality=5, size=100)),
    (bsq.InvalidArgument, lambda c: c.compress(photo(), bpp=float("nan"))),
    (bsq.InvalidArgument, lambda c: c.compress(photo(), size="lots")),
    (bsq.InvalidArgument, lambda c: c.compress(photo(), quality=5, model="tokens")),
    (bsq.InvalidArgument, lambda c: c.tokenize(photo(), 20)),
    (bsq.InvalidArgument, lambda c: c.detokenize(np.zeros((2, 2), int))),
    (bsq.InvalidArgument, lambda c: c.detokenize(bsq.Tokens.from_ids([[1]], size=(100, 100)))),
    (bsq.InvalidArgument, lambda c: c.decompress(None)),
    (bsq.InvalidArgument, lambda c: c.compress(c.tokenize(photo()))),
    (bsq.InvalidArgument, lambda c: c.compress(photo(), qualty=5)),
    (bsq.InvalidArgument, lambda c: c.detokenize(c.tokenize(photo()), model="codec")),
    (bsq.InvalidArgument, lambda c: c.compress_tokens(c.tokenize(photo()), model="codec")),
    (bsq.InvalidArgument, lambda c: c.decompress(c.compress(photo()), box=(0, 0, 161, 9))),
    (bsq.InvalidArgument, lambda c: c.decompress(c.compress(photo()), box=(5, 5, 5, 9))),
    (bsq.InvalidArgument, lambda c: c.decompress(c.compress(photo()), quality=5)),
    (bsq.InvalidArgument, lambda c: c.compress(Image.new("I;16", (9, 9)), lossless=True)),
]


@pytest.mark.parametrize(("kind", "mistake"), MISTAKES)
def test_errors_are_the_same_embedded_and_remote(embedded, remote, kind, mistake):
    texts = set()
    for client in (embedded, remote):
        with pytest.raises(kind) as caught:
            mistake(client)
        texts.add(str(caught.value))
    assert len(texts) == 1 and "\n" not in texts.pop()


def test_info(client, embedded):
    assert client.info() == embedded.info()
    assert {pack.name: pack.bits_per_token for pack in client.info().packs} == {
        "scales": (64,),
        "clips": (18,),
        "codec": (),
        "tokens": (18, 36),
        "video": (),
    }


def test_deadlines(client):
    with pytest.raises(bsq.DeadlineExceeded):
        bsq.Client(client.settings.servers, timeout=0.01).compress(photo(2100, 1100))


def test_map_is_ordered_lazy_and_lets_one_item_fail_alone(client):
    images = [photo(200 - 20 * i, 64) for i in range(6)]
    results = list(
        client.map(
            client.compress, [*images[:3], b"bad", *images[3:]], return_errors=True, quality=9
        )
    )
    assert isinstance(results.pop(3), bsq.BadImage) and results == [
        client.compress(image, 9) for image in images
    ]
    with pytest.raises(bsq.BadImage):
        list(client.map(client.tokenize, [b"bad"]))
    counter = itertools.count()
    next(client.map(client.tokenize, (photo(8, 8) for _ in counter), window=2))
    assert next(counter) <= 5


def test_threads_and_pickling(client):
    images = [photo(64 + i, 64) for i in range(12)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(pickle.loads(pickle.dumps(client)).compress, images)) == [
            client.compress(i) for i in images
        ]


def test_async(client):
    async def images():
        for item in (photo(), b"bad", photo(64, 64)):
            yield item

    async def main():
        async with bsq.AsyncClient(client.settings.servers, device="cpu") as twin:
            data, tokens = await asyncio.gather(twin.compress(photo(), 30), twin.tokenize(photo()))
            assert (data, tokens) == (client.compress(photo(), 30), client.tokenize(photo()))
            assert await twin.decompress(data) == client.decompress(data)
            results = [
                result async for result in twin.map(twin.tokenize, images(), return_errors=True)
            ]
            assert (
                results[0] == tokens
                and isinstance(results[1], bsq.BadImage)
                and results[2].size == (64, 64)
            )

    asyncio.run(main())


def test_cancelling_a_task_stops_its_work_here(monkeypatch):
    tiles, latent = [], Pipeline.latent
    monkeypatch.setattr(Pipeline, "latent", lambda *all: tiles.append(1) or latent(*all))
    job = asyncio.run(cancelled(bsq.AsyncClient(threads=1, device="cpu"), lambda: tiles))
    assert isinstance(job.exception(60), bsq.Cancelled) and len(tiles) < 10  # of 100


def test_cancelling_a_task_stops_its_work_on_the_server(server):
    names = (
        'bsq_queue_pixels{lane="large"',
        'bsq_calls_total{operation="compress",status="CANCELLED"',
    )
    before = server.metric(names[1])
    asyncio.run(cancelled(bsq.AsyncClient(server.address), lambda: server.metric(names[0])))
    eventually(lambda: server.metric(names[1]) == before + 1 and not server.metric(names[0]))


async def cancelled(client, has_begun):
    """Returns the future of the call underneath."""
    run, underneath = client.sync.run, Future()

    def watched(*arguments, **options):
        try:
            underneath.set_result(run(*arguments, **options))
        except bsq.Error as error:
            underneath.set_exception(error)
        return underneath.result()

    client.sync.run = watched
    task = asyncio.create_task(client.compress(file_of(Image.new("1", (10_000, 10_000)))))
    await asyncio.to_thread(eventually, has_begun)
    task.cancel()
    await asyncio.wait([task])
    return underneath


def test_inside_forked_and_spawned_data_loader_workers(server):
    script = Path(__file__).with_name("data_loader.py")
    done = subprocess.run(
        [sys.executable, script, server.address],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.stdout.split() == ["fork", "spawn"], done.stderr


def test_without_its_extra_a_server_works_and_embedded_names_the_extra(server):
    code = (
        "import sys; sys.modules['onnxruntime'] = sys.modules['constriction'] = None\n"
        "import bsq, numpy; a = numpy.zeros((9, 9, 3), 'uint8')\n"
        f"print(bsq.Client('{server.address}').tokenize(a).shape); bsq.Client().tokenize(a)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code],
        capture_output=True,
        text=True,
        env=os.environ | {"http_proxy": "http://127.0.0.1:9"},
    )
    assert done.stdout == "(2, 2)\n" and "[cpu]" in done.stderr
