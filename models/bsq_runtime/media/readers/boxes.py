"""The boxes that AVIF, HEIC, JPEG XL and JPEG 2000 files are made of."""

from collections.abc import Iterator
from dataclasses import dataclass

from bsq_runtime.media.readers.base import damaged

Bytes = bytes | memoryview


def boxes(data: Bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each one's name and body. The last may be cut short."""
    view, at = memoryview(data), 0
    while at + 8 <= len(view):
        size, name, head = int.from_bytes(view[at : at + 4]), bytes(view[at + 4 : at + 8]), 8
        if size == 1:
            size, head = int.from_bytes(view[at + 8 : at + 16]), 16
        if (size := size or len(view) - at) < head:
            return
        yield name, view[at + head : at + size]
        at += size


def find(data: Bytes, *path: bytes) -> memoryview:
    """The first box of that name in each of the one before. Empty if there is none."""
    for name in path:
        data = next((body for each, body in boxes(data) if each == name), b"")
    return memoryview(data)


@dataclass
class Fields:
    """Big-endian numbers, one after another."""

    data: Bytes
    at: int = 0

    def take(self, size: int) -> int:
        self.at += size
        if self.at > len(self.data):
            raise damaged("a box is cut short")
        return int.from_bytes(self.data[self.at - size : self.at])
