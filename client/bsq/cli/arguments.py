"""The arguments of `bsq`."""

import argparse
from typing import NoReturn

from bsq_runtime import VERSION
from bsq_runtime.errors import one_line
from bsq_runtime.media.video.containers import EXTENSIONS
from bsq_runtime.networks.cuda import DEVICES
from bsq_runtime.options import declared

_CONVERSIONS = {
    "compress": "images and clips to .bsq files",
    "decompress": ".bsq files to images and clips",
    "tokenize": "images and clips to token files (.npz)",
    "detokenize": "token files to images and clips",
}
FOR_CLIPS = {  # the options of write_video that each has beside its own
    "compress": ("skip_damaged",),
    "decompress": ("start", "end", "fps", "skip_damaged"),
    "tokenize": ("start", "end", "skip_damaged"),
    "detokenize": ("start", "end", "fps"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {one_line(message)} (see {self.prog} --help)\n")


def _engine_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where the model runs")
    group.add_argument(
        "--model", metavar="PACK", help="a pack's name, id or folder, or hf://ORG/REPO"
    )
    group.add_argument(
        "--server", metavar="HOST:PORT", help="use a server; join replicas with commas"
    )
    group.add_argument("--token", help="the server's bearer token (default: BSQ_TOKEN)")
    group.add_argument("--tls", action="store_true", help="connect with TLS")
    group.add_argument("--tls-ca", metavar="FILE", help="connect with TLS, trusting this CA")
    group.add_argument("--insecure", action="store_true", help="send the token without TLS")
    group.add_argument(
        "--timeout",
        type=float,
        metavar="S",
        help="for each image, or group of frames (default: 600 with a server)",
    )
    group.add_argument("--threads", type=int, metavar="N", help="CPU cores to use")
    group.add_argument("--device", choices=DEVICES, default="auto")


def _call_options(
    parser: argparse.ArgumentParser, operation: str, more: tuple[str, ...] = ()
) -> None:
    offered = {name: option for name, option in declared(operation).items() if option.flags}
    offered |= {name: declared("write_video")[name] for name in more}
    targets = parser.add_mutually_exclusive_group()
    for name, option in offered.items():
        add = (targets if option.target else parser).add_argument
        if read := option.type.from_text:
            help = option.help + f"; of a clip, also {', '.join(EXTENSIONS)}" * (name == "format")
            add(*option.flags, dest=name, type=read, metavar=option.metavar, help=help)
        else:
            add(*option.flags, dest=name, action="store_true", help=option.help)


def _file_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="IN", help="files, folders, or - for standard input"
    )
    parser.add_argument("-r", "--recursive", action="store_true", help="go through folders")
    parser.add_argument("--quiet", action="store_true", help="print only errors")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each file")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "bsq",
        description="Image and video tokens and compression with Binary Spherical Quantization.",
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
        _file_options(command)
        command.add_argument(
            "-o", "--output", metavar="OUT", help="a file, a folder, or - for standard output"
        )
        command.add_argument(
            "-f", "--force", action="store_true", help="overwrite outputs (never an input)"
        )
        _call_options(command, name, FOR_CLIPS[name])
        if name == "compress":
            command.add_argument(
                "--only-smaller", action="store_true", help="write no file larger than its input"
            )

    command = add("verify", "verify", "decode .bsq files to their ends, and name the bad ones")
    _file_options(command)
    command.add_argument(
        "--against", metavar="ORIGINALS", help="also name what is missing, or unlike its original"
    )
    command.add_argument(
        "--psnr", dest="least", type=float, default=30, metavar="DB", help="the least (default: 30)"
    )

    command = add(
        "info", "info", "what a .bsq or token file holds; with no file, the device and packs"
    )
    command.add_argument("file", nargs="?", metavar="FILE")
    command.add_argument("--json", action="store_true")

    command = add("stats", "stats", "how well tokens use their vocabulary")
    command.add_argument(
        "inputs", nargs="+", metavar="IN", help="images, clips, token files, folders or datasets"
    )
    command.add_argument("--bits", type=int, metavar="N", help="bits per token, for images")
    command.add_argument("--json", action="store_true")
    command.add_argument("--plot", metavar="FILE.png", help="draw them too")
    command.add_argument("-f", "--force", action="store_true", help="overwrite the plot")

    jobs = commands.add_parser(
        "dataset", help="whole datasets to Parquet shards, on Ray"
    ).add_subparsers(required=True)
    for name, help in (
        ("tokenize", "a dataset's images, or a folder of clips, to tokens"),
        ("compress", "a dataset's images to .bsq bytes"),
    ):
        command = add(name, "dataset", help, jobs)
        command.add_argument(
            "source", metavar="SRC", help="a folder tree, tar shards or Parquet; a path or URI"
        )
        command.add_argument(
            "-o", "--output", metavar="DEST", required=True, help="a folder; run again to resume"
        )
        _call_options(command, name)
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
            command.add_argument(
                "--mirror", action="store_true", help="also store each image's mirrored copy"
            )
    return parser
