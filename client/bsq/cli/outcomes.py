"""What became of each file of a run, told as it goes and in total."""

import json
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
from bsq_runtime.jobs import Progress

LARGER = "larger than its input"


@dataclass
class Outcome:
    status: str = "done"  # or "skipped", or "failed"
    reason: str = ""  # of those two
    line: str = ""  # for a person
    notes: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # for --json


Work = Callable[[Item, Progress | None], Outcome]


def run_all(client: Client, items: list[Item], work: Work, quiet: bool, as_json: bool) -> int:
    """Returns the exit status."""
    single = sum(not item.skipped for item in items) == 1
    bar, totals = Bar("tile" if single else "file", quiet), Totals()

    def attempt(item: Item) -> Outcome:
        if item.problem or item.skipped:
            return Outcome(
                "failed" if item.problem else "skipped", str(item.problem or item.skipped)
            )
        try:
            return work(item, bar.show if single and bar.visible else None)
        except (Unavailable, Unauthenticated):
            raise  # every other file would fail too
        except Error as error:
            return Outcome("failed", str(error))

    outcomes = (attempt(item) for item in items) if single else client.map(attempt, items)
    with closing(bar), closing(outcomes):
        for count, (item, outcome) in enumerate(zip(items, outcomes, strict=True), 1):
            totals.add(outcome)
            if as_json:
                print(json.dumps(_record(item, outcome)), flush=True)
            if outcome.status == "failed":
                named = outcome.reason.startswith(f"cannot read {Path(item.source)}:")
                bar.say(f"bsq: {'' if named else f'{item.source}: '}{outcome.reason}")
            elif outcome.line and not (quiet or as_json):
                bar.say(", ".join([outcome.line, *outcome.notes]))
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
