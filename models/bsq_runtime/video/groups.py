"""One group of frames to bytes and back. A group decodes alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bsq_runtime.formats.contents import ChunkType, Contents, Cursor, damaged, sized
from bsq_runtime.jobs import Progress
from bsq_runtime.media.picture import Picture
from bsq_runtime.networks.sessions import Runner
from bsq_runtime.packs.catalog import Catalog
from bsq_runtime.packs.pack import Pack
from bsq_runtime.stills.decode import assemble
from bsq_runtime.stills.pipeline import Pipeline

LONGEST_GROUP = 65  # a keyframe and four spans of 16


@dataclass
class GroupCoder:
    pack: Pack
    still: Callable[[Pack], Pipeline]  # at this size; it reports no progress
    catalog: Catalog
    cpu: Runner
    networks: Runner
    size: tuple[int, int]
    progress: Progress  # in frames; a cancelled call stops there

    def encode(self, frames: NDArray[np.uint8], setting: int) -> bytes:
        """`frames` is (count, height, width, 3)."""
        line, chunks = self.still(self.pack), list[bytes]()
        for done, frame in enumerate(frames, 1):
            tokens = line.tokenize(Picture(Image.fromarray(frame), "RGB"), setting)
            chunks += line.encode(tokens, setting).of_type(ChunkType.LEARNED)
            self.progress(done, len(frames))
        return b"".join(map(sized, chunks))

    def decode(self, data: bytes, count: int, setting: int) -> NDArray[np.uint8]:
        line, cursor, box = self.still(self.pack), Cursor(memoryview(data)), (0, 0, *self.size)
        frames = np.empty((count, *self.size[::-1], 3), np.uint8)
        for index in range(count):
            chunks = {(ChunkType.LEARNED, i): cursor.sized() for i in range(len(line.tiles))}
            pieces = line.draw(Contents(line.header(setting), chunks), box)
            frames[index] = np.asarray(assemble(pieces, box, "RGB"))
            self.progress(index + 1, count)
        if cursor.at != len(data):
            raise damaged("a group goes on after its last frame")
        return frames
