"""The caller's own PIL images, which are never moved to another frame or otherwise changed."""

import io
from typing import Any

from PIL import Image
from PIL._util import DeferredError

from bsq_runtime.media import readers
from bsq_runtime.media.pillow_settings import room_for, roomy
from bsq_runtime.media.readers.base import Facts, choose_frame


def file_behind(image: Any) -> bytes | None:
    """While it is open, and of a format that bsq reads."""
    file = getattr(image, "fp", None) or getattr(image, "_fp", None)
    if not file or isinstance(file, DeferredError) or getattr(file, "closed", True):
        return None
    here = file.tell()
    file.seek(0)
    data = file.read()
    file.seek(here)
    return data if readers.reader_for(data[: readers.SIGNATURE_BYTES]) else None


def unloaded_twin(image: Any) -> Any:
    """The image opened again from a copy of its file, if it is still just what that file holds.

    The file says more than Pillow tells: its gamut, its crop, and whether it is whole.
    """
    if getattr(image, "_im", True) is not None or not (data := file_behind(image)):
        return None
    with roomy():
        twin = type(image)(io.BytesIO(data))
    same_tags = image._exif is None or dict(image._exif) == dict(
        type(image)(io.BytesIO(data)).getexif()
    )
    return twin if same_tags and _outline(twin) == _outline(image) else None


def _outline(image: Image.Image) -> tuple[Any, ...]:
    info = {key: value for key, value in image.info.items() if not isinstance(value, list)}
    return image.tell(), image.size, image.mode, info


def frame_of(image: Any, frame: int | None) -> tuple[Image.Image, Facts]:
    """The frame that it is at, unless another is asked for."""
    here = image.tell()
    if frame is None or choose_frame(list(range(getattr(image, "n_frames", 1))), frame) == here:
        return _current(image)
    if data := file_behind(image):
        (twin := type(image)(io.BytesIO(data))).seek(frame)
        return _current(twin)
    try:
        image.seek(frame)
        found, facts = _current(image)
        return copy_of(found), facts
    finally:
        image.seek(here)


def copy_of(image: Any) -> Image.Image:
    """Of the current frame, with its metadata."""
    view, _ = _current(image)
    copy = view.copy()
    if hasattr(view, "tag_v2"):
        copy.tag_v2 = dict(view.tag_v2)  # type: ignore[attr-defined]
    return copy


def _current(image: Any) -> tuple[Image.Image, Facts]:
    """It shares the pixels, and has its own `info`."""
    tiles, tags = getattr(image, "tile", None), getattr(image, "tag_v2", None)
    layout = str(tiles[0].args) if tiles and image.format == "PNG" else ""  # gone once loaded
    deep = "16" in layout or image.mode.startswith("I")
    facts = Facts(16 if deep else image.info.get("bit_depth", 8))
    facts.upright = image.format in ("TIFF", "HEIF")
    with room_for(image):
        image.load()
    view = image._new(image.im)
    if tags is not None:
        facts.depth, view.tag_v2 = max(tags.get(258, (1,))), tags
    if image.format == "TIFF":
        from bsq_runtime.media.readers.tiff import info_of

        view.info = info_of(image)
    elif layout:
        from bsq_runtime.media.readers.png import widen_transparency

        widen_transparency(view, layout)
    elif "nclx_profile" in image.info:
        from bsq_runtime.media.readers.heif import GREY_MODES, signalled

        facts.cicp, narrow = signalled(image.info)
        facts.narrow = narrow and image.mode in GREY_MODES
    if (
        "jfif_unit" in image.info
        and not image.info["jfif_unit"]
        and view.info.get("dpi") == (72, 72)
    ):
        del view.info["dpi"]  # Pillow's guess
    view._exif = image._exif
    return view, facts
