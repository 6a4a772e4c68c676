"""SRC as WebDataset shards: neighbouring members that share a name up to the first dot are one sample."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from bsq.dataset.samples import SIDECARS, Sample, Source, Unit, as_text
from bsq.dataset.storage import Listing, Place
from bsq_runtime.errors import BadImage, Error, FileError
from bsq_runtime.media.reading import is_image_name
from bsq_runtime.tars import members

OTHER = "other_files"  # a sample's members that have no column of their own
_OTHER_TYPE = pa.list_(pa.struct([("name", pa.string()), ("data", pa.binary())]))


class Group(NamedTuple):
    stem: str
    images: dict[str, bytes | FileError]  # by name
    beside: dict[str, bytes]  # by extension


@dataclass
class Tars(Source):
    @classmethod
    def open(cls, root: Place, files: Listing) -> "Tars":
        kinds = set[str]()
        with suppress(Error):  # a damaged shard is reported when its turn comes
            for _, images, beside in islice(_groups(root / min(files)), 100):
                kinds.update(beside if images else ())
        fields = [
            (kind, pa.string() if kind.rpartition(".")[2] in SIDECARS else pa.binary())
            for kind in sorted(kinds - {OTHER, ""})
        ]
        return cls(root, pa.schema([*fields, (OTHER, _OTHER_TYPE)]), files)

    def units(self, done: set[str], failed: set[str]) -> Iterator[Unit]:
        return (Unit([name], None, self.stamps([name])) for name in self.files)

    def samples(self, parts: list[Any]) -> Iterator[Sample]:
        (name,), times = parts, Counter[str]()
        try:
            for stem, images, beside in _groups(self.root / name):
                columns = self._columns(beside)
                for member, data in images.items():
                    times[member] += 1  # archives that were joined may use a name again
                    again = f"#{times[member]}" if times[member] > 1 else ""
                    yield Sample(f"{name}/{member}{again}", data, columns)
                if not images:
                    yield Sample(f"{name}/{stem}", BadImage("the sample has no image file"), {})
        except Error as error:
            yield Sample(name, error, {}, ends_early=True)

    def _columns(self, beside: dict[str, bytes]) -> dict[str, Any]:
        columns: dict[str, Any] = {OTHER: []}
        for kind, data in beside.items():
            if kind not in self.columns.names or kind == OTHER:
                columns[OTHER].append({"name": kind, "data": data})
            else:
                is_text = self.columns.field(kind).type == pa.string()
                columns[kind] = as_text(data) if is_text else data
        return columns


def _groups(place: Place) -> Iterator[Group]:
    group = None
    try:
        with place.open() as file:
            for path, data in members(file):
                start, _, kind = path.name.partition(".")
                stem, name = str(path.parent / start), str(path)
                if not start:
                    continue
                if group and (stem != group.stem or name in group.images or kind in group.beside):
                    yield group
                    group = None
                group = group or Group(stem, {}, {})
                if isinstance(data, FileError) or is_image_name(name):
                    group.images[name] = data
                else:
                    group.beside[kind] = data
    except Error:
        yield from [group] if group and group.images else []
        raise
    yield from [group] if group else []
