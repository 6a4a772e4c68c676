"""SRC as a tree of images or clips. Beside a.jpg, a.txt or a.jpg.txt is its caption, and so for all SIDECARS."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from bsq.dataset.annotations import Row, read_annotations
from bsq.dataset.samples import SIDECARS, Sample, Source, Unit, as_text
from bsq.dataset.storage import Listing, Place
from bsq_runtime.errors import Error
from bsq_runtime.formats.version2 import digest
from bsq_runtime.media.reading import is_image_name
from bsq_runtime.media.video.containers import is_clip_name

FILES_IN_UNIT, BYTES_IN_UNIT = 500, 100_000_000
LABEL = "label"


@dataclass
class Folder(Source):
    annotations: dict[str, Row]
    labelled: bool  # by the folder that each image is in
    of_clips: bool
    by_key = True

    @classmethod
    def open(cls, root: Place, files: Listing, of_clips: bool = False) -> "Folder":
        images = [name for name in files if _is_taken(name, of_clips)]
        annotations, given = read_annotations(root, files)
        labelled = LABEL not in given.names and any("/" in name for name in images)
        texts = sorted({kind for name in images for kind in _beside(name, files)} - {*given.names})
        fields = [*((name, pa.string()) for name in texts + [LABEL] * labelled), *given]
        absent = dict.fromkeys(
            annotations.keys() - images, "the metadata names it, and it is not there"
        )
        return cls(root, pa.schema(fields), files, annotations, labelled, of_clips, problems=absent)

    def _part(self, key: str) -> list[Any]:
        """All that a worker needs: its key, its sidecars, and the columns that are known already."""
        folders = key.split("/")[:-1]
        label = {LABEL: folders[-1]} if self.labelled and folders else {}
        return [key, _beside(key, self.files), label | self.annotations.get(key, {})]

    def stamp(self, name: str) -> str | None:
        if name not in self.files:
            return None
        _, beside, known = self._part(name)
        return digest([[self.files[each] for each in (name, *beside.values())], known])

    def units(self, done: set[str], failed: set[str]) -> Iterator[Unit]:
        """Earlier failures go last, so that the rest are cut just as they were in a killed run."""
        missing = [
            name for name in self.files if _is_taken(name, self.of_clips) and name not in done
        ]
        least = 1 if self.of_clips else 16
        most = min(
            max(len(self.files) // 16, least), FILES_IN_UNIT
        )  # a small set is shared out too
        for keys in ([k for k in missing if k not in failed], [k for k in missing if k in failed]):
            taken, size = [], 0
            for key in keys:
                taken.append(key)
                size += self.files[key].size
                if len(taken) == most or size >= BYTES_IN_UNIT or key == keys[-1]:
                    stamps = self.stamps(taken)
                    yield Unit([[*self._part(k), stamps[k]] for k in taken], len(taken), stamps)
                    taken, size = [], 0

    def samples(self, parts: list[Any]) -> Iterator[Sample]:
        for key, beside, known, _ in parts:
            try:
                yield Sample(key, (self.root / key).read(), self._columns(beside, known))
            except Error as error:
                yield Sample(key, error, {})

    def columns_of(self, key: str) -> dict[str, Any]:
        return self._columns(*self._part(key)[1:]) if key in self.files else {}

    def _columns(self, beside: dict[str, str], known: Row) -> Row:
        return {kind: as_text((self.root / name).read()) for kind, name in beside.items()} | known

    def for_workers(self) -> "Folder":
        return replace(self, files={}, problems={}, annotations={})


def _is_taken(name: str, of_clips: bool) -> bool:
    is_gif = is_image_name(name) and name.lower().endswith(".gif")
    return is_clip_name(name) or is_gif if of_clips else is_image_name(name)


def _beside(name: str, files: Listing) -> dict[str, str]:
    stems = (name.rpartition(".")[0], name)
    return {
        kind: path for stem in stems for kind in SIDECARS if (path := f"{stem}.{kind}") in files
    }
