"""SRC as a tree of image files. Beside a.jpg, a.txt or a.jpg.txt is its caption, and so for all SIDECARS."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from bsq.dataset.samples import SIDECARS, Listing, Sample, Unit, as_text
from bsq.dataset.storage import Place, failing_as
from bsq_runtime.errors import Error
from bsq_runtime.limits import check_bytes
from bsq_runtime.media.reading import is_image_name

FILES_IN_UNIT, BYTES_IN_UNIT = 500, 100_000_000


@dataclass
class Folder:
    root: Place
    columns: pa.Schema

    @classmethod
    def open(cls, root: Place, files: Listing) -> "Folder":
        kinds = {kind for name in filter(is_image_name, files) for kind in _beside(name, files)}
        return cls(root, pa.schema([(kind, pa.string()) for kind in sorted(kinds)]))

    def units(self, files: Listing, done: set[str], failed: set[str]) -> Iterator[Unit]:
        """Earlier failures go last, so that the rest are cut just as they were in a killed run."""
        missing = [name for name in files if is_image_name(name) and name not in done]
        most = min(max(len(files) // 16, 16), FILES_IN_UNIT)  # a small set is shared out too
        for keys in ([k for k in missing if k not in failed], [k for k in missing if k in failed]):
            parts, size = [], 0
            for key in keys:
                parts.append([key, _beside(key, files)])
                size += files[key]
                if len(parts) == most or size >= BYTES_IN_UNIT or key == keys[-1]:
                    yield Unit(parts, len(parts))
                    parts, size = [], 0

    def samples(self, parts: list[Any]) -> Iterator[Sample]:
        for key, beside in parts:
            try:
                columns = {kind: as_text(self._read(name)) for kind, name in beside.items()}
                yield Sample(key, self._read(key), columns)
            except Error as error:
                yield Sample(key, error, {})

    def _read(self, name: str) -> bytes:
        with (self.root / name).open() as file, failing_as(f"cannot read {name}"):
            check_bytes("the file", file.size())
            return file.read()


def _beside(name: str, files: Listing) -> dict[str, str]:
    stems = (name.rpartition(".")[0], name)
    return {
        kind: path for stem in stems for kind in SIDECARS if (path := f"{stem}.{kind}") in files
    }
