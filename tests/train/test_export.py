import copy

import numpy as np
import pytest
import torch

import bsq
from bsq_runtime.formats.container import Container
from bsq_runtime.packs.pack import Pack
from bsq_runtime.networks.sessions import Sessions
from bsq_train.training.data import as_images, as_pixels
from bsq_train.priors.exact import ExactDense
from bsq_train.export.pack import example_inputs, export
from bsq_train.priors.network import Dense
from bsq_train.models.weights import deepen, load_model, save_model
from support import photo, psnr

TILES = torch.from_numpy(np.stack([photo(384, 384), photo(768, 384)[:, 300:684].copy()]))


@pytest.fixture(scope="module", params=["codec", "tokens"])
def model(request):
    return load_model(request.param).eval()


def test_each_exported_graph_matches_its_torch_model(model, tmp_path):
    graphs = export(model, TILES, tmp_path / "pack", {})
    pack, known = (
        Pack(tmp_path / "pack"),
        example_inputs(graphs, 7, 5),
    )  # not the shape that was traced
    for name, graph in graphs.all().items():
        inputs = {key: known[key] for key in graph.inputs}
        actual = Sessions().run(pack, name, {key: tensor.numpy() for key, tensor in inputs.items()})
        for key, expected in zip(graph.outputs, graph.function(*inputs.values()), strict=True):
            difference = np.abs(actual[key].astype(float) - expected.numpy())
            if name.startswith(("pass", "step")):
                assert not difference.any(), (name, key)
            else:  # floats, or their rounding, which may tip
                assert difference.max() <= 1 and difference.mean() < 2e-3, (name, key)
            known[key] = expected
    with pytest.raises(bsq.FileError, match="already exists"):
        export(model, TILES, tmp_path / "pack", {})


@torch.no_grad()
@pytest.mark.parametrize("level", [0.0, 1.0])
def test_a_shipped_pack_is_its_float_model_and_costs_under_one_percent_more(model, embedded, level):
    pixels, levels = photo(768, 512), torch.tensor([level])
    code, _ = model.quantize(as_images(torch.from_numpy(pixels)[None]), levels)
    target = (
        {"quality": 1 + round(99 * level)}
        if model.stages > 1
        else {"bits_per_token": 18 + round(18 * level)}
    )
    data = embedded.compress(pixels, **target)
    assert len(Container.parse(data).records[0].stream) <= 1.01 * model.bits(code, code, levels) / 8
    assert (
        psnr(embedded.decompress(data), as_pixels(model.reconstruct(code, levels))[0].numpy()) > 45
    )


@torch.no_grad()
def test_a_deeper_network_and_a_checkpoint_compute_the_same(model, tmp_path):
    save_model(deepen(model, 1, 2), tmp_path / "grown.safetensors")
    grown, images, level = (
        load_model(str(tmp_path / "grown.safetensors")),
        as_images(TILES[:1, :64, :64]),
        torch.ones(1),
    )
    assert len(grown.decoder.near) == len(model.decoder.near) + 2 and grown.halo() > model.halo()
    torch.testing.assert_close(
        *(m.reconstruct(m.quantize(images, level)[0], level) for m in (model, grown))
    )


def test_the_proof_refuses_weights_that_could_round():
    layer = ExactDense(Dense(64, 8), 16)
    broken = copy.deepcopy(layer)
    broken.weight.data[0, 0] += 2.0**-22
    layer.prove()
    with pytest.raises(ArithmeticError):
        broken.prove()
