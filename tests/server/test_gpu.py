"""The GPU's route is tested here on the CPU as far as it can be, and on a GPU where there is one."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import bsq
from bsq_proto.v1 import bsq_pb2, messages
from bsq_runtime.packs.catalog import Catalog
from bsq_runtime.engine import Engine
from bsq_runtime.jobs import Job
from bsq_runtime.media.reading import read_picture
from bsq_runtime.networks.sessions import Sessions, in_half_precision, open_gpu
from bsq_server.batcher import Batcher
from bsq_server.lane import Task
from bsq_server.pool import Pool
from bsq_server.settings import Settings
from support import Server, eventually, photo, psnr

TARGETS = [{"bits_per_token": 18}, {"bits_per_token": 36}, {"quality": 20}, {"quality": 100}]


class Gated(Sessions):
    """Real sessions that note each batch's size, and wait to be let through."""

    def __init__(self):
        super().__init__()
        self.sizes, self.open = [], threading.Event()

    def run(self, pack, graph, inputs):
        self.sizes.append(len(inputs.get("pixels", inputs.get("values"))))
        self.open.wait()
        return super().run(pack, graph, inputs)


class Half(Sessions):
    def _load(self, graph):
        return super()._load(in_half_precision(graph))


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
    assert runner.sizes == [1, 3, 1, 1]
    with pytest.raises(Exception, match="INVALID_ARGUMENT"):
        batcher.run(pack, "encoder.onnx", {"pixels": np.zeros((1, 16, 16, 3))})
    assert batcher.run(pack, "encoder.onnx", tiles[0])


def test_workers_reach_the_batcher(embedded):
    runner = Gated()
    runner.open.set()
    with closing(Pool(Settings(workers=2), Catalog(), Batcher(runner, 1e5))) as pool:
        pool.warm_up()
        runner.sizes.clear()
        call = messages.job_to_call(Job("compress", read_picture(photo(2100, 1030))))
        answer = bsq_pb2.Answer.FromString(
            pool.large.submit(Task(call.SerializeToString(), 1)).result()
        )
    assert sum(runner.sizes) == 6 and answer.compress.data == embedded.compress(photo(2100, 1030))


def assert_agrees(compress, decompress, embedded, target):
    image = photo(512, 384)
    ours, theirs = embedded.compress(image, **target), compress(image, **target)
    agreement = (
        embedded.decompress_tokens(ours).bits == embedded.decompress_tokens(theirs).bits
    ).mean()
    reference = psnr(embedded.decompress(ours), image)
    assert agreement > 0.99 or abs(psnr(embedded.decompress(theirs), image) - reference) < 0.05
    assert abs(psnr(decompress(ours), image) - reference) < 0.05


@pytest.mark.parametrize("target", TARGETS[::3])
def test_the_fp16_graphs_agree_on_the_cpu(embedded, target):
    engine = Engine(Catalog(), 1, Half())
    assert_agrees(
        lambda image, **target: engine.run(Job("compress", image, **target)).value,
        lambda data: engine.run(Job("decompress", data)).value,
        embedded,
        target,
    )


@pytest.mark.skipif(
    not open_gpu("auto", Catalog().packs[0]), reason="needs a GPU and onnxruntime-gpu"
)
def test_a_gpu_agrees_with_the_cpu(embedded, tmp_path):
    with Server(tmp_path, "--device=cuda") as server:
        for client in (bsq.Client(server.address), bsq.Client(device="cuda")):
            assert client.info().device == "cuda"
            for target in TARGETS:
                assert_agrees(client.compress, client.decompress, embedded, target)
