import numpy as np
import pytest
import torch
from PIL import Image

import bsq
import bsq_train
from bsq_runtime.video import context, motion
from bsq_train.backbones.flow import refined
from bsq_train.models.weights import load_model
from bsq_train.training import matching
from bsq_train.training.data import as_images
from bsq_train.training.footage import load_shots
from bsq_train.training.shots import draw_shots
from bsq_train.training.trainer import Recipe, Trainer
from support import panning, photo, psnr

TILES = torch.from_numpy(photo(384, 384)[None])


def test_training_predicts_and_tells_the_prior_as_the_runtime_does():
    rng = np.random.default_rng(0)
    pictures, moves = panning(2, 80, 48), rng.integers(-400, 400, (1, 2, 3, 5, 3))
    moves[..., 0] &= 1
    ours = motion.guesses([motion.patches_of(each) for each in pictures], moves[0])
    theirs = matching.guesses(
        torch.tensor(pictures).movedim(3, 1)[None].float(), torch.tensor(moves)
    )
    np.testing.assert_allclose(theirs[0], ours, atol=1e-3)
    traces = rng.integers(113, size=(1, 2, 3, 5, context.TRACE))
    told = [
        context.context_of(context.follow(xp.asarray(traces), m, xp), m, xp)
        for xp, m in ((np, moves), (torch, torch.tensor(moves)))
    ]
    assert told[0].shape[-1] == context.WIDTH and np.array_equal(*told)


def test_both_of_trainings_searches_find_a_pan():
    before, here, after = as_images(torch.from_numpy(panning(3, 128, 96)))[:, None]
    flow = refined(torch.zeros(1, 2, 12, 16), here, before)
    assert flow.flatten(2).median(2).values[0].tolist() == pytest.approx([2, 1], abs=0.1)
    found = matching.match(
        here, torch.stack([before, after], 1), torch.tensor([1e-3]), torch.tensor([False])
    )
    assert found[0].flatten(1, 2).median(1).values.tolist() == [[0, 4, 8], [1, -4, -8]]


@pytest.mark.parametrize("name", ["video", "clips"])
def test_a_step_on_shots_reaches_every_weight(name, tmp_path):
    model = load_model(name)
    trainer = Trainer(model, Recipe(batch=2), tmp_path, torch.device("cpu"), {})
    shots = draw_shots(TILES, None, times := model.times(2, False, TILES.device), 48)
    loss, gradients = trainer.gradients(
        [torch.tensor(0.5), *model.examples(shots, times)], False, False
    )
    assert loss.isfinite() and all(gradient.any() for gradient in gradients)


def test_real_shots_are_cut_from_clips(tmp_path):
    frames = panning(20, 48, 32)
    first, *rest = map(Image.fromarray, frames)
    first.save(tmp_path / "clip.png", save_all=True, append_images=rest)
    shots = load_shots(tmp_path)
    assert shots.shape == (1, 17, 256, 384, 3) and np.array_equal(
        shots[0, :, :32, :48], frames[:17]
    )


def test_the_torch_module_agrees_with_the_runtime(embedded):
    frames, module = panning(6, 60, 40), bsq_train.load_tokenizer("clips")
    tokens = embedded.tokenize_video(frames)
    ids = module.encode(torch.from_numpy(frames).permute(3, 0, 1, 2)[None] / 255)
    assert (ids[0, :2].numpy() == tokens.ids[:2]).mean() > 0.95
    drawn = module.decode(torch.from_numpy(tokens.ids.astype(np.int64))[None], (60, 40))
    assert psnr(255 * drawn[0].permute(1, 2, 3, 0), list(embedded.detokenize_video(tokens))) > 50
    with pytest.raises(bsq.InvalidArgument, match="time axis"):
        module.encode(torch.zeros(1, 3, 16, 16))
