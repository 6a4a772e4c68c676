"""A dataset job from start to end: plan what is missing, run it, report."""

import copy
import sys
import time
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from tqdm import tqdm

from bsq.client import Client, locate
from bsq.dataset import shards
from bsq.dataset.cluster import run_units
from bsq.dataset.folder import Folder
from bsq.dataset.samples import Listing, Unit
from bsq.dataset.sources import Source, open_source
from bsq.dataset.storage import Place
from bsq.dataset.worker import Worker
from bsq_runtime import errors
from bsq_runtime.packs.catalog import default_pack
from bsq_runtime.files import PathLike
from bsq_runtime.jobs import Job, Operation
from bsq_runtime.limits import MAX_SIDE


@dataclass(frozen=True)
class Summary:
    written: int
    skipped: int  # there from an earlier run
    failed: int
    seconds: float
    report: str | None  # the file that names each failure


def tokenize(
    source: PathLike, destination: PathLike, *, coded: bool = False, **options: Any
) -> Summary:
    """Store each image's token ids or, if `coded`, their prior-coded bytes.

    Takes `bits_per_token` and `frame` as `Client.tokenize` does, and `client`, `resize`, `crop`,
    `image_column`, `cluster` and `workers`. Run it again to do only what is missing.
    """
    return _run("tokenize", "bsq" if coded else "ids", source, destination, **options)


def compress(source: PathLike, destination: PathLike, **options: Any) -> Summary:
    """Store each image's .bsq bytes. As `tokenize`, with the options of `Client.compress`."""
    return _run("compress", "bsq", source, destination, **options)


def _run(
    operation: Operation,
    stored: str,
    source_address: PathLike,
    destination_address: PathLike,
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
        if value is not None and not (type(value) is int and 1 <= value <= MAX_SIDE):
            raise errors.InvalidArgument(
                f"{name} must be a whole number from 1 to {MAX_SIDE}, not {value!r}"
            )
    origin, destination = Place.of(source_address), Place.of(destination_address)
    if f"{destination.path}/".startswith(f"{origin.path}/") and origin.system == destination.system:
        raise errors.InvalidArgument("DEST must lie outside SRC")
    client = copy.copy(client)  # the workers' own: one core each
    model = locate(options.pop("model", None)) or client.options.model
    client.options = replace(client.options, threads=1, model=model, token=client.options.bearer())
    source, files = open_source(origin, image_column)
    settings: dict[str, Any] = {"version": 1, "operation": operation, "stored": stored}
    settings |= _model_settings(client, Job(operation, b"", **options))
    settings |= {"resize": resize, "crop": crop, "source": origin.path}
    settings |= {"columns": source.columns.names, "image_column": getattr(source, "image", None)}

    units, skipped = _missing(source, files, destination, settings)
    if units:
        _follow(Worker(source, destination, settings, client), units, cluster, workers)
    after = shards.survey(destination, settings, with_keys=isinstance(source, Folder))
    if lost := {shards.shard_name(unit.parts) for unit in units} - after.rows.keys():
        raise errors.FileError(
            f"{len(lost)} shards are not in {destination.path}: every node must share DEST"
        )
    gone = after.failures.keys() - files.keys() if isinstance(source, Folder) else set()
    failures = sorted(item for item in after.failures.items() if item[0] not in gone)
    report = destination / shards.REPORT
    if failures or report.exists():
        report.write(
            "".join("\t".join(map(errors.one_line, row)) + "\n" for row in failures).encode()
        )
    written, seconds = sum(after.rows.values()) - skipped, time.monotonic() - began
    return Summary(written, skipped, len(failures), seconds, report.path if failures else None)


def _model_settings(client: Client, job: Job) -> dict[str, Any]:
    """With defaults spelled out, so that equal jobs compare equal."""
    wanted = client.pack_name() or default_pack(job)
    if not (pack := next((p for p in client.info().packs if wanted in (p.name, p.id)), None)):
        raise errors.UnknownPack(f"unknown pack: no pack is named {wanted!r}")
    if job.operation == "tokenize" and not pack.bits_per_token:
        raise errors.InvalidArgument(f"pack {pack.name} has no token ids to store")
    job = pack.settle(job)
    options = {
        name: value
        for name, value in vars(job).items()
        if name not in ("operation", "source") and value is not None and value is not False
    }
    return {
        "pack": pack.id,
        "tokenizer": pack.tokenizer,
        "stride": pack.stride,
        "bits_per_token": job.bits_per_token,
        "options": options,
    }


def _missing(
    source: Source, files: Listing, destination: Place, settings: dict[str, Any]
) -> tuple[list[Unit], int]:
    """The units to run, and how many images are there already.

    A folder's files may come and go between runs, so it goes by keys. The others go by shards.
    """
    by_key = isinstance(source, Folder)
    before = shards.survey(destination, settings, with_keys=by_key)
    done = {name: rows for name, rows in before.rows.items() if name not in before.ended_early}
    units = source.units(files, before.keys, set(before.failures))
    return [u for u in units if by_key or shards.shard_name(u.parts) not in done], sum(
        done.values()
    )


def _follow(worker: Worker, units: list[Unit], cluster: str | None, workers: int | None) -> None:
    counts = [unit.images for unit in units if unit.images is not None]
    bar = tqdm(total=sum(counts) or None, unit=" images", smoothing=0, disable=None)
    with bar, closing(run_units(worker, units, cluster, workers)) as outcomes:
        for done, outcome in enumerate(outcomes, 1):
            if fatal := outcome.get("fatal"):
                raise getattr(errors, fatal[0])(fatal[1])
            for key, reason in outcome["failures"].items():
                bar.write(errors.one_line(f"bsq: {key}: {reason}"), sys.stderr)
            images = outcome["written"] + len(outcome["failures"])
            if not counts:  # a tar's length is known only once it is read
                bar.total = round((bar.n + images) * len(units) / done)
            bar.update(images)
