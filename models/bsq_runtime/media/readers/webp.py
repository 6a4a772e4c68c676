"""WebP."""

import io
from typing import Any

from PIL import Image, WebPImagePlugin

from bsq_runtime.media.readers.base import ZERO_TAIL, Reader, ends_in_zeros

_PICTURES = (b"VP8 ", b"VP8L")


class WebP(Reader):
    def _open(self) -> Any:
        return WebPImagePlugin.WebPImageFile(self.file)

    def load(self) -> Image.Image:
        data = self._whole()
        data = data[: 8 + int.from_bytes(data[4:8], "little")]
        if data.endswith(ZERO_TAIL) and _has_needless_zeros(data):
            raise ends_in_zeros()
        return super().load()


def _has_needless_zeros(data: bytes) -> bool:
    """A sound picture can end in zeros too, but then it needs them all: it fails without the last few."""
    at, last = 12, b""
    while at + 8 <= len(data):
        name, size = data[at : at + 4], int.from_bytes(data[at + 4 : at + 8], "little")
        if not any(name):
            return True
        if name in _PICTURES:
            last = data[at : at + 8 + size]
        at += 24 if name == b"ANMF" else 8 + size + size % 2  # a frame holds chunks of its own
    if not last.endswith(ZERO_TAIL):
        return False
    body = last[8 : len(last) // 2 * 2 - 8]
    chunk = last[:4] + len(body).to_bytes(4, "little") + body
    try:
        file = b"RIFF" + (4 + len(chunk)).to_bytes(4, "little") + b"WEBP" + chunk
        WebPImagePlugin.WebPImageFile(io.BytesIO(file)).load()
    except (OSError, EOFError):
        return False
    return True
