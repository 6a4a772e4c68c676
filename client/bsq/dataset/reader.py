"""Reading DEST back as NumPy arrays. It imports neither torch nor Ray."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from bsq.client import Client
from bsq.dataset import shards
from bsq.dataset.samples import SIDECARS
from bsq.dataset.storage import Place
from bsq.dataset.tars import OTHER
from bsq_runtime.media.colour import as_viewed
from bsq_runtime.errors import FileError, InvalidArgument
from bsq_runtime.files import PathLike
from bsq_runtime.media.reading import read_picture
from bsq_runtime.tokens import Tokens


class Reader:
    """A sequence of dicts: `key`, the carried columns, and `tokens` (int64 ids) or `image` (uint8 RGB).

    It can be a DataLoader's dataset as it is. It keeps one row group of 100 rows at hand, so reading
    in order is fastest: `shuffled` gives an order that is random and nearly as fast.
    """

    def __init__(self, destination: PathLike, client: Client | None = None) -> None:
        self.folder, self.client = Place.of(destination), client or Client(threads=1)
        self._groups: list[tuple[str, int]] = []
        sizes, self.settings = [0], dict[str, Any]()
        for name in shards.shard_names(self.folder):
            file, self.settings = shards.open_shard(self.folder / name)
            self._groups += [(name, index) for index in range(file.num_row_groups)]
            sizes += [
                file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)
            ]
        if not self.settings:
            raise FileError(f"{self.folder.path} holds no shards")
        self._starts = np.cumsum(sizes)
        self._held: tuple[int, pa.Table] = (-1, None)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = self._row(index)
        if self.settings["operation"] == "compress":
            row["image"] = np.array(
                as_viewed(read_picture(self.client.decompress(row.pop("bsq")))).whole()
            )
        else:
            row["tokens"] = self._ids(row)
        # DataLoader cannot batch None, which is what a missing caption would be.
        return {
            name: "" if value is None and name in SIDECARS else value
            for name, value in row.items()
            if name != OTHER
        }

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))

    def shuffled(self, seed: int = 0) -> list[int]:
        """Indices for a DataLoader's `sampler`: row groups in random order, each shuffled within."""
        rng = np.random.default_rng(seed)
        spans = [
            range(self._starts[i], self._starts[i + 1]) for i in rng.permutation(len(self._groups))
        ]
        return [int(index) for span in spans for index in rng.permutation(span)]

    def tokens(self) -> Iterator[Tokens]:
        """Every row as `Tokens`, ready to detokenize."""
        for row in map(self._row, range(len(self))):
            if "bsq" in row:
                yield self.client.decompress_tokens(row["bsq"])
            else:
                yield self.to_tokens(self._ids(row), (row["width"], row["height"]))

    def to_tokens(self, ids: np.ndarray, size: tuple[int, int] | None = None) -> Tokens:
        """Ids of this dataset's kind, such as a model's samples, as `Tokens`."""
        if not self.settings["bits_per_token"]:
            raise InvalidArgument("this dataset holds compressed images, not token ids")
        return Tokens.from_ids(
            ids, self.settings["bits_per_token"], size=size, tokenizer=self.settings["tokenizer"]
        )

    def _ids(self, row: dict[str, Any]) -> np.ndarray:
        if "bsq" in row:
            return self.client.decompress_tokens(row.pop("bsq")).ids
        kind = np.uint64 if self.settings["bits_per_token"] == 64 else np.int64
        return row["tokens"].astype(kind).reshape(-(-row["height"] // self.settings["stride"]), -1)

    def _row(self, index: int) -> dict[str, Any]:
        index = range(len(self))[index]
        group, (held, table) = int(np.searchsorted(self._starts, index, "right")) - 1, self._held
        if group != held:
            name, number = self._groups[group]
            table = shards.open_shard(self.folder / name)[0].read_row_group(
                number, use_threads=False
            )
            self._held = group, table
        cells = {name: table[name][index - self._starts[group]] for name in table.column_names}
        return {
            name: cell.values.to_numpy() if name == "tokens" else cell.as_py()
            for name, cell in cells.items()
        }
