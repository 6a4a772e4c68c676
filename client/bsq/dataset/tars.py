"""SRC as WebDataset shards: neighbouring members that share a name up to the first dot are one sample."""

import tarfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from bsq.dataset.samples import SIDECARS, Listing, Sample, Unit, as_text
from bsq.dataset.storage import Place
from bsq_runtime.errors import BadImage, Error, FileError
from bsq_runtime.limits import check_bytes
from bsq_runtime.media.reading import is_image_name

Members = dict[str, bytes]
OTHER = "other_files"  # a sample's members that have no column of their own
_OTHER_TYPE = pa.list_(pa.struct([("name", pa.string()), ("data", pa.binary())]))


@dataclass
class Tars:
    root: Place
    columns: pa.Schema

    @classmethod
    def open(cls, root: Place, files: Listing) -> "Tars":
        kinds = set[str]()
        with suppress(Error):  # a damaged shard is reported when its turn comes
            for _, images, beside in islice(_groups(root / min(files)), 100):
                kinds.update(beside if images else ())
        fields = [
            (kind, pa.string() if kind.rpartition(".")[2] in SIDECARS else pa.binary())
            for kind in sorted(kinds)
        ]
        return cls(root, pa.schema([*fields, (OTHER, _OTHER_TYPE)]))

    def units(self, files: Listing, done: set[str], failed: set[str]) -> Iterator[Unit]:
        return (Unit([name], None) for name in files)

    def samples(self, parts: list[Any]) -> Iterator[Sample]:
        (name,) = parts
        try:
            for stem, images, beside in _groups(self.root / name):
                columns = self._columns(beside)
                for member, data in images.items():
                    yield Sample(f"{name}/{member}", data, columns)
                if not images:
                    yield Sample(f"{name}/{stem}", BadImage("the sample has no image file"), {})
        except Error as error:
            yield Sample(name, error, {}, ends_early=True)

    def _columns(self, beside: Members) -> dict[str, Any]:
        columns: dict[str, Any] = {OTHER: []}
        for kind, data in beside.items():
            if kind not in self.columns.names or kind == OTHER:
                columns[OTHER].append({"name": kind, "data": data})
            else:
                is_text = self.columns.field(kind).type == pa.string()
                columns[kind] = as_text(data) if is_text else data
        return columns


def _groups(place: Place) -> Iterator[tuple[str, Members, Members]]:
    """Each sample's stem, its images by name, and its other members by extension."""
    try:
        with place.open() as file, tarfile.open(fileobj=file, mode="r|*", bufsize=2**18) as tar:
            for stem, group in groupby(_members(tar), itemgetter(0)):
                images, beside = {}, {}
                for _, kind, data in group:
                    if is_image_name(name := f"{stem}.{kind}"):
                        images[name] = data
                    else:
                        beside[kind] = data
                yield stem, images, beside
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise FileError(f"the rest of the archive is unreadable: {error}") from error


def _members(tar: tarfile.TarFile) -> Iterator[tuple[str, str, bytes]]:
    """Stem, extension and content."""
    while member := tar.next():
        tar.members.clear()  # type: ignore[attr-defined]  # it would remember them all
        path = PurePosixPath(member.name.encode(errors="backslashreplace").decode())
        stem, _, kind = path.name.partition(".")
        if stem and member.isfile() and (content := tar.extractfile(member)):
            check_bytes(member.name, member.size)
            yield str(path.parent / stem), kind, content.read()
