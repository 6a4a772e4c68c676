"""The items of an AVIF or HEIC file, for what the decoders' bindings do not tell."""

from collections import defaultdict
from dataclasses import dataclass, field

from bsq_runtime.media.readers.base import damaged
from bsq_runtime.media.readers.boxes import Fields, boxes, find

MAX_EXTENTS = 2**18


@dataclass
class Item:
    type: bytes = b""
    properties: list[tuple[bytes, memoryview]] = field(default_factory=list)
    extents: list[tuple[int, int]] = field(default_factory=list)  # (start, end) in the file

    def find(self, name: bytes, prefix: bytes = b"") -> bytes:
        bodies = (bytes(body[:256]) for each, body in self.properties if each == name)
        return next((body for body in bodies if body.startswith(prefix)), b"")


def read_items(data: bytes) -> tuple[Item, list[Item]]:
    """The primary item, and all of them."""
    meta, items = find(data, b"meta")[4:], defaultdict[int, Item](Item)
    if listing := find(meta, b"iinf"):
        for _, entry in boxes(listing[8 if listing[0] else 6 :]):
            width = 4 if Fields(entry).take(1) > 2 else 2
            items[Fields(entry, 4).take(width)].type = bytes(entry[6 + width : 10 + width])
    if links := find(meta, b"iprp", b"ipma"):
        _attach(Fields(links), list(boxes(find(meta, b"iprp", b"ipco"))), items)
    if places := find(meta, b"iloc"):
        _locate(Fields(places), items)
    return items[int.from_bytes(find(meta, b"pitm")[4:8])], list(items.values())


def _attach(fields: Fields, known: list[tuple[bytes, memoryview]], items: dict[int, Item]) -> None:
    version, width = fields.take(1), 1 + fields.take(3) % 2
    for _ in range(fields.take(4)):
        item = items[fields.take(4 if version else 2)]
        for _ in range(fields.take(1)):
            index = fields.take(width) % 2 ** (8 * width - 1)  # the top bit says "essential"
            item.properties += known[max(0, index - 1) : index]


def _locate(fields: Fields, items: dict[int, Item]) -> None:
    version, total = fields.take(4) >> 24, 0
    (offset, length), (base, index) = divmod(fields.take(1), 16), divmod(fields.take(1), 16)
    for _ in range(fields.take(4 if version > 1 else 2)):
        item = items[fields.take(4 if version > 1 else 2)]
        elsewhere = fields.take(4 if version else 2)  # in a box of `meta`, or another item
        origin, count = fields.take(base), fields.take(2)
        if (total := total + count) > MAX_EXTENTS:
            raise damaged(f"it has over {MAX_EXTENTS:,} pieces")
        for _ in range(count):
            fields.take(index if version else 0)
            start, size = origin + fields.take(offset), fields.take(length)
            if size and not elsewhere:
                item.extents.append((start, start + size))
