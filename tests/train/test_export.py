import copy

import numpy as np
import pytest
import torch
from PIL import Image

import bsq
from bsq_runtime.entropy.passes import passes
from bsq_runtime.formats import container
from bsq_runtime.networks.sessions import Sessions
from bsq_runtime.packs.pack import Pack
from bsq_train.export.backward import with_backward
from bsq_train.export.pack import export
from bsq_train.export.tracing import example_inputs
from bsq_train.models.base import Config
from bsq_train.models.weights import build, deepen, load_model, save_model
from bsq_train.priors.exact import ExactDense
from bsq_train.priors.network import Dense
from bsq_train.training.data import as_images, as_pixels
from bsq_train.training.trainer import Recipe, Trainer
from runtime.integer_prior import assert_predicts_as_integers_do
from support import GOLDEN, photo, psnr

TILES = torch.from_numpy(np.stack([photo(384, 384), photo(768, 384)[:, 300:684].copy()]))


@pytest.fixture(scope="module", params=["codec", "tokens"])
def model(request):
    return load_model(request.param).eval()


def stirred(config):
    """Small, and with no layer left at zero."""
    torch.manual_seed(0)
    (model := build(config)).initialise(as_images(TILES))
    for parameter in model.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    return model.eval()


@pytest.mark.parametrize(
    "config",
    [
        Config(16, [8, 8], [1, 1], [1, 1], 16, [4, 12, 8, 8], extra=16),
        Config(16, [8], [1], [1], 16, [3, 3, 4], [3, 10]),
    ],
    ids=["residual", "plain"],
)
@torch.no_grad()
def test_a_pack_matches_its_torch_model(config, tmp_path):
    graphs = export(model := stirred(config), TILES[:, :128, :128], tmp_path / "pack", {})
    client, pixels = bsq.Client(model=tmp_path / "pack", device="cpu"), photo(256, 192)
    for end, quality in ((0, 1), (-1, 100)):
        level = graphs.levels[[end]]
        target = {"bits_per_token": config.bits[end]} if config.bits else {"quality": quality}
        code, data = (
            model.quantize(as_images(torch.from_numpy(pixels)[None]), level),
            client.compress(pixels, **target),
        )
        if quality == 100 and not config.bits:  # the runtime corrects these cells
            values = client.decompress_tokens(data).values.astype(int)
            code = model.alphabet.signed(torch.tensor(values)).permute(2, 0, 1)[None]
            assert len(client.compress(pixels, 50, effort=2)) <= len(client.compress(pixels, 50))
        assert data[3] == 2 and 8 * container.read(data).token_bytes() < 1.03 * model.bits(
            code, level
        )
        assert (
            psnr(client.decompress(data), as_pixels(model.reconstruct(code, level))[0].numpy()) > 35
        )
        assert_predicts_as_integers_do(Pack(tmp_path / "pack"), client.decompress_tokens(data))
    for name, weight in load_model(str(tmp_path / "pack")).state_dict().items():
        torch.testing.assert_close(weight, model.state_dict()[name], atol=0.005, rtol=0.001)
    pack, known = (
        Pack(tmp_path / "pack"),
        example_inputs(graphs, 7, 5),
    )  # not the shape that was traced
    exported = graphs.model.graphs() | graphs.of_the_prior() | graphs.model.prior_variants()
    for name, graph in exported.items():
        known |= graph.example(known)
        inputs = {key: known[key] for key in graph.inputs}
        actual = Sessions().run(pack, name, {key: tensor.numpy() for key, tensor in inputs.items()})
        for key, expected in zip(graph.outputs, graph.function(*inputs.values()), strict=True):
            difference = np.abs(actual[key].astype(float) - expected.numpy())
            if name.startswith(("pass", "step", "memory")):
                assert not difference.any(), (name, key)
            elif key == "gradient":  # a ReLU at its margin may tip
                assert difference.mean() < 1e-3 * expected.abs().mean(), name
            else:  # floats, or their rounding, which may tip
                assert difference.max() <= 1 and difference.mean() < 2e-3, (name, key)
            known[key] = expected
    with pytest.raises(bsq.FileError, match="already exists"):
        export(model, TILES, tmp_path / "pack", {})


@torch.no_grad()
@pytest.mark.parametrize("level", [0.0, 1.0])
def test_a_shipped_pack_is_its_float_model_and_costs_under_one_percent_more(model, embedded, level):
    pixels, levels = photo(768, 512), torch.tensor([level])
    code = model.quantize(as_images(torch.from_numpy(pixels)[None]), levels)
    target = (
        {"quality": 1 + round(99 * level)}
        if model.kind == "residual"
        else {"bits_per_token": 18 + round(18 * level)}
    )
    data = embedded.compress(pixels, **target)
    assert 0.97 < 8 * container.read(data).token_bytes() / model.bits(code, levels) <= 1.01
    assert (
        psnr(embedded.decompress(data), as_pixels(model.reconstruct(code, levels))[0].numpy()) > 45
    )


