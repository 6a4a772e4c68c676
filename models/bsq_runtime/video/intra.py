"""A group of frames under a still codec: every frame is a keyframe."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bsq_runtime.formats.contents import ChunkType, Contents, Cursor, damaged, sized
from bsq_runtime.media.picture import Picture
from bsq_runtime.stills.decode import assemble
from bsq_runtime.video.groups import GroupCoder


class IntraCoder(GroupCoder):
    def encode(self, frames: NDArray[np.uint8], setting: int) -> bytes:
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
