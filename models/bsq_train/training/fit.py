"""`bsq-train fit`: images in, pack out."""

import argparse
from dataclasses import asdict
from pathlib import Path

import torch

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.packs.pack import Pack
from bsq_train.training.data import draw, load_tiles
from bsq_train.export.pack import check_destination, export
from bsq_train.models.base import Model, build, codec_config, tokens_config
from bsq_train.training.trainer import Recipe, Trainer
from bsq_train.models.weights import deepen, load_model, save_model


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    check_destination(pack := arguments.output.absolute())
    torch.manual_seed(0)
    new = bool(arguments.bits or arguments.new_codec)
    model = deepen(
        _new_model(arguments.bits) if new else load_model(arguments.start), *arguments.deepen
    )
    recipe = Recipe(
        minutes=arguments.minutes,
        batch=arguments.batch,
        learning_rate=arguments.learning_rate or (0.002 if new else 0.001),
        rate_weight=arguments.rate_weight,
        noise=1.0 if new else 0.5,
        ssim=0.5 * (model.stages > 1) if arguments.ssim is None else arguments.ssim,
        lpips=arguments.lpips,
        adversarial=arguments.adversarial,
        augment=arguments.augment,
    )
    tiles, held_out = load_tiles(arguments.data, max(0, arguments.synthetic))
    folder = pack.with_name(pack.name + ".run")
    trainer = Trainer(model, recipe, folder, device)
    print(f"{len(tiles)} tiles on {device}; checkpoints and validation.png go to {folder}")
    if trainer.resume():
        print(f"resuming after {trainer.seconds / 60:.1f} minutes")
    elif new:
        model.initialise(draw(tiles, 2000, 128).to(device))
    print(f"before: {trainer.validate(held_out.to(device))}", flush=True)
    trainer.run(tiles, held_out)

    save_model(model, folder / "weights.safetensors")
    start = "nothing" if new else Path(arguments.start).name
    training = asdict(recipe) | {
        "from": start,
        "steps": trainer.optimizer.steps,
        "tiles": len(tiles),
    }
    export(
        model,
        tiles,
        pack,
        training | {"synthetic": arguments.synthetic, "credit": arguments.credit},
    )
    print(f"wrote pack {Pack(pack).id}: use it with --model {arguments.output}")


def _new_model(bits: list[int] | None) -> Model:
    if bits and not (bits[0] >= 1 and bits[-1] <= 64 and len(bits) <= 8):
        raise InvalidArgument("--bits takes up to eight lengths, each from 1 to 64")
    return build(tokens_config(bits) if bits else codec_config())