@torch.no_grad()
def test_a_deeper_network_and_a_checkpoint_compute_the_same(model, tmp_path):
    save_model(deepen(model, 2, 4), tmp_path / "grown.safetensors")
    grown, images, level = (
        load_model(str(tmp_path / "grown.safetensors")),
        as_images(TILES[:1, :64, :64]),
        torch.ones(1),
    )
    assert len(grown.encoder.near) == len(model.encoder.near) + 2
    assert len(grown.decoder.near) == len(model.decoder.near) + 4
    assert np.subtract(grown.halo(), model.halo()).tolist() == [
        16 // model.stride,
        32 // model.stride,
    ]
    torch.testing.assert_close(
        *(m.reconstruct(m.quantize(images, level), level) for m in (model, grown))
    )


def test_the_exported_backward_pass_is_torchs():
    model = stirred(Config(16, [8, 8], [1, 1], [1, 1], 16, [4, 12, 8, 8], extra=16))
    plan = [torch.from_numpy(each.neighbours) for each in passes(3, 4)]
    step, level = model.told(torch.tensor([[0.4]]))

    def bits(cells):
        base, outputs = model.prior.in_passes(cells, plan, step, level)
        return model.alphabet.bits(cells - base, outputs, step)

    def picture(cells):
        return model.decode(cells, torch.tensor([0.4]))

    for function, shape in ((bits, (12, 1, 32)), (picture, (2, 32, 3, 4))):
        result, pull = with_backward(function, cells := torch.randn(shape, requires_grad=True))
        (expected,) = torch.autograd.grad(result, cells, seed := torch.randn_like(result))
        torch.testing.assert_close(pull(seed), expected, atol=1e-4, rtol=1e-3)


def test_the_proof_refuses_weights_that_could_round():
    layer = ExactDense(Dense(64, 8), 16)
    broken = copy.deepcopy(layer)
    broken.weight.data[0, 0] += 2.0**-22
    layer.prove()
    with pytest.raises(ArithmeticError):
        broken.prove()


@torch.no_grad()
@pytest.mark.parametrize("source", ["scans", "scans.safetensors", "six", "six.safetensors"])
def test_released_weights_can_be_trained_further(source):
    model, stem = (
        load_model(str(GOLDEN / "user" / source)),
        GOLDEN / "user" / source.partition(".")[0],
    )
    tokens = bsq.Tokens.load(stem.with_suffix(".npz"))
    level = model.settings()[0][[Pack(stem).place(tokens)[1]]]
    code = model.alphabet.signed(torch.tensor(tokens.values.astype(int))).permute(2, 0, 1)[None]
    code = torch.nn.functional.pad(code, (0, 0, 0, 0, 0, sum(model.config.groups) - code.shape[1]))
    drawn = as_pixels(model.reconstruct(code, level))[0, : tokens.size[1], : tokens.size[0]]
    assert psnr(drawn.numpy(), Image.open(stem.with_suffix(".png"))) > 50


def test_new_scales_learn_and_their_prior_is_exact_in_its_graphs(tmp_path):
    torch.manual_seed(0)
    model = build(
        Config(16, [8, 8], [1, 1], [1, 1], 16, [8, 8], [16], 0, "scales", {"factors": [4, 2, 1]})
    )
    model.initialise(images := as_images(TILES))
    trainer, level = (
        Trainer(model, Recipe(batch=2), tmp_path, torch.device("cpu"), {}),
        torch.ones(2),
    )
    for spent in np.linspace(0, 1, 30):
        assert np.isfinite(trainer.step(TILES, spent))
    assert "dB" in trainer.validate(TILES) and model.prior.head[0].weight.any()
    graphs = export(model, TILES[:, :128, :128], tmp_path / "pack", {})
    client, code = bsq.Client(model=tmp_path / "pack", device="cpu"), model.quantize(images, level)
    data = client.compress(TILES[0].numpy())
    assert psnr(client.decompress(data), TILES[0]) > 18
    assert 0.9 < 8 * container.read(data).token_bytes() / graphs.model.bits(code, level)[0] < 1.03
    known = example_inputs(graphs, 7, 5)
    for name, graph in graphs.of_the_prior().items():
        inputs = {key: known[key].detach() for key in graph.inputs}
        known |= zip(graph.outputs, graph.function(*inputs.values()), strict=True)
        made = Sessions().run(
            Pack(tmp_path / "pack"), name, {k: v.numpy() for k, v in inputs.items()}
        )
        assert all(np.array_equal(made[key], known[key].detach()) for key in graph.outputs)


def test_a_prior_with_a_unit_that_has_drifted_still_exports(tmp_path):
    model = stirred(Config(16, [8], [1], [1], 16, [3], [3]))
    model.prior.hidden[0].weight.data[0] = -3000
    export(model, TILES[:, :64, :64], tmp_path / "pack", {})
    client = bsq.Client(model=tmp_path / "pack", device="cpu")
    assert client.decompress_tokens(client.compress(photo())) == client.tokenize(photo())
