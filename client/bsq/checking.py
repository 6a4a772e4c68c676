"""Whether a .bsq file is whole, and how near it is to its original."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.files import read_start
from bsq_runtime.formats.container import read_header
from bsq_runtime.formats.contents import Layout
from bsq_runtime.jobs import Progress
from bsq_runtime.media.colour import as_viewed
from bsq_runtime.media.parts import COLOUR
from bsq_runtime.media.picture import Picture
from bsq_runtime.media.reading import read_picture
from bsq_runtime.stills.targets import psnr

if TYPE_CHECKING:
    from bsq.client import Client


def verify(
    client: "Client", data: Any, original: Any, frame: int | None, progress: Progress | None
) -> float | None:
    if not isinstance(data, Path | bytes):
        raise InvalidArgument(f"verify takes a .bsq file, not {type(data).__name__}")
    layout = read_header(read_start(data)).layout
    if layout == Layout.VIDEO or (layout == Layout.FRAMES and original is not None):
        from bsq.video import checking

        return checking.verify(client.call("decompress_video", progress), data, original)
    if original is None:
        if layout == Layout.PICTURE:
            client.decompress(data, max_side=64)  # every tile is decoded, and none is kept
        else:
            client.decompress_tokens(data)
        return None
    ours, theirs = read_picture(client.decompress(data)), read_picture(original, frame)
    if ours.size != theirs.size:
        sizes = ("x".join(map(str, picture.size)) for picture in (ours, theirs))
        raise InvalidArgument("it is {} pixels, and its original is {}".format(*sizes))
    if not _comparable(ours, theirs):
        ours, theirs = as_viewed(ours), as_viewed(theirs)
    colours = ours.mode.removesuffix("A")
    return psnr(theirs, ((box, ours.region(box).convert(colours)) for box in ours.strips()))


def _comparable(ours: Picture, theirs: Picture) -> bool:
    """Whether they can differ only in their colour samples. If not, a viewer's sight decides."""
    if ours.mode != theirs.mode or any(ours.parts.get(n) != theirs.parts.get(n) for n in COLOUR):
        return False
    return not ours.mode.endswith("A") or all(
        len({each.region(box).getchannel("A").tobytes() for each in (ours, theirs)}) == 1
        for box in ours.strips()
    )
