"""JPEG 2000, in its container or bare."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, Jpeg2KImagePlugin

from bsq_runtime.media.picture import from_samples
from bsq_runtime.media.readers.base import Reader, damaged
from bsq_runtime.media.readers.boxes import Fields, boxes, find

_START, _END = b"\xff\x4f\xff\x51", b"\xff\xd9"
_UUIDS = {b"JpgTiffExif->JP2": "exif", bytes.fromhex("be7acfcb97a942e89c71999491e3afac"): "xmp"}
_UUIDS[bytes.fromhex("33c7a4d2b81d4723a0baf1a3e097ad38")] = "iptc"


class Jpeg2000(Reader):
    def _open(self) -> Any:
        return Jpeg2KImagePlugin.Jpeg2KImageFile(self.file)

    def load(self) -> Image.Image:
        data, info = self._whole(), self.image.info
        stream = data if data.startswith(_START) else bytes(find(data, b"jp2c"))
        if not stream.rstrip(b"\0").endswith(_END):
            raise damaged("it is cut short")
        self.facts.depth = max(8, Fields(stream, 42).take(1) % 128 + 1)
        if stream is not data:
            if (colour := find(data, b"jp2h", b"colr"))[:1] in (b"\2", b"\3"):
                info["icc_profile"] = bytes(colour[3:])
            for name, body in boxes(data):
                if name == b"uuid" and (part := _UUIDS.get(bytes(body[:16]))):
                    info[part] = bytes(body[16:])
        if info.get("comment", b"").startswith(
            (b"Created by OpenJPEG", b"Kakadu", b"Creator: Jas")
        ):
            del info["comment"]  # the encoder's signature
        if self.facts.depth == 8:
            return super().load()
        image = from_samples(*self.deep_samples())  # Pillow would wrap white around to black
        image.info = info
        return image

    def deep_samples(self) -> tuple[NDArray[Any], float]:
        from imagecodecs import jpeg2k_decode

        samples = jpeg2k_decode(self._whole(), planar=False)
        if samples.dtype.kind != "u" or self.image.mode == "CMYK":
            raise ValueError("its samples are signed, or deep CMYK")
        return np.asarray(samples), 2**self.facts.depth - 1
