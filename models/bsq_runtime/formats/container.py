"""Reading a .bsq file of either version, and writing the oldest that holds it."""

from bsq_runtime.errors import DamagedFile, InvalidArgument
from bsq_runtime.formats import version1, version2
from bsq_runtime.formats.contents import MAGIC, ChunkType, Contents, Cursor, Header, Layout, damaged
from bsq_runtime.limits import check_bytes, check_size

HEADER_BYTES = 15
_VERSIONS = {version1.VERSION: version1, version2.VERSION: version2}


def write(contents: Contents) -> bytes:
    """The header's version is the oldest that may be used: that of the file's pack."""
    oldest = contents.header.version == version1.VERSION and version1.holds(contents)
    return version1.write(contents) if oldest else version2.write(contents)


def read_header(data: bytes) -> Header:
    """Needs only the first HEADER_BYTES."""
    if not data.startswith(MAGIC):
        raise DamagedFile("not a .bsq file")
    if len(data) < HEADER_BYTES:
        raise DamagedFile("the .bsq file is cut short")
    if data[3] not in _VERSIONS:
        raise DamagedFile(
            f"the .bsq file has format version {data[3]}: it is damaged, or needs a newer bsq"
        )
    header: Header = _VERSIONS[data[3]].read_header(Cursor(memoryview(data)))
    if not all(header.size):
        raise damaged("its picture is empty")
    check_size(*header.size)
    return header


def read(data: bytes) -> Contents:
    header, cursor = read_header(data), Cursor(memoryview(data), HEADER_BYTES)
    check_bytes("the file", len(data))
    if header.layout == Layout.VIDEO:
        raise InvalidArgument("the file holds a clip: use decompress_video")
    contents: Contents = _VERSIONS[header.version].read_body(header, cursor)
    if cursor.at != len(cursor.data):
        raise damaged("it goes on after its end")
    if not _is_complete(contents):
        raise damaged("its chunks do not make up what its header promises")
    return contents


def _is_complete(contents: Contents) -> bool:
    header, numbers = contents.header, {type: set[int]() for type in ChunkType}
    for type, number in contents.chunks:
        numbers[type].add(number)
    alphas = numbers.pop(ChunkType.ALPHA)
    drawn = numbers[ChunkType.LEARNED] or numbers[ChunkType.SCALE]
    if alphas and not (header.mode.endswith("A") and drawn and max(alphas) < header.tile_count):
        return False
    used, count = {type for type in numbers if numbers[type]}, len(contents.chunks) - len(alphas)
    if header.layout == Layout.PICTURE:  # each tile is of one type or the other
        tiles = numbers[ChunkType.LEARNED] | numbers[ChunkType.LOSSLESS]
        whole = count == header.tile_count and tiles == set(range(count))
        return whole and alphas <= numbers[ChunkType.LEARNED]
    if len(used) != 1 or numbers[type := used.pop()] != set(range(count)):
        return False
    if header.layout == Layout.FRAMES:
        return type == ChunkType.FRAME and count % header.tile_count == 0
    return type == ChunkType.SCALE  # only its pack knows how many tiles each scale has
