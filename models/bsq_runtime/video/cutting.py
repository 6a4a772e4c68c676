"""Which packs take a clip, and the lengths that it is cut into for them."""

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.packs.kinds import MOTION, SCALES
from bsq_runtime.packs.pack import PackInfo
from bsq_runtime.video.groups import LONGEST_GROUP

VIDEO, CLIPS = "video", "clips"  # the names of the default packs
# Frames in a group, and the pixels that so many may have together. 1080p gets 33, and 4K gets 17.
_LENGTHS = ((LONGEST_GROUP, 70e6), (33, 70e6), (17, 160e6), (9, 160e6), (5, float("inf")))


def group_length(size: tuple[int, int]) -> int:
    """It depends on the size alone, so that a file does not depend on the machine that made it."""
    return next(count for count, most in _LENGTHS if count * size[0] * size[1] <= most)


def is_for_clips(pack: PackInfo) -> bool:
    return pack.frames > 0 or pack.kind == MOTION.name


def run_length(pack: PackInfo, otherwise: int) -> int:
    """A still tokenizer takes runs of any length."""
    if pack.kind == SCALES.name or not pack.bits_per_token:
        raise InvalidArgument(f"pack {pack.name} has no tokens for clips")
    return pack.frames or otherwise
