"""Importing this lets Pillow open and save .bsq files.

import bsq.pillow
Image.open("a.bsq").save("b.bsq", quality=60)
"""

from typing import IO, Any

from PIL import Image, ImageFile

from bsq.client import Client
from bsq_runtime import metadata
from bsq_runtime.container import HEADER_BYTES, MAGIC, read_header
from bsq_runtime.errors import Error

client = Client()  # replace it to use a server, or a pack of your own
_OPTIONS = ("quality", "size", "bpp", "psnr", "bits_per_token", "strip", "model")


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

    def load(self) -> Any:
        if self.tile:
            assert self.fp
            self.fp.seek(0)
            try:
                image = client.decompress(self.fp.read())
            except Error as error:
                raise PillowError(error) from error
            self.im, self.info, self.tile = image.im, image.info | self.info, []
            if self._exclusive_fp:
                self.fp.close()
            self.fp = None
        return Image.Image.load(self)

    def getexif(self) -> Image.Exif:
        self.load()
        return super().getexif()


def _save(image: Image.Image, file: IO[bytes], name: str | bytes) -> None:
    """As `Client.compress`. `icc_profile=`, `exif=` and `xmp=` replace the image's own."""
    given = {key: image.encoderinfo[key] for key in metadata.NAMES if key in image.encoderinfo}
    plain = image._new(image.im)  # the current frame alone, with its own copy of `info`
    plain.info |= {
        key: value.tobytes() if isinstance(value, Image.Exif) else value
        for key, value in given.items()
    }
    options = {key: image.encoderinfo[key] for key in _OPTIONS if key in image.encoderinfo}
    file.write(client.compress(plain, **options))


Image.register_open("BSQ", BsqImageFile, lambda prefix: prefix.startswith(MAGIC))
Image.register_save("BSQ", _save)
Image.register_extension("BSQ", ".bsq")
Image.register_mime("BSQ", "image/x-bsq")
