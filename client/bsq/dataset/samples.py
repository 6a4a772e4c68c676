"""What every kind of SRC yields: units of work, each of which becomes one shard, and their samples."""

from typing import Any, NamedTuple

from bsq_runtime.errors import Error

SIDECARS = ("caption", "cls", "json", "txt")  # files beside an image that are read as text
Listing = dict[str, int]  # SRC's files, with their sizes


class Unit(NamedTuple):
    parts: list[Any]  # JSON: what a source's `samples` needs. It also names the shard
    images: int | None  # how many, if known beforehand


class Sample(NamedTuple):
    key: str
    image: bytes | Error
    columns: dict[str, Any]
    ends_early: bool = False  # the rest of the unit could not be read, so the next run tries again


def as_text(data: bytes) -> str:
    wide = data[:2] in (b"\xff\xfe", b"\xfe\xff")
    return data.decode("utf-16" if wide else "utf-8-sig", "backslashreplace")
