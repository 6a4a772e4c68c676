"""DEST: Parquet shards that each record the job's settings and their own failures.

A shard appears whole or not at all, under a name made from its unit. So the shards are the only
state: a unit that runs twice writes the same file twice.
"""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bsq.dataset.storage import Place, failing_as
from bsq_runtime.errors import InvalidArgument

SETTINGS, OUTCOME, REPORT = b"bsq", b"bsq_outcome", "_failed.log"
ROWS_IN_GROUP = 100  # what a writer, and a reader, holds unpacked
OWN_COLUMNS = ("key", "width", "height", "tokens", "bsq")


def shard_name(parts: list[Any]) -> str:
    return f"part-{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]}.parquet"


def shard_names(folder: Place) -> list[str]:
    return [name for name in folder.files() if name.endswith(".parquet") and name[0] not in "._"]


def open_shard(place: Place) -> tuple[pq.ParquetFile, dict[str, Any]]:
    """The file, and the settings that it was made with."""
    with failing_as(f"cannot read {place.path}"):
        file = pq.ParquetFile(place.open())
    if SETTINGS not in (file.metadata.metadata or {}):
        raise InvalidArgument(f"{place.path} was not written by bsq dataset")
    return file, json.loads(file.metadata.metadata[SETTINGS])


def schema_for(settings: dict[str, Any], carried: pa.Schema) -> pa.Schema:
    if settings["stored"] == "ids":
        bits = settings["bits_per_token"]
        payload = pa.field(
            "tokens",
            pa.list_(pa.int32() if bits < 32 else pa.int64() if bits < 64 else pa.uint64()),
        )
    else:
        payload = pa.field("bsq", pa.binary())
    others = [f.with_name(carried_name(f.name)).with_nullable(True) for f in carried]
    own = [("key", pa.string()), ("width", pa.int32()), ("height", pa.int32()), payload]
    return pa.schema([*own, *others], {SETTINGS: json.dumps(settings)})


def carried_name(name: str) -> str:
    return f"source_{name}" if name in OWN_COLUMNS else name


class ShardWriter:
    """Rows are packed as they come, since a unit may be a whole tar of many thousand images."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema, self.count, self._buffer = schema, 0, pa.BufferOutputStream()
        self.failures: dict[str, str] = {}
        self.ended_early = False
        self._rows: list[dict[str, Any]] = []
        self._writer = pq.ParquetWriter(
            self._buffer, schema, compression="zstd", use_dictionary=False, write_statistics=["key"]
        )

    def add(self, row: dict[str, Any]) -> None:
        self._rows.append(row)
        self.count += 1
        if len(self._rows) == ROWS_IN_GROUP:
            self._flush()

    def _flush(self) -> None:
        if self._rows:
            self._writer.write_table(pa.Table.from_pylist(self._rows, self.schema))
            self._rows = []

    def finish(self, place: Place) -> None:
        self._flush()
        outcome = {"failures": self.failures, "ended_early": self.ended_early}
        self._writer.add_key_value_metadata({OUTCOME: json.dumps(outcome)})
        self._writer.close()
        place.write(self._buffer.getvalue())


@dataclass
class Survey:
    """What a DEST holds already."""

    rows: dict[str, int] = field(default_factory=dict)  # by shard
    ended_early: set[str] = field(default_factory=set)  # shards
    keys: set[str] = field(default_factory=set)
    failures: dict[str, str] = field(default_factory=dict)


def survey(folder: Place, settings: dict[str, Any], with_keys: bool) -> Survey:
    found = Survey()
    for name in shard_names(folder):
        file, theirs = open_shard(folder / name)
        if changed := [key for key in settings | theirs if theirs.get(key) != settings.get(key)]:
            how = "; ".join(f"{k} was {theirs.get(k)!r}, now {settings.get(k)!r}" for k in changed)
            raise InvalidArgument(
                f"{folder.path} was made with other settings ({how}): use another DEST"
            )
        outcome = json.loads(file.metadata.metadata[OUTCOME])
        found.rows[name] = file.metadata.num_rows
        found.failures |= outcome["failures"]
        if outcome["ended_early"]:
            found.ended_early.add(name)
        if with_keys:
            found.keys.update(file.read(["key"], use_threads=False)["key"].to_pylist())
    found.failures = {key: why for key, why in found.failures.items() if key not in found.keys}
    return found
