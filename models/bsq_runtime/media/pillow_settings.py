"""Pillow's global settings, overridden only for as long as bsq reads a file."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from PIL import Image, ImageFile

from bsq_runtime.limits import MAX_PIXELS


class _Override:
    """It holds while any thread is inside."""

    def __init__(self, module: Any, name: str, replace: Callable[[Any], Any]) -> None:
        self.module, self.name, self.replace = module, name, replace
        self.lock, self.inside = threading.Lock(), list[int]()
        self.theirs = self.ours = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.inside or getattr(self.module, self.name) is not self.ours:
                self.theirs = getattr(self.module, self.name)
                self.ours = self.replace(self.theirs)
                setattr(self.module, self.name, self.ours)
            self.inside.append(threading.get_ident())
        try:
            yield
        finally:
            with self.lock:
                self.inside.remove(threading.get_ident())
                if not self.inside and getattr(self.module, self.name) is self.ours:
                    setattr(self.module, self.name, self.theirs)


class _TrueForOtherThreads:
    def __bool__(self) -> bool:
        return threading.get_ident() not in strict.inside


strict = _Override(ImageFile, "LOAD_TRUNCATED_IMAGES", lambda on: on and _TrueForOtherThreads())
# Our own limit is checked instead. Pillow gives AVIF half of this one.
roomy = _Override(Image, "MAX_IMAGE_PIXELS", lambda limit: limit and max(limit, 2 * MAX_PIXELS))


def room_for(image: Image.Image) -> AbstractContextManager[None]:
    """Decoding takes a while, so the limit is left alone unless it is in the way."""
    limit = roomy.theirs if roomy.inside else Image.MAX_IMAGE_PIXELS
    return roomy() if limit and image.width * image.height > limit // 2 else nullcontext()
