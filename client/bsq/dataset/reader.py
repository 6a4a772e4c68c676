"""Reading DEST back as NumPy arrays. It imports neither torch nor Ray."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from bsq.client import Client
from bsq.dataset import shards
from bsq.dataset.folder import LABEL
from bsq.dataset.shuffling import Order
from bsq.dataset.storage import Place, failing_as
from bsq.dataset.tars import OTHER
from bsq_runtime.errors import FileError, InvalidArgument
from bsq_runtime.files import PathLike
from bsq_runtime.media.colour import as_viewed
from bsq_runtime.media.reading import read_picture
from bsq_runtime.options import check, whole
from bsq_runtime.tokens import Tokens

WINDOW_BYTES = 100_000_000  # of rows that are shuffled together, and so held at once
ROW_BYTES = 600  # what Python adds to each
Row = dict[str, Any]
Ids = np.ndarray | list[np.ndarray]  # a list for a multi-scale pack, coarsest first


class Reader:
    """A sequence of dicts: `key`, the carried columns, and `tokens` (int64 ids) or `image` (uint8 RGB).

    It can be a DataLoader's dataset as it is, with `shuffled` as the sampler. In a set made with
    `mirror`, each image's mirrored copy follows it. A clip's `tokens` are (frames, rows, columns).
    """

    def __init__(self, destination: PathLike, client: Client | None = None) -> None:
        # On the CPU, since a loader's forked workers could not use a GPU that this process had opened.
        self.folder, self.client = Place.of(destination), client or Client(threads=1, device="cpu")
        self._groups: list[tuple[str, int]] = []
        sizes, self.settings, total = [0], dict[str, Any](), 0
        for name in shards.shard_names(self.folder):
            file, self.settings = shards.open_shard(self.folder / name)
            for index in range(file.num_row_groups):
                group = file.metadata.row_group(index)
                self._groups.append((name, index))
                sizes.append(group.num_rows)
                total += group.total_byte_size
        if not self.settings:
            raise FileError(f"{self.folder.path} holds no shards")
        self._copies = 1 + bool(self.settings.get("mirror"))
        self._starts: list[int] = (self._copies * np.cumsum(sizes)).tolist()
        self._window = max(1, int(WINDOW_BYTES / (total / max(1, len(self)) + ROW_BYTES)))
        self._held: dict[int, list[Row]] = {}  # by group, the one longest unused first
        self._held_rows = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": {}, "_held_rows": 0}

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Row:
        row = self._row(index)
        if self.settings["operation"] == "compress":
            row["image"] = np.array(
                as_viewed(read_picture(self.client.decompress(row.pop("bsq")))).whole()
            )
        else:
            row["tokens"] = self._ids(row)
        return row

    def __iter__(self) -> Iterator[Row]:
        return (self[index] for index in range(len(self)))

    def shuffled(
        self,
        seed: int = 0,
        *,
        rank: int = 0,
        ranks: int = 1,
        start: int = 0,
        batch_size: int = 1,
        workers: int = 0,
        equal: bool = False,
    ) -> Order:
        """This rank's indices for one epoch, less the first `start`: a DataLoader's `sampler`.

        Give it the loader's `batch_size` and `workers`, and each worker reads only its own part of
        the set. With `equal`, up to `ranks - 1` rows are left out so that all ranks get as many.
        """
        seed, start, workers = (
            check(name, whole(0, 2**63), value)
            for name, value in (("seed", seed), ("start", start), ("workers", workers))
        )
        check("rank", whole(0, check("ranks", whole(1, 2**30), ranks) - 1), rank)
        check("batch_size", whole(1, 2**30), batch_size)
        total = len(self) - equal * (len(self) % ranks)
        share = range(total * rank // ranks, total * (rank + 1) // ranks)
        return Order(
            np.array(self._starts), self._window, seed, share, start, batch_size, workers or 1
        )

    @cached_property
    def labels(self) -> list[Any]:
        """The values of the column `label`, sorted, so that `.index` numbers the classes."""
        return self.values_of(LABEL)

    def values_of(self, column: str) -> list[Any]:
        """Those that a column has, sorted."""
        found = set()
        for name in shards.shard_names(self.folder):
            if column in (file := shards.open_shard(self.folder / name)[0]).schema_arrow.names:
                if pa.types.is_nested(file.schema_arrow.field(column).type):
                    raise InvalidArgument(f"the column {column[:80]!r} holds lists or records")
                found.update(file.read([column], use_threads=False)[column].unique().to_pylist())
        return sorted(found - {None})

    def tokens(self) -> Iterator[Tokens]:
        """Every row as `Tokens`, ready to detokenize."""
        for row in map(self._row, range(len(self))):
            if "bsq" in row:
                yield self.client.decompress_tokens(row["bsq"])
            else:
                yield self.to_tokens(self._ids(row), (row["width"], row["height"]))

    def to_tokens(self, ids: Ids, size: tuple[int, int] | None = None) -> Tokens:
        """Ids of this dataset's kind, such as a model's samples, as `Tokens`."""
        if not (bits := self.settings["bits_per_token"]):
            raise InvalidArgument("this dataset holds compressed images, not token ids")
        labels = {"size": size, "tokenizer": self.settings["tokenizer"]}
        grids = ids if self.settings.get("scales") else [ids]
        return Tokens.from_scales([Tokens.from_ids(grid, bits, **labels) for grid in grids])

    def _ids(self, row: Row) -> Ids:
        kind = np.uint64 if self.settings["bits_per_token"] == 64 else np.int64
        nested = self.settings.get("scales")
        grid = [-(-row[side] // self.settings["stride"]) for side in ("height", "width")]
        shape = (-1, *grid) if self.settings.get("clips") else grid
        if "bsq" in row:
            grids = [scale.ids for scale in self.client.decompress_tokens(row.pop("bsq")).scales]
        else:
            grids = row["tokens"] if nested else [row["tokens"].reshape(shape)]
        return [each.astype(kind) for each in grids] if nested else grids[0].astype(kind)

    def _row(self, index: int) -> Row:
        index = range(len(self))[index]
        group = bisect_right(self._starts, index) - 1
        if (rows := self._held.pop(group, None)) is None:
            while self._held and self._held_rows > 1.2 * self._window:
                self._held_rows -= len(self._held.pop(next(iter(self._held))))
            rows = self._read(*self._groups[group])
            self._held_rows += len(rows)
        self._held[group] = rows
        return rows[index - self._starts[group]].copy()

    def _read(self, name: str, group: int) -> list[Row]:
        file = shards.open_shard(self.folder / name)[0]
        names = [column for column in file.schema_arrow.names if column != OTHER]
        with failing_as(f"cannot read {name}"):
            table = file.read_row_group(group, names, use_threads=False)
        cells = [_cells(column, table[column].combine_chunks()) for column in names]
        rows = [dict(zip(names, values, strict=True)) for values in zip(*cells, strict=True)]
        return rows if self._copies == 1 else [copy for row in rows for copy in _both_ways(row)]


def _cells(name: str, column: pa.Array) -> list[Any]:
    if name.removeprefix(shards.MIRRORED) == "tokens":
        return _arrays(column)
    # A DataLoader cannot batch None, which is what a missing caption would be.
    cells = column.to_pylist()
    return [text or "" for text in cells] if column.type == pa.string() else cells


def _arrays(column: pa.Array, depth: int = 0) -> list[Any]:
    """Lists of ids become vectors. For scales, lists of those become grids, in a list for each row."""
    if pa.types.is_list(column.values.type):
        inner: Any = _arrays(column.values, depth + 1)
    else:
        inner = np.from_dlpack(column.values).copy()  # Arrow's buffer has room to spare
    parts = [inner[start:end] for start, end in pairwise(column.offsets.to_pylist())]
    return [np.stack(rows) for rows in parts] if depth == 1 else parts


def _both_ways(row: Row) -> tuple[Row, Row]:
    column = "tokens" if "tokens" in row else "bsq"
    other = row.pop(shards.MIRRORED + column)
    return row | {"is_mirrored": False}, row | {column: other, "is_mirrored": True}
