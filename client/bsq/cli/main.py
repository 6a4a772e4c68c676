"""The arguments of `bsq`, and how it ends."""

import argparse
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

from bsq.client import Client
from bsq_runtime import VERSION
from bsq_runtime.errors import Error, one_line
from bsq_runtime.jobs import DEFAULT_QUALITY
from bsq_runtime.sessions import DEVICES

_CONVERSIONS = {
    "compress": "images to .bsq files",
    "decompress": ".bsq files to images",
    "tokenize": "images to token files (.npz)",
    "detokenize": "token files to images",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {one_line(message)} (see {self.prog} --help)\n")


def _engine_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where the model runs")
    group.add_argument("--model", metavar="PACK", help="a pack's name, id or folder")
    group.add_argument(
        "--server", metavar="HOST:PORT", help="use a server; join replicas with commas"
    )
    group.add_argument("--token", help="the server's bearer token (default: BSQ_TOKEN)")
    group.add_argument("--tls", action="store_true", help="connect with TLS")
    group.add_argument("--tls-ca", metavar="FILE", help="connect with TLS, trusting this CA")
    group.add_argument("--insecure", action="store_true", help="send the token without TLS")
    group.add_argument(
        "--timeout", type=float, metavar="S", help="for each image (default: 600 with a server)"
    )
    group.add_argument("--threads", type=int, metavar="N", help="CPU cores to use")
    group.add_argument("--device", choices=DEVICES, default="auto")


def _target_options(parser: argparse.ArgumentParser, operation: str) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--bits", type=int, dest="bits_per_token", metavar="N", help="bits per token: 18 or 36"
    )
    if operation == "compress":
        group.add_argument(
            "-q", "--quality", type=int, metavar="1..100", help=f"default: {DEFAULT_QUALITY}"
        )
        group.add_argument("--size", help="at most this many bytes, such as 40kB")
        group.add_argument("--bpp", type=float, help="at most this many bits per pixel")
        group.add_argument("--psnr", type=float, metavar="DB", help="at least this PSNR")
        parser.add_argument("--strip", action="store_true", help="drop EXIF and XMP")
    parser.add_argument("--frame", type=int, metavar="N", help="which frame or page, from 0")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "bsq", description="Image tokens and compression with Binary Spherical Quantization."
    )
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(
        name: str, module: str, help: str, within: "argparse._SubParsersAction" = commands
    ) -> argparse.ArgumentParser:
        command = within.add_parser(name, help=help, description=help[0].upper() + help[1:] + ".")
        command.set_defaults(module=module, operation=name)
        _engine_options(command)
        return command

    for name, help in _CONVERSIONS.items():
        command = add(name, "convert", help)
        command.add_argument(
            "inputs", nargs="+", metavar="IN", help="files, folders, or - for standard input"
        )
        command.add_argument(
            "-o", "--output", metavar="OUT", help="a file, a folder, or - for standard output"
        )
        command.add_argument("-r", "--recursive", action="store_true", help="go through folders")
        command.add_argument(
            "-f", "--force", action="store_true", help="overwrite outputs (never an input)"
        )
        command.add_argument("--quiet", action="store_true", help="print only errors")
        if name.startswith("de"):
            command.add_argument(
                "--format", help="png (default), jpeg, webp, avif, tiff, bmp or ppm"
            )
        else:
            _target_options(command, name)

    command = add(
        "info", "info", "what a .bsq or token file holds; with no file, the device and packs"
    )
    command.add_argument("file", nargs="?", metavar="FILE")
    command.add_argument("--json", action="store_true")

    command = add("stats", "stats", "how well tokens use their vocabulary")
    command.add_argument(
        "inputs", nargs="+", metavar="IN", help="images, token files, folders or datasets"
    )
    command.add_argument("--bits", type=int, metavar="N", help="bits per token, for images")
    command.add_argument("--json", action="store_true")
    command.add_argument("--plot", metavar="FILE.png", help="draw them too")
    command.add_argument("-f", "--force", action="store_true", help="overwrite the plot")

    jobs = commands.add_parser(
        "dataset", help="whole datasets to Parquet shards, on Ray"
    ).add_subparsers(required=True)
    for name, help in (
        ("tokenize", "a dataset's images to tokens"),
        ("compress", "a dataset's images to .bsq bytes"),
    ):
        command = add(name, "dataset", help, jobs)
        command.add_argument(
            "source", metavar="SRC", help="a folder tree, tar shards or Parquet; a path or URI"
        )
        command.add_argument(
            "-o", "--output", metavar="DEST", required=True, help="a folder; run again to resume"
        )
        _target_options(command, name)
        command.add_argument(
            "--resize", type=int, metavar="PX", help="scale the short side to this"
        )
        command.add_argument(
            "--crop", type=int, metavar="PX", help="keep a square of this side, from the centre"
        )
        command.add_argument(
            "--image-column", metavar="NAME", help="in Parquet (default: the only one there is)"
        )
        command.add_argument(
            "--cluster", metavar="ADDRESS", help="join this Ray cluster instead of starting one"
        )
        command.add_argument("--workers", type=int, metavar="N", help="default: one for each core")
        if name == "tokenize":
            command.add_argument(
                "--coded", action="store_true", help="store tokens prior-coded, not as ids"
            )
    return parser


def say(text: object) -> None:
    print(one_line(text), file=sys.stderr)


def job_options(arguments: argparse.Namespace) -> dict:
    names = ("quality", "bits_per_token", "size", "bpp", "psnr", "strip", "frame")
    return {name: getattr(arguments, name) for name in names if hasattr(arguments, name)}


def main() -> NoReturn:
    arguments = build_parser().parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that partial files are removed
    try:
        names = ("model", "threads", "device", "timeout", "token", "insecure")
        client = Client(
            arguments.server,
            tls=arguments.tls_ca or arguments.tls,
            **{n: getattr(arguments, n) for n in names},
        )
        status = import_module(f"bsq.cli.{arguments.module}").run(client, arguments)
        sys.stdout.flush()
    except Error as error:
        say(f"bsq: {error}")
        status = 1
    except KeyboardInterrupt:
        say("bsq: interrupted")
        status = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    sys.exit(status)
