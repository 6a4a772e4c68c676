"""The GPU's route is tested here on the CPU as far as it can be, and on a GPU where there is one."""

import asyncio
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import bsq
from bsq_proto.v1 import messages
from bsq_proto.v1.messages import Order
from bsq_proto.v1.payloads import RawGrid, RawPixels
from bsq_runtime.engine import Engine
from bsq_runtime.jobs import Job
from bsq_runtime.networks import cuda
from bsq_runtime.networks.sessions import Sessions, runtime, whole_graph
from bsq_runtime.options import Options
from bsq_runtime.packs.catalog import Catalog
from bsq_server import watchdog
from bsq_server.batcher import Batcher
from bsq_server.pool import Pool
from bsq_server.settings import Settings
from support import Server, eventually, panning, photo, psnr

TARGETS = [{"bits_per_token": 18}, {"bits_per_token": 36}, {"quality": 20}, {"quality": 100}]


class Gated(Sessions):
    """Real sessions that note each batch's size, and wait to be let through."""

    def __init__(self):
        super().__init__()
        self.sizes, self.open = [], threading.Event()

    def run(self, pack, graph, inputs):
        self.sizes.append(len(next(array for array in inputs.values() if array.ndim == 4)))
        self.open.wait()
        return super().run(pack, graph, inputs)


@pytest.fixture
def stand_in(monkeypatch):
    """ONNX Runtime's CUDA provider, played by its CPU one. It lists what each session was given."""
    ort, real, given = runtime(), runtime().InferenceSession, []

    class Session(real):
        def __init__(self, graph, options, providers, **rest):
            self.on_gpu = providers[0][0] == cuda.PROVIDER
            given.extend([(graph, providers[0][1])] * self.on_gpu)
            super().__init__(graph, options, ["CPUExecutionProvider"])

        def get_providers(self):
            return [cuda.PROVIDER] if self.on_gpu else super().get_providers()

    monkeypatch.setattr(cuda, "is_installed", lambda: True)
    monkeypatch.setattr(cuda, "_started_in", set())
    monkeypatch.setattr(ort, "preload_dlls", lambda: print("cannot load a library"))
    monkeypatch.setattr(ort, "InferenceSession", Session)
    return given


def test_waiting_tiles_are_batched_by_shape_up_to_the_budget():
    runner, pack = Gated(), Catalog().named("codec")
    batcher = Batcher(runner, 3 * 64 * 64)
    tiles = [
        {"pixels": photo(width, 64)[None] + np.uint8(i)}
        for i, width in enumerate([64, 64, 32, 64, 64, 64])
    ]
    with ThreadPoolExecutor(6) as pool:
        futures = []
        for count, tile in enumerate(tiles):
            futures.append(pool.submit(batcher.run, pack, "encoder.onnx", tile))
            eventually(lambda count=count: runner.sizes and len(batcher._waiting) == count)
        runner.open.set()
        for tile, future in zip(tiles, futures, strict=True):
            np.testing.assert_allclose(
                future.result()["latent"],
                Sessions().run(pack, "encoder.onnx", tile)["latent"],
                atol=1e-4,
            )
    assert runner.sizes == [1, 2, 1, 2]
    with pytest.raises(Exception, match="INVALID_ARGUMENT"):
        batcher.run(pack, "encoder.onnx", {"pixels": np.zeros((1, 16, 16, 3))})
    assert batcher.run(pack, "encoder.onnx", tiles[0])


def test_workers_reach_the_batcher_and_a_lost_gpu_is_noticed(embedded, monkeypatch):
    runner, pixels = Gated(), photo(2100, 64)
    runner.open.set()
    order = Order("compress", RawPixels((2100, 64), "RGB", pixels.tobytes(), {}), Options())
    with closing(Pool(Settings(workers=2), Catalog(), Batcher(runner, 1e5))) as pool:
        pool.warm_up()
        runner.sizes.clear()
        done = asyncio.run(pool.run(order, 0, lambda *_: None, False))
        data = messages.message_type("compress", "Response").FromString(done.response).data
        assert sum(runner.sizes) == 3 and data == embedded.compress(pixels)

        dog = watchdog.Watchdog(pool)
        with monkeypatch.context() as patch:
            patch.setattr(runner, "run", lambda *_: 1 / 0)
            assert "GPU" in eventually(dog.check)
            with pytest.raises(bsq.Unavailable, match="GPU"):
                asyncio.run(pool.run(order, 0, lambda *_: None, False))
        eventually(lambda: not dog.check())
        runner.open.clear()  # it hangs
        with pytest.raises(bsq.DeviceError, match="GPU"):
            eventually(lambda: dog.check() and False)


def assert_agrees(compress, decompress, embedded, target):
    image = photo(512, 384)
    ours, theirs = embedded.compress(image, **target), compress(image, **target)
    differing = embedded.decompress_tokens(ours).values != embedded.decompress_tokens(theirs).values
    assert (differing.any(-1) if "bits_per_token" in target else differing).mean() < 0.002
    assert psnr(decompress(ours), embedded.decompress(ours)) > 48


