"""SRC as Parquet files whose image column holds bytes, or Hugging Face's struct of bytes and path."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bsq.dataset.samples import Sample, Source, Unit
from bsq.dataset.storage import Listing, Place, failing_as
from bsq_runtime.errors import Error, FileError, InvalidArgument

ROWS_IN_UNIT = 2000


@dataclass
class Parquet(Source):
    image: str

    @classmethod
    def open(cls, root: Place, files: Listing, image: str | None) -> "Parquet":
        with failing_as("cannot read the Parquet files as one table"):
            schemas = (pq.read_schema((root / name).open()).remove_metadata() for name in files)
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
        return cls(root, schema.remove(schema.get_field_index(image)), files, image)

    def units(self, done: set[str], failed: set[str]) -> Iterator[Unit]:
        """Whole row groups, since that is what Parquet reads."""
        for name in self.files:
            layout, groups, first, count = pq.read_metadata((self.root / name).open()), [], 0, 0
            for index in range(layout.num_row_groups):
                groups.append(index)
                count += layout.row_group(index).num_rows
                if count >= ROWS_IN_UNIT or index == layout.num_row_groups - 1:
                    yield Unit([name, first, groups], count, self.stamps([name]))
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
            yield Sample(f"{name}/{row}", error, {}, ends_early=True)
