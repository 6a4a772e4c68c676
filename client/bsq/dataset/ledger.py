"""What a DEST holds, and keeping it true: each image once, from its file as that is now, in one schema."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from bsq.dataset import shards
from bsq.dataset.samples import Source, Unit
from bsq.dataset.storage import Place, failing_as
from bsq_runtime.errors import FileError, InvalidArgument


@dataclass
class Shard:
    name: str
    rows: int
    keys: list[str]  # if its source goes by key
    schema: pa.Schema
    outcome: shards.Outcome
    is_old: bool  # of version 1, which has no stamps


def first_settings(folder: Place) -> dict[str, Any]:
    return next((settings for _, _, settings in _readable(folder, set_aside=False)), {})


def _readable(folder: Place, set_aside: bool) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """A shard that was cut short as it was written is put out of the way, so that it is made again."""
    for name in shards.shard_names(folder):
        try:
            yield name, *shards.open_shard(folder / name)
        except FileError as error:
            ours = re.fullmatch(r"part-[0-9a-f]{20}\.parquet", name)
            if not (ours and isinstance(error.__cause__, pa.ArrowInvalid)):
                raise
            if set_aside:
                (folder / name).rename(folder / f".{name}.damaged")


class Ledger:
    def __init__(self, folder: Place, source: Source, settings: dict[str, Any]) -> None:
        self.folder, self.source, self.settings = folder, source, settings
        self.shards = [self._read(*found) for found in _readable(folder, set_aside=True)]
        known = [
            pa.schema(f for f in each.schema if not shards.is_own(f.name)) for each in self.shards
        ]
        offered = pa.schema(f.with_name(shards.carried_name(f.name)) for f in source.columns)
        try:
            carried = pa.unify_schemas([*known, offered], promote_options="permissive")
        except pa.ArrowException as error:
            raise InvalidArgument(
                f"a column of SRC has changed its type ({error}): use another DEST"
            ) from error
        self.schema = shards.schema_for(settings, carried)

    def _read(self, name: str, file: Any, written: dict[str, Any]) -> Shard:
        ours, theirs = self.settings, shards.upgraded(written)
        if changed := [key for key in ours | theirs if theirs.get(key) != ours.get(key)]:
            how = "; ".join(
                "SRC was another"
                if k == "source"
                else f"{k} was {theirs.get(k)!r}, now {ours.get(k)!r}"
                for k in changed
            )
            raise InvalidArgument(
                f"{self.folder.path} was made with other settings ({how}): use another DEST"
            )
        outcome = shards.Outcome(**json.loads(file.metadata.metadata[shards.OUTCOME]))
        with failing_as(f"cannot read {name}"):
            keys = (
                file.read(["key"], use_threads=False)["key"].to_pylist()
                if self.source.by_key
                else []
            )
        return Shard(
            name, file.metadata.num_rows, keys, file.schema_arrow, outcome, written != theirs
        )

    def _is_current(self, shard: Shard, file: str) -> bool:
        """A file that is gone keeps its rows: people delete their originals."""
        stamp = shard.outcome.stamps.get(file)
        return not stamp or self.source.stamp(file) in (stamp, None)

    def _is_finished(self, shard: Shard) -> bool:
        current = all(self._is_current(shard, file) for file in shard.outcome.stamps)
        return current and shard.rows > 0 and not shard.outcome.ended_early

    def _keys(self) -> set[str]:
        return {key for shard in self.shards for key in shard.keys if self._is_current(shard, key)}

    def missing(self) -> tuple[list[Unit], int]:
        """The units to run, and how many images are there already."""
        if self.source.by_key:
            failed = {key for shard in self.shards for key in shard.outcome.failures}
            return list(self.source.units(done := self._keys(), failed)), len(done)
        rows = {shard.name: shard.rows for shard in self.shards if self._is_finished(shard)}
        units = self.source.units(set(), set())
        return [unit for unit in units if shards.shard_name(unit.parts) not in rows], sum(
            rows.values()
        )

    def failures(self) -> dict[str, str]:
        found, done = dict(self.source.problems), self._keys()
        for shard in self.shards:
            if self.source.by_key:
                failed = shard.outcome.failures.items()
                found |= {
                    k: why
                    for k, why in failed
                    if k in self.source.files and self._is_current(shard, k)
                }
            elif all(self._is_current(shard, file) for file in shard.outcome.stamps):
                found |= shard.outcome.failures
        return {key: why for key, why in found.items() if key not in done}

    def tidy(self) -> None:
        """A row goes only when another stands for its image, so a kill here loses nothing."""
        current, kept = self._keys(), set[str]()
        remade = {
            file
            for shard in self.shards
            if self._is_finished(shard)
            for file in shard.outcome.stamps
        }
        old_units = {shards.shard_name(u.parts): u for u in self._old_units()}
        for shard in self.shards:
            keys = set(shard.keys) - kept
            keys -= {key for key in keys & current if not self._is_current(shard, key)}
            kept |= keys
            outdated = any(
                not self._is_current(shard, f) for f in shard.outcome.stamps.keys() & remade
            )
            if not (keys if self.source.by_key else shard.rows and not outdated):
                (self.folder / shard.name).delete()
            elif (
                shard.is_old or len(keys) < len(shard.keys) or not shard.schema.equals(self.schema)
            ):
                self._rewrite(shard, keys, old_units.get(shard.name))

    def _old_units(self) -> Iterator[Unit]:
        needed = not self.source.by_key and any(shard.is_old for shard in self.shards)
        return self.source.units(set(), set()) if needed else iter(())

    def _rewrite(self, shard: Shard, keys: set[str], unit: Unit | None) -> None:
        outcome, root = shard.outcome, f"{self.source.root.path}/"
        if shard.is_old:
            failures = {key: why.replace(root, "") for key, why in outcome.failures.items()}
            stamps = unit.stamps if unit else self.source.stamps(shard.keys)
            outcome = replace(outcome, stamps=stamps, failures=failures)
        writer = shards.ShardWriter(self.schema, outcome)
        with failing_as(f"cannot read {shard.name}"):
            for batch in shards.open_shard(self.folder / shard.name)[0].iter_batches(
                shards.ROWS_IN_GROUP
            ):
                for row in batch.to_pylist():
                    now = self.source.columns_of(row["key"]) if shard.is_old else {}
                    if not self.source.by_key or row["key"] in keys:
                        writer.add(
                            row | {shards.carried_name(k): value for k, value in now.items()}
                        )
        writer.finish(self.folder / shard.name)
