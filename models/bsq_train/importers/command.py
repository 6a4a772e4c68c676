"""`bsq-train import`: a published checkpoint in, a pack out."""

import argparse
from pathlib import Path

import torch

from bsq_runtime.errors import DamagedFile, InvalidArgument
from bsq_runtime.packs.pack import Pack
from bsq_train.export.pack import check_destination, export_exactly
from bsq_train.importers import bsq_vit, infinity
from bsq_train.importers.checkpoint import read_checkpoint
from bsq_train.models.base import Still
from bsq_train.models.weights import build, without_prior
from bsq_train.training.data import load_tiles
from bsq_train.training.prior_fit import fit_prior

_CONVERTERS = {"vae": infinity, "ema_state_dict": bsq_vit, "state_dict": bsq_vit}


def load_published(path: Path) -> Still:
    checkpoint = read_checkpoint(path)
    known = [key for key in _CONVERTERS if isinstance(checkpoint, dict) and key in checkpoint]
    if not known:
        raise InvalidArgument(f"{path} is neither a checkpoint of BSQ-ViT nor Infinity's tokenizer")
    try:
        config, state = _CONVERTERS[known[0]].convert(checkpoint)
        model = build(config)
        assert isinstance(model, Still)
        model.load_state_dict(without_prior(state, model), assign=True)
    except InvalidArgument as error:
        raise InvalidArgument(f"{path}: {error}") from error
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
        RuntimeError,
    ) as error:
        raise DamagedFile(
            f"{path} is not laid out as BSQ-ViT's or Infinity's checkpoints are: {error!r:.300}"
        ) from error
    return model.eval()


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    check_destination(pack := arguments.output.absolute())
    torch.manual_seed(0)
    model, samples = load_published(arguments.checkpoint), []
    if arguments.data:
        samples = fit_prior(model.to(device), *load_tiles(arguments.data, 0), arguments.minutes)
    notes = {"imported": arguments.checkpoint.name, "half": False}
    export_exactly(model.cpu(), samples, pack, notes)
    print(f"wrote pack {Pack(pack).id}: use it with --model {arguments.output}")
