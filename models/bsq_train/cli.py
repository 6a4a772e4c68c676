"""The `bsq-train` command."""

import argparse
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bsq_runtime.errors import Error, one_line


def _lengths(text: str) -> list[int]:
    return sorted({int(part) for part in text.split(",")})


def _command(
    commands: Any, name: str, module: str, help: str, output: str
) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(name, help=help, description=help)
    command.set_defaults(module=module)
    if output:
        command.add_argument("-o", "--output", type=Path, required=True, help=output)
    command.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    command.add_argument("--threads", type=int, metavar="N", help="CPU cores to use")
    return command


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("bsq-train", description="Train and evaluate bsq packs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, module: str, help: str, data: str, output: str) -> argparse.ArgumentParser:
        command = _command(commands, name, module, help, output)
        command.add_argument("data", type=Path, metavar="FOLDER", help=data)
        return command

    fit = add(
        "fit",
        "training.fit",
        "fine-tune a pack, or train a new one",
        "images, or tar shards of them",
        "the new pack's folder",
    )
    start = fit.add_mutually_exclusive_group()
    start.add_argument(
        "--from",
        dest="start",
        metavar="PACK",
        help="codec (default), tokens, scales, video, clips, a pack's folder or a .safetensors file",
    )
    start.add_argument(
        "--bits", type=_lengths, metavar="N[,N]", help="a new tokenizer with these code lengths"
    )
    start.add_argument("--new-codec", action="store_true", help="a new codec")
    start.add_argument("--new-scales", action="store_true", help="a new multi-scale tokenizer")
    start.add_argument(
        "--new-video", metavar="CODEC", help="a new video codec, with this pack's keyframes"
    )
    start.add_argument("--new-clips", action="store_true", help="a new causal tokenizer for clips")
    fit.add_argument(
        "--shots", type=Path, metavar="FOLDER", help="clips to learn from too, for video and clips"
    )
    fit.add_argument(
        "--backbone", choices=("conv", "vit"), help="a new tokenizer of this kind, of 18 or --bits"
    )
    fit.add_argument(
        "--deepen",
        type=int,
        nargs=2,
        default=(0, 0),
        metavar=("ENCODER", "DECODER"),
        help="add this many blocks first",
    )
    _add_numbers(
        fit,
        ("--minutes", float, 10, "of training"),
        ("--batch", int, 8, "crops of 128x128 in a step"),
        ("--learning-rate", float, None, "default: 0.001, or 0.002 for a new model"),
        ("--rate-weight", float, 1, "above 1, fewer bytes and more error at every setting"),
        (
            "--ssim",
            float,
            None,
            "share of the loss that follows MS-SSIM; default: 0.3, or 0 for tokens",
        ),
        ("--ssimulacra2", float, 0, "share of the loss that follows SSIMULACRA2"),
        ("--lpips", float, 0, "weight of the LPIPS loss; try 1"),
        ("--adversarial", float, 0, "weight of the adversarial loss; try 0.1"),
        ("--synthetic", float, 0.02, "drawn text, patterns and noise, as a share of the data"),
    )
    fit.add_argument(
        "--span",
        type=float,
        nargs=2,
        default=(0, 1),
        metavar=("FROM", "TO"),
        help="run only this stretch of the schedule, to spread a long one over several runs",
    )
    fit.add_argument(
        "--augment", action="store_true", help="mirror, turn, shrink and recolour the crops"
    )
    fit.add_argument(
        "--credit",
        default="",
        metavar="TEXT",
        help="the data's source and licence, for the manifest",
    )

    published = _command(
        commands,
        "import",
        "importers.command",
        "make a pack of a checkpoint of BSQ-ViT or of Infinity's tokenizer",
        "the new pack's folder",
    )
    published.add_argument("checkpoint", type=Path, metavar="CHECKPOINT")
    published.add_argument(
        "--data", type=Path, metavar="FOLDER", help="images to train a prior on, to save bytes"
    )
    published.add_argument(
        "--minutes", type=float, default=5, metavar="X", help="at most, for the prior (default: 5)"
    )

    evaluate = add(
        "eval",
        "evaluation.evaluate",
        "measure packs against JPEG, WebP, AVIF and JPEG XL",
        "images",
        "a folder for the tables and plots",
    )
    evaluate.add_argument(
        "--model",
        action="append",
        metavar="PACK",
        help="a pack to measure beside the shipped ones; may repeat",
    )
    evaluate.add_argument(
        "--peers", default="avif-psnr,avif,webp,jpeg,jxl", help="default: %(default)s; or none"
    )
    evaluate.add_argument(
        "--no-lpips", action="store_true", help="skip LPIPS, which is slow and downloads VGG-16"
    )
    _add_numbers(
        evaluate,
        ("--perceptual", int, None, "images to measure in SSIMULACRA2 and LPIPS; default: all"),
        ("--timed", int, 2, "images to compress at every speed and effort"),
    )

    compare = add(
        "compare",
        "evaluation.compare",
        "train one small autoencoder with each quantizer",
        "images, or MNIST as an .npz file",
        "a folder for the tables and plots",
    )
    compare.add_argument("--epochs", type=int, default=15)
    compare.add_argument(
        "--largest-dim", type=int, default=18, metavar="D", help="for timing the entropy penalties"
    )
    _add_generator(commands)
    return parser


def _add_generator(commands: Any) -> None:
    help = "a masked model that makes and repairs pictures"
    group = commands.add_parser("generator", help=help, description=help)
    commands = group.add_subparsers(required=True, metavar="COMMAND")
    fit = _command(
        commands, "fit", "generator.fit", "train one, or go on", "the generator's folder"
    )
    fit.add_argument("dataset", metavar="DATASET", help="made by `bsq dataset tokenize`")
    fit.add_argument("--label", metavar="COLUMN", help="the column of classes to follow")
    _add_numbers(
        fit,
        ("--minutes", float, 10, "of training, in all"),
        ("--window", int, None, "train on crops of this many tokens a side; default: up to 32"),
        ("--width", int, 128, "of the transformer"),
        ("--depth", int, 4, "of the transformer"),
        ("--batch", int, None, "pictures in a step, for each process; default: 2,048 tokens"),
        ("--learning-rate", float, 0.004, "at its highest"),
    )
    sample = _command(commands, "sample", "generator.sample", "make pictures", "a folder for PNGs")
    evaluate = _command(commands, "eval", "generator.evaluate", "compare samples with the data", "")
    for command in (sample, evaluate):
        command.add_argument("generator", type=Path, metavar="GEN")
        _add_numbers(
            command,
            ("--seed", int, 0, "the same seed gives the same pictures"),
            ("--steps", int, 16, "for each scale"),
            ("--guidance", float, 1.0, "higher is truer to the label, and less varied"),
            ("--temperature", float, None, "lower is cleaner; default: 0.9, or 0.7 to inpaint"),
        )
    for command in (fit, sample, evaluate):
        command.add_argument(
            "--model", metavar="PACK", help="the tokens' pack, if it is not shipped"
        )
    sample.add_argument("-n", dest="count", type=int, metavar="N", help="default: 16, or 1 repair")
    sample.add_argument("--label", metavar="L", help="default: each of its labels in turn")
    sample.add_argument("--inpaint", type=Path, metavar="IMAGE", help="a picture to repair")
    sample.add_argument("--mask", type=Path, help="white where the picture is to be filled")
    sample.add_argument("-f", "--force", action="store_true", help="overwrite earlier samples")
    evaluate.add_argument("dataset", nargs="?", metavar="DATASET", help="default: its own")
    evaluate.add_argument(
        "-n", dest="count", type=int, default=500, metavar="N", help="default: 500"
    )


def _add_numbers(command: argparse.ArgumentParser, *options: tuple[str, type, Any, str]) -> None:
    for flag, kind, default, help in options:
        help += f" (default: {default})" if default else ""
        command.add_argument(flag, type=kind, default=default, metavar="X", help=help)


def main() -> None:
    arguments = build_parser().parse_args()
    if not find_spec("torch"):
        sys.exit("bsq-train: install bsq-codec with the [train] extra")
    import torch

    if arguments.threads:
        torch.set_num_threads(max(1, arguments.threads))
    if arguments.device == "cuda" and not torch.cuda.is_available():
        sys.exit("bsq-train: this torch sees no CUDA device")
    on_gpu = arguments.device != "cpu" and torch.cuda.is_available()
    try:
        import_module(f"bsq_train.{arguments.module}").run(
            arguments, torch.device("cuda" if on_gpu else "cpu")
        )
    except (Error, OSError) as error:
        sys.exit(one_line(f"bsq-train: {error}"))
    except KeyboardInterrupt:
        print("bsq-train: interrupted", file=sys.stderr)
        sys.exit(130)
