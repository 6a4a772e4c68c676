"""The three kinds of SRC. Each is cut into units, and one unit becomes one shard."""

import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from bsq.dataset.storage import Place, failing_as
from bsq_runtime.errors import Error, FileError, InvalidArgument
from bsq_runtime.limits import check_bytes
from bsq_runtime.reading import is_image_name

FILES_IN_UNIT, ROWS_IN_UNIT = 500, 2000
SIDECARS = ("caption", "cls", "json", "txt")  # read as text
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
OTHER = "other_files"  # a tar sample's members that have no column of their own
_OTHER_TYPE = pa.list_(pa.struct([("name", pa.string()), ("data", pa.binary())]))


class Sample(NamedTuple):
    key: str
    image: bytes | Error
    columns: dict[str, Any]


class Unit(NamedTuple):
    parts: list[Any]  # JSON: what `samples` needs. It also names the shard
    images: int | None  # how many, if known beforehand


def _text(data: bytes) -> str:
    return data.decode(
        "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "backslashreplace"
    )


@dataclass
class Folder:
    """Image files in a tree. Beside a.jpg, a.txt or a.jpg.txt is its caption, and so for all SIDECARS."""

    root: Place
    columns: pa.Schema

    @classmethod
    def open(cls, root: Place, names: list[str]) -> "Folder":
        present = set(names)
        kinds = {
            kind for name in names if is_image_name(name) for kind in cls._beside(name, present)
        }
        return cls(root, pa.schema([(kind, pa.string()) for kind in sorted(kinds)]))

    @staticmethod
    def _beside(name: str, present: set[str]) -> dict[str, str]:
        stems = (name.rpartition(".")[0], name)
        return {
            kind: f"{stem}.{kind}"
            for stem in stems
            for kind in SIDECARS
            if f"{stem}.{kind}" in present
        }

    def units(self, names: list[str], done: set[str], failed: set[str]) -> Iterator[Unit]:
        """Earlier failures go last, so that the rest are cut just as they were in a killed run."""
        present, missing = (
            set(names),
            [name for name in names if is_image_name(name) and name not in done],
        )
        for keys in ([k for k in missing if k not in failed], [k for k in missing if k in failed]):
            for start in range(0, len(keys), FILES_IN_UNIT):
                chunk = keys[start : start + FILES_IN_UNIT]
                yield Unit([[key, self._beside(key, present)] for key in chunk], len(chunk))

    def samples(self, parts: list[Any]) -> Iterator[Sample]:
        for key, beside in parts:
            try:
                yield Sample(
                    key,
                    _read(self.root / key),
                    {kind: _text(_read(self.root / name)) for kind, name in beside.items()},
                )
            except Error as error:
                yield Sample(key, error, {})


def _read(place: Place) -> bytes:
    with place.open() as file, failing_as(f"cannot read {place.path}"):
        check_bytes("the file", file.size())
        return file.read()


@dataclass
class Tars:
    """WebDataset shards: neighbouring members that share a name up to the first dot are one sample."""

    root: Place
    columns: pa.Schema

    @classmethod
    def open(cls, root: Place, names: list[str]) -> "Tars":
        kinds = set[str]()
        with suppress(Error):  # a damaged shard is reported when its turn comes
            for _, beside in islice(cls._groups(root / names[0]), 100):
                kinds.update(beside)
        fields = [
            (kind, pa.string() if kind.rpartition(".")[2] in SIDECARS else pa.binary())
            for kind in sorted(kinds)
        ]
        return cls(root, pa.schema([*fields, (OTHER, _OTHER_TYPE)]))

    @staticmethod
    def _groups(place: Place) -> Iterator[tuple[dict[str, bytes], dict[str, bytes]]]:
        """Each sample's images by name, and its other members by extension."""

        def members(tar: tarfile.TarFile) -> Iterable[tuple[PurePosixPath, bytes]]:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # it would remember them all
                path = PurePosixPath(member.name.encode(errors="backslashreplace").decode())
                if (
                    member.isfile()
                    and not path.name.startswith(".")
                    and (content := tar.extractfile(member))
                ):
                    check_bytes(member.name, member.size)
                    yield path, content.read()

        try:
            with place.open() as file, tarfile.open(fileobj=file, mode="r|*", bufsize=2**18) as tar:
                for _, group in groupby(
                    members(tar), lambda m: (m[0].parent, m[0].name.partition(".")[0])
                ):
                    files = dict(group)
                    images = {
                        str(path): data for path, data in files.items() if is_image_name(path.name)
                    }
                    yield (
                        images,
                        {
                            p.name.partition(".")[2]: data
                            for p, data in files.items()
                            if str(p) not in images
                        },
                    )
        except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
            raise FileError(f"the rest of the archive is unreadable: {error}") from error

    def units(self, names: list[str], done: set[str], failed: set[str]) -> Iterator[Unit]:
        return (Unit([name], None) for name in names)

    def samples(self, parts: list[Any]) -> Iterator[Sample]:
        (name,), types = parts, dict(zip(self.columns.names, self.columns.types, strict=True))
        try:
            for images, beside in self._groups(self.root / name):
                columns: dict[str, Any] = {
                    k: _text(v) if types[k] == pa.string() else v
                    for k, v in beside.items()
                    if k in types
                }
                columns[OTHER] = [
                    {"name": kind, "data": data}
                    for kind, data in beside.items()
                    if kind not in types
                ]
                yield from (
                    Sample(f"{name}/{member}", data, columns) for member, data in images.items()
                )
        except Error as error:
            yield Sample(name, error, {})


