"""`bsq stats`: how well a code uses its vocabulary, from images, token files or a dataset."""

import argparse
import json
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from bsq.cli.progress import say
from bsq.client import Client
from bsq.inputs import as_clip_source, as_source
from bsq_runtime import code_usage
from bsq_runtime.errors import Error, InvalidArgument, UnknownPack
from bsq_runtime.files import read_start, refuse_existing, write_atomically
from bsq_runtime.formats import container
from bsq_runtime.formats.contents import MAGIC
from bsq_runtime.formats.video import is_video
from bsq_runtime.media.reading import is_image_name
from bsq_runtime.media.video.containers import is_clip_file
from bsq_runtime.media.video.reading import is_clip
from bsq_runtime.packs.kinds import RESIDUAL, kind_of
from bsq_runtime.tokens import Tokens
from bsq_runtime.walking import walk


def run(client: Client, arguments: argparse.Namespace) -> int:
    if arguments.plot and not arguments.force:
        refuse_existing(Path(arguments.plot))

    def examine(source: str | Tokens) -> tuple[Tokens, int | None]:
        try:
            tokens = (
                source if isinstance(source, Tokens) else _tokens_of(client, source, arguments.bits)
            )
            if kind_of(tokens) is RESIDUAL:
                raise InvalidArgument(
                    "it holds the codec's residual tokens, which have no vocabulary"
                )
        except Error as error:
            raise type(error)(f"{source}: {error}") from error
        try:
            return tokens, container.read(client.compress_tokens(tokens)).token_bytes()
        except (UnknownPack, InvalidArgument):
            return tokens, None  # made by some other tokenizer, so no prior of ours applies

    ids, sizes, kinds, count, failed = [], [], set(), 0, False
    for outcome in client.map(examine, _sources(client, arguments.inputs), return_errors=True):
        if isinstance(outcome, Error):
            say(f"bsq: {outcome}")
            failed = True
            continue
        tokens, size = outcome
        kinds.add((tokens.bits_per_token, tokens.tokenizer))
        if len(kinds) > 1:
            raise InvalidArgument("the inputs mix tokens of different lengths or tokenizers")
        ids.append(np.concatenate([scale.ids.ravel() for scale in tokens.scales]))
        sizes.append(size)
        if (count := count + len(ids[-1])) >= code_usage.MAX_SAMPLE:
            say(f"bsq: measuring the first {count:,} tokens")
            break
    if not ids:
        raise InvalidArgument("found no tokens to measure")
    result = code_usage.measure(np.concatenate(ids), kinds.pop()[0])
    coded = None if None in sizes else 8 * sum(sizes) / count
    print(
        json.dumps(asdict(result) | {"coded_bits_per_token": coded})
        if arguments.json
        else _table(result, coded)
    )
    if arguments.plot:
        _plot(result, arguments.plot, arguments.force)
    return int(failed)


def _sources(client: Client, inputs: list[str]) -> Iterator[str | Tokens]:
    for given in inputs:
        if "://" in given or any(Path(given).glob("*.parquet")):
            from bsq.dataset import Reader

            yield from Reader(given, client).tokens()
        elif os.path.isdir(given):
            files = [found for found in walk(given) if found.problem or not found.skipped]
            wanted = [
                found.path
                for found in files
                if found.problem or is_image_name(found.name) or found.name.lower().endswith(".npz")
            ]
            # Clips have another tokenizer, so they count only in a folder that has nothing else.
            yield from wanted or (found.path for found in files if is_clip_file(found.path))
        else:
            yield given


def _tokens_of(client: Client, path: str, bits: int | None) -> Tokens:
    if (start := read_start(data := as_clip_source(path))).startswith(b"PK"):
        return Tokens.from_bytes(as_source("decompress", data))
    if is_video(start):
        raise InvalidArgument("it holds a compressed clip, which has no vocabulary")
    if start.startswith(MAGIC):
        return client.decompress_tokens(data)
    return client.tokenize_video(data, bits) if is_clip(data) else client.tokenize(data, bits)


def _table(result: code_usage.Usage, coded: float | None) -> str:
    largest = np.abs(np.triu(result.correlation, 1)).max()
    rows = {
        "tokens": f"{result.tokens:,} of {result.bits_per_token} bits",
        "codes in use": f"{result.codes_in_use:,} of {2**result.bits_per_token:,}",
        "perplexity": f"{result.perplexity:,.1f}",
        "bit balance": " ".join(f"{share:.2f}" for share in result.balance),
        "correlation": f"mean {result.mean_correlation:.3f}, largest {largest:.3f}",
        "under the prior": "no prior at hand" if coded is None else f"{coded:.2f} bits per token",
    }
    return "\n".join(
        [f"{name:17}{value}" for name, value in rows.items()]
        + [f"warning: {w}" for w in result.warnings]
    )


def _plot(result: code_usage.Usage, path: str, force: bool) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise InvalidArgument(
            "--plot needs matplotlib: install bsq-codec with the [plot] extra"
        ) from error
    figure = Figure((10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.bar(range(result.bits_per_token), result.balance)
    left.axhline(0.5, color="black", linewidth=0.8)
    left.set(title="How often each bit is set", xlabel="bit", ylim=(0, 1))
    figure.colorbar(right.imshow(result.correlation, cmap="RdBu_r", vmin=-1, vmax=1))
    right.set(title="Correlation between bits")
    figure.suptitle(
        f"{result.tokens:,} tokens, {result.codes_in_use:,} codes in use, perplexity {result.perplexity:,.0f}"
    )
    with write_atomically(path, force) as file:
        figure.savefig(
            file,
            format=Path(path).suffix[1:].lower()
            if path.lower().endswith((".svg", ".pdf"))
            else "png",
        )
