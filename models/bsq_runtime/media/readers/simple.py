"""BMP, GIF and PPM."""

import os
from typing import Any

from PIL import BmpImagePlugin, GifImagePlugin, Image, PpmImagePlugin

from bsq_runtime.media.readers.base import ZERO_TAIL, Reader, ends_in_zeros


class Bmp(Reader):
    def _open(self) -> Any:
        image = BmpImagePlugin.BmpImageFile(self.file)
        if [round(dots) for dots in image.info.get("dpi", ())] == [96, 96]:
            del image.info["dpi"]  # the field cannot be left out, and this is what writers put
        return image


class Gif(Reader):
    def _open(self) -> Any:
        return GifImagePlugin.GifImageFile(self.file)

    def pick(self, frame: int | None) -> None:
        here = self.file.tell()
        self.file.seek(max(0, self.file.seek(0, os.SEEK_END) - len(ZERO_TAIL)))
        if self.file.read() == ZERO_TAIL and not self._whole().rstrip(b"\0").endswith(b"\0;"):
            raise ends_in_zeros()
        self.file.seek(here)
        super().pick(frame)

    def load(self) -> Image.Image:
        image, (_, found, rest) = (
            super().load(),
            self._whole().partition(b"\x21\xff\x0bXMP DataXMP"),
        )
        if found:
            image.info["xmp"] = rest.partition(b"\x01\xff\xfe")[0]
        return image


class Ppm(Reader):
    def _open(self) -> Any:
        return PpmImagePlugin.PpmImageFile(self.file)

    def load(self) -> Image.Image:
        if self.image.mode == "I":
            self.facts.depth = 16
        elif self.image.mode == "RGB" and self.image.tile[0].codec_name != "raw":
            self.facts.depth = max(8, int(self.image.tile[0].args[-1]).bit_length())
        return super().load()
