"""A dataset job from start to end: plan what is missing, run it, report."""

import sys
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from tqdm import tqdm

from bsq.client import Client
from bsq.dataset import shards
from bsq.dataset.cluster import run_units
from bsq.dataset.ledger import Ledger, first_settings
from bsq.dataset.maker import ShardMaker
from bsq.dataset.samples import Unit
from bsq.dataset.sources import open_source
from bsq.dataset.storage import Place
from bsq_runtime import errors
from bsq_runtime.files import PathLike
from bsq_runtime.formats.version2 import digest
from bsq_runtime.limits import MAX_SIDE
from bsq_runtime.media.video.containers import is_clip_name, pyav
from bsq_runtime.options import Operation, Options, check, whole
from bsq_runtime.packs.catalog import choose, locate
from bsq_runtime.packs.kinds import SCALES
from bsq_runtime.packs.pack import PackInfo
from bsq_runtime.video.cutting import CLIPS, run_length


@dataclass(frozen=True)
class Summary:
    written: int
    skipped: int  # there from an earlier run
    failed: int
    seconds: float
    report: str | None  # the file that names each failure
    notes: Counter[str]  # what this run could not keep of the images that it compressed
    unit: str = "images"  # or "clips"


def tokenize(
    source: PathLike,
    destination: PathLike,
    *,
    coded: bool = False,
    mirror: bool = False,
    **options: Any,
) -> Summary:
    """Store each image's or clip's token ids or, if `coded`, their prior-coded bytes; with `mirror`, twice.

    Takes `bits_per_token` and `frame` as `Client.tokenize` does, and `client`, `resize`, `crop`,
    `image_column`, `cluster` and `workers`. Run it again to do only what is missing.
    """
    return _run("tokenize", "bsq" if coded else "ids", bool(mirror), source, destination, **options)


def compress(source: PathLike, destination: PathLike, **options: Any) -> Summary:
    """Store each image's .bsq bytes. As `tokenize`, with the options of `Client.compress`."""
    return _run("compress", "bsq", False, source, destination, **options)


def _run(
    operation: Operation,
    stored: str,
    mirror: bool,
    source_address: PathLike,
    destination_address: PathLike,
    /,
    *,
    client: Client | None = None,
    resize: int | None = None,
    crop: int | None = None,
    image_column: str | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    **options: Any,
) -> Summary:
    began, client = time.monotonic(), client or Client()
    for name, value in (("resize", resize), ("crop", crop), ("workers", workers)):
        if value is not None:
            check(name, whole(1, MAX_SIDE), value)
    origin, destination = Place.of(source_address), Place.of(destination_address)
    if f"{destination.path}/".startswith(f"{origin.path}/") and origin.system == destination.system:
        raise errors.InvalidArgument("DEST must lie outside SRC")
    given, begun = options.pop("model", None), first_settings(destination)
    model = locate(given) if given else client.settings.model or begun.get("pack")
    client = client.changed(model=model, token=client.settings.bearer())
    with client.changed(device="cpu") as asker:  # a GPU is for the actors
        packs, model = asker.info().packs, asker.pack_name()
    pack = choose(packs, operation, replace(checked := Options.of(operation, options), model=model))
    # A job goes on as it began. A new one takes clips if its pack is for them, or SRC has nothing else.
    clips = bool(begun.get("clips")) if begun else bool(pack.frames) or None
    source = open_source(origin, image_column, operation == "tokenize" and clips)
    if of_clips := getattr(source, "of_clips", False):
        pack = choose(packs, operation, Options(model or CLIPS))
        Options.of("tokenize_video", checked.given())
        run_length(pack, 1)
        pyav()  # what would fail on every clip is refused now
    settings: dict[str, Any] = {
        "version": shards.VERSION,
        "operation": operation,
        "stored": stored,
        "mirror": mirror,
    }
    settings |= _model_settings(pack, operation, checked) | ({"clips": True} if of_clips else {})
    settings |= {"resize": resize and int(resize), "crop": crop and int(crop)}
    settings |= {"source": digest(origin.path), "image_column": getattr(source, "image", None)}

    with destination.locked():
        ledger = Ledger(destination, source, settings)
        units, skipped = ledger.missing()
        written, notes = 0, Counter[str]()
        if units:
            maker = ShardMaker(source.for_workers(), destination, ledger.schema, settings, client)
            written, notes = _follow(maker, units, cluster, workers)
            ledger = Ledger(destination, source, settings)
        if lost := {shards.shard_name(unit.parts) for unit in units} - {
            s.name for s in ledger.shards
        }:
            raise errors.FileError(
                f"{len(lost)} shards are not in {destination.path}: every node must share DEST"
            )
        failures = ledger.failures()
        ledger.tidy()
        report = _report(destination, failures)
    if not of_clips and (left := sum(map(is_clip_name, source.files))):
        notes[
            "a clip, left out"
            + f": --model {CLIPS} takes clips instead" * (operation == "tokenize")
        ] = left
    return Summary(
        written,
        skipped,
        len(failures),
        time.monotonic() - began,
        report,
        notes,
        "clips" if of_clips else "images",
    )


def _model_settings(pack: PackInfo, operation: str, options: Options) -> dict[str, Any]:
    """With defaults spelled out, so that equal jobs compare equal."""
    if operation == "tokenize" and not pack.bits_per_token:
        raise errors.InvalidArgument(f"pack {pack.name} has no token ids to store")
    options = pack.settle(options)
    return {
        "pack": pack.id,
        "tokenizer": pack.tokenizer,
        "stride": pack.stride,
        "bits_per_token": options.bits_per_token,
        "options": options.given(),
    } | ({"scales": True} if pack.kind == SCALES.name else {})


def _report(destination: Place, failures: dict[str, str]) -> str | None:
    (destination / "_failed.log").delete()  # version 1's
    if not failures:
        (destination / shards.REPORT).delete()
        return None
    lines = ("\t".join(map(errors.one_line, row)) + "\n" for row in sorted(failures.items()))
    (report := destination / shards.REPORT).write("".join(lines).encode())
    return report.path


def _follow(
    maker: ShardMaker, units: list[Unit], cluster: str | None, workers: int | None
) -> tuple[int, Counter[str]]:
    """Returns how many images were written, and how many have each note."""
    notes = Counter[str]()
    written, counts = 0, [unit.images for unit in units if unit.images is not None]
    bar = tqdm(total=sum(counts) or None, unit=" images", smoothing=0, disable=None)
    with bar, closing(run_units(maker, units, cluster, workers)) as outcomes:
        for done, outcome in enumerate(outcomes, 1):
            if fatal := outcome.get("fatal"):
                raise getattr(errors, fatal[0])(fatal[1])
            for key, reason in outcome["failures"].items():
                bar.write(errors.one_line(f"bsq: {key}: {reason}"), sys.stderr)
            for key, lost in outcome["notes"].items():
                bar.write(errors.one_line(", ".join([key, *lost])), sys.stderr)
                notes.update(lost)
            images = outcome["written"] + len(outcome["failures"])
            if not counts:  # a tar's length is known only once it is read
                bar.total = round((bar.n + images) * len(units) / done)
            bar.update(images)
            written += outcome["written"]
    return written, notes