@pytest.mark.parametrize("target", TARGETS[1::2])
def test_the_gpus_graphs_agree_on_the_cpu(embedded, stand_in, target):
    engine = Engine(Catalog(), 1, cuda.open_gpu("cuda", Catalog().for_proof()))
    assert_agrees(
        lambda image, **target: engine.run(Job("compress", image, **target)).value,
        lambda data: engine.run(Job("decompress", data)).value,
        embedded,
        target,
    )
    assert [options["use_tf32"] for _, options in stand_in[-2:]] == ["0", "1"]
    pack = Catalog().for_image("compress", Options(**target))
    sent = pack.manifest.channels[pack.setting_for(Options(**target))]
    encoder, decoder = (
        whole_graph(pack, pack.manifest.graph(stem, sent)[0]) for stem in ("encoder", "decoder")
    )
    assert [graph for graph, _ in stand_in[-2:]] == [encoder, cuda.in_half_precision(decoder)]
    assert stand_in[-1][0] != decoder


def test_a_gpu_that_cannot_run_a_graph_is_not_used_and_prints_nothing(
    stand_in, monkeypatch, capsys
):
    monkeypatch.setattr(runtime().InferenceSession, "run", lambda *_: 1 / 0)
    assert cuda.open_gpu("auto", Catalog().for_proof()) is None
    with pytest.raises(bsq.DeviceError, match="CUDA did not start"):
        bsq.Client(device="cuda")
    assert capsys.readouterr().out == ""


def test_a_forked_child_leaves_its_parents_gpu_alone(stand_in, monkeypatch):
    client = bsq.Client(threads=1)
    assert client.info().device == "cuda"
    monkeypatch.setattr("os.getpid", lambda: -1)
    assert client.info().device == "cpu"


@pytest.fixture(scope="module", params=["embedded", "remote"])
def on_a_gpu(request, tmp_path_factory):
    if not (cuda.is_installed() and shutil.which("nvidia-smi")):
        pytest.skip("needs a GPU and onnxruntime-gpu")
    if request.param == "embedded":
        yield bsq.Client(device="cuda")
    else:
        with Server(tmp_path_factory.mktemp("gpu"), "--device=cuda", "--workers=4") as server:
            yield bsq.Client(server.address)


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_a_gpu_agrees_with_the_cpu(on_a_gpu, embedded, target):
    assert on_a_gpu.info().device == "cuda"
    assert_agrees(on_a_gpu.compress, on_a_gpu.decompress, embedded, target)


def test_a_gpu_agrees_with_the_cpu_on_scales(on_a_gpu, embedded):
    """One sign at its margin changes the finer scales, so those are compared as pictures."""
    image = photo(512, 384)
    ours, theirs = (client.tokenize(image, model="scales") for client in (embedded, on_a_gpu))
    assert (ours.scales[0].values != theirs.scales[0].values).mean() < 0.01
    drawn = embedded.detokenize(ours)
    assert psnr(embedded.detokenize(theirs), image) == pytest.approx(psnr(drawn, image), abs=0.1)
    assert psnr(on_a_gpu.detokenize(ours), drawn) > 48


def test_a_gpu_gives_each_of_many_pictures_its_own_result(on_a_gpu, embedded):
    images = [np.roll(photo(128, 128), 8 * shift, 0) for shift in range(16)]
    tokens = list(on_a_gpu.map(on_a_gpu.tokenize, images))
    for image, made, drawn in zip(
        images, tokens, on_a_gpu.map(on_a_gpu.detokenize, tokens), strict=True
    ):
        assert (made.ids != embedded.tokenize(image).ids).mean() < 0.02
        assert psnr(drawn, embedded.detokenize(made)) > 48


def test_scales_go_through_the_batcher_to_the_gpus_graphs(embedded, stand_in):
    batcher = Batcher(cuda.open_gpu("cuda", Catalog().for_proof()), 1e4)
    batcher.warm_up(Catalog().named("scales"))
    engine, tokens = Engine(Catalog(), 1, batcher), embedded.tokenize(photo(), model="scales")
    assert engine.run(Job("tokenize", photo(), model="scales")).value == tokens
    assert psnr(engine.run(Job("detokenize", tokens)).value, embedded.detokenize(tokens)) > 48


def test_clips_that_share_a_batch_keep_their_own_states(embedded):
    clips = [panning(3, 32, 24), 255 - panning(3, 32, 24), panning(3, 32, 24) // 2]
    runner, tokens = Gated(), [embedded.tokenize_video(clip) for clip in clips]
    engine = Engine(Catalog(), 1, batcher := Batcher(runner, 1e6))
    with ThreadPoolExecutor(3) as pool:
        futures = []
        for count, each in enumerate(tokens):
            futures.append(pool.submit(engine.run, Job("detokenize_frames", each)))
            eventually(lambda count=count: runner.sizes and len(batcher._waiting) == count)
        runner.open.set()
        for each, future in zip(tokens, futures, strict=True):
            assert psnr(future.result().value, list(embedded.detokenize_video(each))) > 60
    assert 2 in runner.sizes


def test_a_few_coarse_tokens_weigh_as_much_as_their_picture():
    labels = {"size": None, "stages": 1}
    with closing(Pool(Settings(workers=1), Catalog(), None)) as pool:
        assert pool._pixels_of_tokens([RawGrid(b"", (8, 4, 64), labels)]) == 2048 * 1024
        assert pool._pixels_of_tokens([RawGrid(b"", (3, 8, 4, 18), labels)]) == 3 * 64 * 32
