"""What every kind of SRC yields: units of work, each of which becomes one shard, and their samples."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pyarrow as pa

from bsq.dataset.storage import Listing, Place
from bsq_runtime.errors import Error
from bsq_runtime.formats.version2 import digest

SIDECARS = ("caption", "cls", "json", "txt")  # files beside an image that are read as text
Stamps = dict[str, str]  # by file of SRC: a hash that changes when the file does


class Unit(NamedTuple):
    parts: list[Any]  # JSON: what a source's `samples` needs. It also names the shard
    images: int | None  # how many, if known beforehand
    stamps: Stamps


class Sample(NamedTuple):
    key: str
    image: bytes | Error
    columns: dict[str, Any]
    ends_early: bool = False  # the rest of the unit could not be read, so the next run tries again


@dataclass
class Source(ABC):
    root: Place
    columns: pa.Schema
    files: Listing  # which only planning needs
    problems: dict[str, str] = field(default_factory=dict, kw_only=True)  # found while listing
    by_key = False  # whether progress is kept by image, and not by shard

    def stamp(self, name: str) -> str | None:
        """None for a file that is gone."""
        return digest(self.files[name]) if name in self.files else None

    def stamps(self, names: list[str]) -> Stamps:
        return {name: stamp for name in names if (stamp := self.stamp(name))}

    @abstractmethod
    def units(self, done: set[str], failed: set[str]) -> Iterator[Unit]:
        """Both sets hold keys, and matter only `by_key`."""

    @abstractmethod
    def samples(self, parts: list[Any]) -> Iterator[Sample]: ...

    def columns_of(self, key: str) -> dict[str, Any]:
        """What an image carries now, where that can be told from its key."""
        return {}

    def for_workers(self) -> "Source":
        return replace(self, files={}, problems={})


def as_text(data: bytes, errors: str = "backslashreplace") -> str:
    wide = data[:2] in (b"\xff\xfe", b"\xfe\xff")
    return data.decode("utf-16" if wide else "utf-8-sig", errors)
