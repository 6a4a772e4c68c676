"""`bsq-train fit`: images in, pack out."""

import argparse
import zlib
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import torch

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.packs.pack import Pack
from bsq_train.export.pack import check_destination, export
from bsq_train.models.base import Config
from bsq_train.models.clips import clips_config
from bsq_train.models.codec import codec_config
from bsq_train.models.moving import Moving
from bsq_train.models.scales import scales_config
from bsq_train.models.tokenizer import tokens_config
from bsq_train.models.video import video_config
from bsq_train.models.vit import vit_config
from bsq_train.models.weights import build, deepen, load_model
from bsq_train.training.data import draw, load_tiles
from bsq_train.training.footage import load_shots
from bsq_train.training.trainer import Recipe, Trainer


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    check_destination(pack := arguments.output.absolute())
    torch.manual_seed(0)
    config = _new_config(arguments)
    model = build(config) if config else load_model(arguments.start or "codec")
    model, new = deepen(model, *arguments.deepen), config is not None
    recipe = Recipe(
        minutes=arguments.minutes,
        batch=arguments.batch,
        learning_rate=arguments.learning_rate or (0.002 if new else 0.001),
        rate_weight=arguments.rate_weight,
        noise=1.0 if new else 0.5,
        ssim=model.ssim if arguments.ssim is None else arguments.ssim,
        ssimulacra2=arguments.ssimulacra2,
        lpips=arguments.lpips,
        adversarial=arguments.adversarial,
        augment=arguments.augment,
        begin=arguments.span[0],
        end=arguments.span[1],
    )
    tiles, held_out = load_tiles(arguments.data, max(0, arguments.synthetic))
    if arguments.shots and not isinstance(model, Moving):
        raise InvalidArgument("--shots goes with a pack for clips")
    shots = arguments.shots and load_shots(arguments.shots)
    folder = pack.with_name(pack.name + ".run")
    data = [tiles] if shots is None else [tiles, shots]
    inputs = {"--from": 0 if new else _checksum(model.parameters()), "data": _checksum(data)}
    trainer = Trainer(model, recipe, folder, device, inputs)
    print(f"{len(tiles)} tiles on {device}; checkpoints and validation.png go to {folder}")
    if trainer.resume():
        print(f"resuming after {trainer.seconds / 60:.1f} minutes")
    elif new:
        model.initialise(draw(tiles, 2000, 128).to(device))
    print(f"before: {trainer.validate(held_out.to(device))}", flush=True)
    trainer.run(tiles, held_out, shots)

    trainer.save()
    start = "nothing" if new else Path(arguments.start or "codec").name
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
        shots,
    )
    print(f"wrote pack {Pack(pack).id}: use it with --model {arguments.output}")


def _checksum(tensors: Iterable[torch.Tensor]) -> int:
    return sum(zlib.crc32(each.detach().contiguous().numpy().data) for each in tensors)


def _new_config(arguments: argparse.Namespace) -> Config | None:
    new = (arguments.new_codec, arguments.new_scales, arguments.new_video, arguments.new_clips)
    if arguments.backbone and (arguments.start or any(new)):
        raise InvalidArgument("--backbone starts a new tokenizer, so it goes only with --bits")
    if arguments.backbone or arguments.bits:
        bits = arguments.bits or [18]
        if not (bits[0] >= 1 and bits[-1] <= 64 and len(bits) <= 8):
            raise InvalidArgument("--bits takes up to eight lengths, each from 1 to 64")
        return vit_config(bits) if arguments.backbone == "vit" else tokens_config(bits)
    if arguments.new_scales:
        return scales_config()
    if arguments.new_video:
        return video_config(arguments.new_video)
    if arguments.new_clips:
        return clips_config()
    return codec_config() if arguments.new_codec else None
