"""The stated limits on input. All are checked from headers, before memory is allocated."""

from bsq_runtime.errors import InvalidArgument, TooLarge

MAX_PIXELS = 2**28  # 268 megapixels
MAX_SIDE = 65_535
MAX_FILE_BYTES = 2_000_000_000  # just under what one protobuf message holds
MAX_PART_BYTES = 2**24  # each of the colour profile, EXIF, XMP and the other side parts
MAX_FRAME_PIXELS = 8192 * 4608  # 38 megapixels: 8K
MAX_FRAMES = 2**23  # in a clip: 38 hours at 60 a second


def check_size(width: int, height: int) -> None:
    if width < 1 or height < 1:
        raise InvalidArgument(f"an image cannot be {width}x{height} pixels")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise TooLarge(
            f"{width}x{height} is past the limit of {MAX_PIXELS // 10**6} megapixels "
            f"and {MAX_SIDE} pixels a side"
        )


def check_frame_size(width: int, height: int) -> None:
    check_size(width, height)
    if width * height > MAX_FRAME_PIXELS:
        raise TooLarge(
            f"{width}x{height} is past the limit of {MAX_FRAME_PIXELS / 10**6:.0f} megapixels a frame"
        )


def check_frames(count: int, size: tuple[int, int], most: int) -> None:
    """Those of one call to the engine."""
    check_frame_size(*size)
    if count > (most := min(most, MAX_PIXELS // (size[0] * size[1]))):
        raise TooLarge(f"one call takes up to {most} frames of {size[0]}x{size[1]}, not {count}")


def check_bytes(what: str, count: int, limit: int = MAX_FILE_BYTES) -> None:
    if count > limit:
        raise TooLarge(f"{what} has {count:,} bytes, past the limit of {limit:,}")
