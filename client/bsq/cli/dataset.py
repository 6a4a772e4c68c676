"""`bsq dataset`: the command line's way to `bsq.dataset`."""

import argparse

from bsq import dataset
from bsq.cli.progress import say
from bsq.client import Client


def run(client: Client, arguments: argparse.Namespace) -> int:
    names = ("resize", "crop", "image_column", "cluster", "workers", "coded", "mirror")
    options = arguments.options.given() | {
        name: getattr(arguments, name) for name in names if name in arguments
    }
    summary = getattr(dataset, arguments.operation)(
        arguments.source, arguments.output, client=client, **options
    )
    say(
        f"{summary.written:,} {summary.unit} written in {summary.seconds:.1f} s, {summary.skipped:,} there already"
    )
    for note, count in summary.notes.most_common():
        say(f"{count:,} with a note: {note}")
    if summary.failed:
        say(f"bsq: {summary.failed:,} failed: see {summary.report}")
    return int(summary.failed > 0)
