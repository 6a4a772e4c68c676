"""DEST: Parquet shards that each record the job's settings and their own failures.

A shard appears whole or not at all, under a name made from its unit. So the shards are the only
state: a unit that runs twice writes the same file twice.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bsq.dataset.samples import Stamps
from bsq.dataset.storage import Place, failing_as
from bsq_runtime.errors import InvalidArgument
from bsq_runtime.formats.version2 import digest

SETTINGS, OUTCOME, REPORT = b"bsq", b"bsq_outcome", ".failed.log"
ROWS_IN_GROUP = 100  # what a writer, and a reader, holds unpacked
IDS_IN_GROUP = 2**23  # a few long clips, or huge pictures, are enough
OWN_COLUMNS = ("key", "width", "height", "tokens", "bsq")
MIRRORED = "mirrored_"  # before the name of the second copy's column
VERSION = 2


@dataclass
class Outcome:
    stamps: Stamps = field(default_factory=dict)  # of the files that it was made from
    failures: dict[str, str] = field(default_factory=dict)
    ended_early: bool = False


def shard_name(parts: list[Any]) -> str:
    return f"part-{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]}.parquet"


def shard_names(folder: Place) -> list[str]:
    return [name for name in folder.names() if name.endswith(".parquet") and name[0] not in "._"]


def open_shard(place: Place) -> tuple[pq.ParquetFile, dict[str, Any]]:
    """The file, and the settings that it was made with."""
    with failing_as(f"cannot read {place.path}"):
        file = pq.ParquetFile(place.open())
    if SETTINGS not in (file.metadata.metadata or {}):
        raise InvalidArgument(f"{place.path} was not written by bsq dataset")
    settings = json.loads(file.metadata.metadata[SETTINGS])
    if settings["version"] > VERSION:
        raise InvalidArgument(f"{place.path} needs a newer bsq")
    return file, settings


def upgraded(settings: dict[str, Any]) -> dict[str, Any]:
    """Version 1 held the path of SRC itself, and the columns, which may now grow."""
    if settings["version"] == VERSION:
        return settings
    kept = {key: value for key, value in settings.items() if key != "columns"}
    return kept | {"version": VERSION, "source": digest(settings["source"]), "mirror": False}


def schema_for(settings: dict[str, Any], carried: pa.Schema) -> pa.Schema:
    if settings["stored"] == "ids":
        bits = settings["bits_per_token"]
        ids = pa.list_(pa.int32() if bits < 32 else pa.int64() if bits < 64 else pa.uint64())
        payload = pa.field("tokens", pa.list_(pa.list_(ids)) if settings.get("scales") else ids)
    else:
        payload = pa.field("bsq", pa.binary())
    others = [f.with_name(carried_name(f.name)).with_nullable(True) for f in carried]
    own = [("key", pa.string()), ("width", pa.int32()), ("height", pa.int32()), payload]
    own += [payload.with_name(MIRRORED + payload.name)] * settings["mirror"]
    return pa.schema([*own, *others], {SETTINGS: json.dumps(settings)})


def is_own(column: str) -> bool:
    return column.removeprefix(MIRRORED) in OWN_COLUMNS


def carried_name(name: str) -> str:
    return f"source_{name}" if is_own(name) else name


class ShardWriter:
    """Rows are packed as they come, since a unit may be a whole tar of many thousand images."""

    def __init__(self, schema: pa.Schema, outcome: Outcome) -> None:
        self.schema, self.count, self._buffer = schema, 0, pa.BufferOutputStream()
        self.outcome, self._ids = outcome, 0
        self._rows: list[dict[str, Any]] = []
        self._writer = pq.ParquetWriter(
            self._buffer, schema, compression="zstd", use_dictionary=False, write_statistics=["key"]
        )

    def add(self, row: dict[str, Any]) -> None:
        self._rows.append(row)
        self.count += 1
        self._ids += len(row.get("tokens", ()))
        if len(self._rows) == ROWS_IN_GROUP or self._ids >= IDS_IN_GROUP:
            self._flush()

    def _flush(self) -> None:
        if self._rows:
            self._writer.write_table(pa.Table.from_pylist(self._rows, self.schema))
            self._rows, self._ids = [], 0

    def finish(self, place: Place) -> None:
        self._flush()
        self._writer.add_key_value_metadata({OUTCOME: json.dumps(asdict(self.outcome))})
        self._writer.close()
        place.write(self._buffer.getvalue())