@dataclass
class Parquet:
    """Files whose image column holds bytes, or Hugging Face's struct of bytes and path."""

    root: Place
    columns: pa.Schema
    image: str

    @classmethod
    def open(cls, root: Place, names: list[str], image: str | None) -> "Parquet":
        with failing_as("cannot read the Parquet files as one table"):
            schemas = (pq.read_schema((root / name).open()).remove_metadata() for name in names)
            schema = pa.unify_schemas(list(schemas), promote_options="permissive")
        binary = (pa.binary(), pa.large_binary())
        able = [
            f.name
            for f in schema
            if f.type in binary or (pa.types.is_struct(f.type) and "bytes" in f.type.names)
        ]
        image = image or (able[0] if len(able) == 1 else "image")
        if image not in able:
            raise InvalidArgument(
                f"name the image column with --image-column: the columns that hold bytes are {able}"
            )
        return cls(root, schema.remove(schema.get_field_index(image)), image)

    def units(self, names: list[str], done: set[str], failed: set[str]) -> Iterator[Unit]:
        """Whole row groups, since that is what Parquet reads."""
        for name in names:
            layout, groups, first, count = pq.read_metadata((self.root / name).open()), [], 0, 0
            for index in range(layout.num_row_groups):
                groups.append(index)
                count += layout.row_group(index).num_rows
                if count >= ROWS_IN_UNIT or index == layout.num_row_groups - 1:
                    yield Unit([name, first, groups], count)
                    groups, first, count = [], first + count, 0

    def samples(self, parts: list[Any]) -> Iterator[Sample]:
        name, row, groups = parts
        try:
            with failing_as("the rest of these rows are unreadable"):
                file = pq.ParquetFile(
                    (self.root / name).open(), buffer_size=2**20, pre_buffer=False
                )
                for batch in file.iter_batches(32, groups, use_threads=False):
                    rest = batch.drop_columns(self.image)
                    for index, cell in enumerate(batch[self.image].to_pylist()):
                        image = cell["bytes"] if isinstance(cell, dict) else cell
                        columns = {
                            key: rest[key][index].cast(self.columns.field(key).type)
                            for key in rest.schema.names
                        }
                        yield Sample(
                            f"{name}/{row}",
                            image or FileError("the row holds no image bytes"),
                            columns,
                        )
                        row += 1
        except Error as error:
            yield Sample(f"{name}/{row}", error, {})


Source = Folder | Tars | Parquet


def open_source(place: Place, image_column: str | None) -> tuple[Source, list[str]]:
    """The source, and the names to pass to its `units`."""
    if (kind := place.kind()) == fs.FileType.NotFound:
        raise FileError(f"{place.path}: no such file or folder")
    if kind == fs.FileType.File:
        folder, _, name = place.path.rpartition("/")
        root, names = Place(place.system, folder), [name]
    else:
        root, names = (
            place,
            [name for name in place.files(recursive=True) if "/." not in f"/{name}"],
        )
    tars = [name for name in names if name.lower().endswith(TAR_SUFFIXES)]
    tables = [name for name in names if name.lower().endswith(".parquet")]
    twins = {name.removesuffix(".tar") + ".parquet" for name in tars}  # img2dataset's metadata
    tables = [name for name in tables if name not in twins]
    kinds = {"images": any(map(is_image_name, names)), "tar shards": tars, "Parquet files": tables}
    if len(found := [name for name, there in kinds.items() if there]) != 1:
        held = " and ".join(found) or "none of them"
        raise InvalidArgument(
            f"{place.path} must hold one kind of images, tar shards or Parquet files, and holds {held}"
        )
    if tars:
        return Tars.open(root, tars), tars
    return (
        (Parquet.open(root, tables, image_column), tables)
        if tables
        else (Folder.open(root, names), names)
    )
