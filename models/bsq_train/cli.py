"""The `bsq-train` command."""

import argparse
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from bsq_runtime.errors import Error, one_line


def _lengths(text: str) -> list[int]:
    return sorted({int(part) for part in text.split(",")})


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("bsq-train", description="Train and evaluate bsq packs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, module: str, help: str, data: str, output: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=help, description=help)
        command.set_defaults(module=module)
        command.add_argument("data", type=Path, metavar="FOLDER", help=data)
        command.add_argument("-o", "--output", type=Path, required=True, help=output)
        command.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
        command.add_argument("--threads", type=int, metavar="N", help="CPU cores to use")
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
        default="codec",
        metavar="PACK",
        help="codec (default), tokens, a pack's folder or a .safetensors file",
    )
    start.add_argument(
        "--bits", type=_lengths, metavar="N[,N]", help="a new tokenizer with these code lengths"
    )
    start.add_argument("--new-codec", action="store_true", help="a new codec")
    fit.add_argument(
        "--deepen",
        type=int,
        nargs=2,
        default=(0, 0),
        metavar=("ENCODER", "DECODER"),
        help="add this many blocks first",
    )
    for flag, kind, default, help in (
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
        ("--lpips", float, 0, "weight of the LPIPS loss; try 1"),
        ("--adversarial", float, 0, "weight of the adversarial loss; try 0.1"),
        ("--synthetic", float, 0.02, "drawn text, patterns and noise, as a share of the data"),
    ):
        fit.add_argument(
            flag,
            type=kind,
            default=default,
            metavar="X",
            help=help + (f" (default: {default})" if default else ""),
        )
    fit.add_argument(
        "--span",
        type=float,
        nargs=2,
        default=(0, 1),
        metavar=("FROM", "TO"),
        help="run only this stretch of the schedule, to spread a long one over several runs",
    )
    fit.add_argument("--augment", action="store_true", help="mirror, turn and recolour the crops")
    fit.add_argument(
        "--credit",
        default="",
        metavar="TEXT",
        help="the data's source and licence, for the manifest",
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
        "--peers", default="avif,webp,jpeg,jxl", help="default: %(default)s; or none"
    )
    evaluate.add_argument(
        "--no-lpips", action="store_true", help="skip LPIPS, which is slow and downloads VGG-16"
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
    return parser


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
