"""What became of each file of a run, told as it goes and in total."""

import json
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bsq.cli.paths import Item
from bsq.cli.progress import Bar
from bsq.client import Client
from bsq_runtime.errors import Error, Unauthenticated, Unavailable
from bsq_runtime.formats.container import read_header
from bsq_runtime.jobs import Progress
from bsq_runtime.tokens import Tokens

LARGER = "larger than its input"


@dataclass
class Outcome:
    status: str = "done"  # or "skipped", or "failed"
    reason: str = ""  # of those two
    line: str = ""  # for a person
    notes: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # for --json


def converted(
    item: Item,
    read: int,
    written: int,
    told: str,
    began: float,
    notes: list[str],
    psnr: float | None = None,
    grows: bool = False,
) -> Outcome:
    seconds, ratio = time.monotonic() - began, written / read if grows else read / written
    facts = {"bytes_in": read, "bytes_out": written, "seconds": round(seconds, 3)}
    facts |= {} if psnr is None else {"psnr": round(psnr, 2)}
    line = f"{item.source} -> {item.target}: {sizes(read, written)}, {ratio:.1f}x, {told}, {seconds:.2f} s"
    return Outcome("done", "", line, notes, facts)


def left_out(item: Item, read: int, made: int) -> Outcome:
    line = f"{item.source}: left out, since it would grow: {sizes(read, made)}"
    return Outcome("skipped", LARGER, line, facts={"bytes_in": read, "bytes_out": made})


def describe(coded: bytes | Tokens) -> str:
    if isinstance(coded, Tokens):
        grids = " + ".join(f"{scale.shape[-1]}x{scale.shape[-2]}" for scale in coded.scales)
        frames = f"{coded.frames:,} frames of " * bool(coded.frames)
        return f"{frames}{grids} tokens of {coded.bits_per_token} bits"
    return f"{8 * len(coded) / math.prod(read_header(coded).size):.3f} bpp"


Work = Callable[[Item, Progress | None], Outcome]


def run_all(client: Client, items: list[Item], work: Work, quiet: bool, as_json: bool) -> int:
    """Returns the exit status."""
    single = sum(not item.skipped for item in items) == 1
    unit = "frame" if any(item.is_clip and not item.skipped for item in items) else "tile"
    bar, totals = Bar(unit if single else "file", quiet), Totals()

    def attempt(item: Item) -> Outcome:
        if item.problem or item.skipped:
            return Outcome(
                "failed" if item.problem else "skipped", str(item.problem or item.skipped)
            )
        try:
            show = bar.show if single else bar.show_frames if item.is_clip else None
            return work(item, show if bar.visible else None)
        except (Unavailable, Unauthenticated):
            raise  # every other file would fail too
        except Error as error:
            return Outcome("failed", str(error))

    outcomes = (attempt(item) for item in items) if single else client.map(attempt, items)
    with closing(bar), closing(outcomes):
        bar.total = len(items)
        for count, (item, outcome) in enumerate(zip(items, outcomes, strict=True), 1):
            totals.add(outcome)
            if as_json:
                print(json.dumps(_record(item, outcome)), flush=True)
            if outcome.status == "failed":
                named = outcome.reason.startswith(f"cannot read {Path(item.source)}:")
                bar.say(f"bsq: {'' if named else f'{item.source}: '}{outcome.reason}")
            elif outcome.line and not (quiet or as_json):
                bar.say(", ".join([outcome.line, *outcome.notes]))
            if not single:
                bar.show(count, len(items))
        if not quiet and (len(items) > 1 or items[0].depth):
            for line in totals.lines(time.monotonic() - bar.began):
                bar.say(line)
    return int(totals.statuses["failed"] > 0)


def _record(item: Item, outcome: Outcome) -> dict[str, Any]:
    known = {"output": item.target or None, "page": item.page, "reason": outcome.reason or None}
    record = {"input": item.source, "status": outcome.status, "notes": outcome.notes}
    return record | {
        key: value for key, value in (known | outcome.facts).items() if value is not None
    }


class Totals:
    def __init__(self) -> None:
        self.statuses, self.skips, self.notes = Counter[str](), Counter[str](), Counter[str]()
        self.read = self.written = 0

    def add(self, outcome: Outcome) -> None:
        self.statuses[outcome.status] += 1
        if outcome.status == "skipped":
            self.skips[outcome.reason] += 1
        elif outcome.status == "done":
            self.notes.update(outcome.notes)
            self.read += outcome.facts.get("bytes_in", 0)
            self.written += outcome.facts.get("bytes_out", 0)

    def lines(self, seconds: float) -> list[str]:
        counts = (f"{self.statuses[status]:,} {status}" for status in ("done", "skipped", "failed"))
        amounts = [sizes(self.read, self.written)] if self.written else []
        return [
            *(f"{count:,} skipped: {why}" for why, count in self.skips.most_common()),
            *(f"{count:,} with a note: {note}" for note, count in self.notes.most_common()),
            ", ".join([*counts, *amounts, f"{seconds:.1f} s"]),
        ]


def sizes(*counts: int) -> str:
    def readable(count: int) -> str:
        for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
            if count >= size:
                return f"{count / size:.1f} {unit}"
        return f"{count} B"

    return " -> ".join(map(readable, counts))
