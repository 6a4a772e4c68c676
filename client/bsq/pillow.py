"""Importing this lets Pillow open and save .bsq files.

import bsq.pillow
Image.open("a.bsq").save("b.bsq", quality=60)
"""

from collections.abc import Callable
from typing import IO, Any

from PIL import Image, ImageFile

from bsq.client import Client
from bsq_runtime.errors import Error
from bsq_runtime.formats.container import HEADER_BYTES, read_header
from bsq_runtime.formats.contents import MAGIC
from bsq_runtime.media import parts
from bsq_runtime.media.pil_images import copy_of
from bsq_runtime.options import declared

client = Client()  # replace it to use a server, or a pack of your own


class PillowError(Error, OSError):
    """Pillow's users catch OSError."""


class BsqImageFile(ImageFile.ImageFile):
    format, format_description = "BSQ", "Binary Spherical Quantization"

    def _open(self) -> None:
        assert self.fp
        try:
            header = read_header(self.fp.read(HEADER_BYTES))
        except Error as error:
            raise SyntaxError(str(error)) from error  # how a plugin says "not mine"
        self._size, self._mode = header.size, header.mode
        self.tile = [ImageFile._Tile("bsq", (0, 0, *self.size))]

    def _decoded(self, method: Callable[[bytes], Any]) -> Any:
        assert self.fp
        self.fp.seek(0)
        try:
            return method(self.fp.read())
        except Error as error:
            raise PillowError(error) from error

    def verify(self) -> None:
        if self.tile:
            self._decoded(client.verify)
        super().verify()

    def load(self) -> Any:
        if self.tile:
            assert self.fp
            image = self._decoded(client.decompress)
            self.im, self.info, self.tile = image.im, image.info | self.info, []
            if self._exclusive_fp:
                self.fp.close()
            self.fp = None
        return Image.Image.load(self)

    def getexif(self) -> Image.Exif:
        self.load()
        return super().getexif()


def _save(image: Image.Image, file: IO[bytes], name: str | bytes) -> None:
    """As `Client.compress`. `icc_profile=`, `exif=`, `dpi=` and the like replace the image's own."""
    given, plain = image.encoderinfo, copy_of(image)
    for key in given.keys() & set(parts.NAMES):
        value = given[key].encode() if isinstance(given[key], str) else given[key]
        plain.info[key] = value.tobytes() if isinstance(value, Image.Exif) else value
    file.write(client.compress(plain, **{k: given[k] for k in given.keys() & declared("compress")}))


Image.register_open("BSQ", BsqImageFile, lambda prefix: prefix.startswith(MAGIC))
Image.register_save("BSQ", _save)
Image.register_extension("BSQ", ".bsq")
Image.register_mime("BSQ", "image/x-bsq")
