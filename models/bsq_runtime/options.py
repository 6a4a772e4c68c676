"""Every option of a call, declared once.

The SDK's signatures, the command line's flags, the Pillow plugin and dataset jobs read these
declarations, and `proto/generate.sh` writes them into the protocol.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from fractions import Fraction
from functools import cache
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.limits import MAX_SIDE
from bsq_runtime.media.picture import Box
from bsq_runtime.media.writing import LOSSY_FORMATS, format_named

Operation = Literal[
    "tokenize",
    "detokenize",
    "compress",
    "decompress",
    "compress_tokens",
    "decompress_tokens",
    "tokenize_frames",
    "detokenize_frames",
    "compress_frames",
    "decompress_frames",
]
CLIENT = 0  # in place of a field on the wire: a client does the calls on whole clips itself
DEFAULT_QUALITY, DEFAULT_FPS = 75, 25
SLACK = 1e-7  # seconds: a float such as 0.28 may lie just past the frame that it means
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


class Type(NamedTuple):
    check: Callable[[Any], Any]  # the value in its plain form; a ValueError says what it must be
    from_text: Callable[[str], Any] | None  # None for a switch
    wire: str


def whole(low: int, high: int) -> Type:
    def check(value: Any) -> int:
        if isinstance(value, bool) or not (
            isinstance(value, Integral) and low <= int(value) <= high
        ):
            span = f"from {low} to {high}" if high < 2**31 else f"of at least {low}"
            raise ValueError(f"a whole number {span}")
        return int(value)

    return Type(check, int, "uint32" if high < 2**32 else "uint64")


def _positive(value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1e6:
        raise ValueError("a positive number")
    return float(value)


def _between(low: float, high: float, unit: str = "") -> Type:
    def check(value: Any) -> float:
        if not isinstance(value, Real) or not low <= float(value) <= high:
            raise ValueError(f"a number{unit} from {low:g} to {high:,.0f}")
        return float(value)

    return Type(check, float, "double")


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("text")
    return value


def _bytes(value: Any) -> int:
    """From 40000, "40kB" (1000s) or "1.5MiB" (1024s)."""
    if isinstance(value, str):
        match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?) ?([kmg]i?)?b?", value.strip().lower())
        if not match:
            raise ValueError("written like 40kB, 1.5MB or 40000")
        value = math.floor(round(float(match[1]) * _UNITS[match[2] or ""], 3))
    return whole(1, 2**62).check(value)


def _box(value: Any) -> Box:
    try:
        left, top, right, bottom = map(whole(0, MAX_SIDE).check, value)
        if left < right and top < bottom:
            return left, top, right, bottom
    except (TypeError, ValueError):
        pass
    raise ValueError("(left, top, right, bottom) in whole pixels, and not empty")


def numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


SWITCH, POSITIVE = Type(bool, None, "bool"), Type(_positive, float, "double")
SECONDS = _between(0, 1e9, " of seconds")


class Declaration(NamedTuple):
    type: Type
    flags: list[str]  # none: the command line has its own way to set it
    metavar: str
    help: str
    target: bool  # a call takes at most one of these
    numbers: Mapping[str, int]  # the operations that take it, each with its field on the wire


def _option(type: Type, usage: str, help: str, target: bool = False, **numbers: int) -> Any:
    flags = [word for word in usage.split() if word.startswith("-")]
    declaration = Declaration(type, flags, usage.rpartition(" ")[2], help, target, numbers)
    return field(default=False if type is SWITCH else None, metadata={"declared": declaration})


@dataclass(frozen=True)
class Options:
    model: str | None = _option(
        Type(_text, str, "string"),
        "",
        "a pack's name or id, as Info lists them; never a path. A .bsq file names its own",
        tokenize=2,
        detokenize=2,
        compress=2,
        decompress=3,
        compress_tokens=2,
        decompress_tokens=2,
        tokenize_frames=2,
        detokenize_frames=2,
        compress_frames=2,
        decompress_frames=2,
        tokenize_video=CLIENT,
        detokenize_video=CLIENT,
        compress_video=CLIENT,
        decompress_video=CLIENT,
        write_video=CLIENT,
    )
    quality: int | None = _option(
        whole(1, 100),
        "-q --quality 1..100",
        f"the quality of the file written: a .bsq (default: {DEFAULT_QUALITY}), or a JPEG, WebP, AVIF or clip",
        target=True,
        compress=3,
        detokenize=4,
        decompress=4,
        compress_frames=3,
        compress_video=CLIENT,
        write_video=CLIENT,
    )
    fine_quality: float | None = _option(
        _between(1, 100),
        "",
        "a quality that need not be whole, for a caller that searches for a size",
        target=True,
        compress_frames=4,
    )
    bits_per_token: int | None = _option(
        whole(1, 4096),
        "--bits N",
        "use plain tokens of this many bits: 18 or 36 with the shipped pack",
        target=True,
        tokenize=3,
        compress=4,
        tokenize_frames=3,
        tokenize_video=CLIENT,
    )
    size: int | None = _option(
        Type(_bytes, str, "uint64"),
        "--size BYTES",
        "at most this many bytes",
        target=True,
        compress=5,
        compress_video=CLIENT,
    )
    bpp: float | None = _option(
        POSITIVE,
        "--bpp X",
        "at most this many bits per pixel",
        target=True,
        compress=6,
        compress_video=CLIENT,
    )
    psnr: float | None = _option(
        POSITIVE, "--psnr DB", "the smallest file that reaches this PSNR", target=True, compress=7
    )
    lossless: bool = _option(SWITCH, "--lossless", "keep the exact pixels", True, compress=10)
    effort: int | None = _option(
        whole(1, 9),
        "--effort 1..9",
        "spend more time on a smaller file (default: 1)",
        compress=12,
    )
    strip: bool = _option(
        SWITCH,
        "--strip",
        "drop EXIF, XMP, IPTC, comments and text",
        compress=8,
        compress_video=CLIENT,
    )
    frame: int | None = _option(
        whole(0, 2**31), "--frame N", "which frame or page, from 0", tokenize=4, compress=9
    )
    measure: bool = _option(SWITCH, "", "also decode the file, and report its PSNR", compress=11)
    format: str | None = _option(
        Type(lambda name: format_named(_text(name)), str, "string"),
        "--format NAME",
        "make a file: png, jpeg, webp, avif, tiff, bmp or ppm",
        detokenize=3,
        decompress=2,
    )
    box: tuple[int, int, int, int] | None = _option(
        Type(_box, numbers, "repeated uint32"),
        "--box L,T,R,B",
        "decode only this rectangle: left, top, right, bottom",
        decompress=5,
    )
    max_side: int | None = _option(
        whole(1, MAX_SIDE), "--max-side PX", "shrink the picture to fit this side", decompress=6
    )
    start: float | None = _option(
        SECONDS,
        "--start S",
        "of a clip: only the frames from this many seconds on",
        tokenize_video=CLIENT,
        detokenize_video=CLIENT,
        decompress_video=CLIENT,
        write_video=CLIENT,
    )
    end: float | None = _option(
        SECONDS,
        "--end S",
        "of a clip: only the frames before this many seconds",
        tokenize_video=CLIENT,
        detokenize_video=CLIENT,
        decompress_video=CLIENT,
        write_video=CLIENT,
    )
    fps: float | None = _option(
        _between(0.001, 1000),
        "--fps X",
        f"frames a second, for frames or tokens that have no times (default: {DEFAULT_FPS})",
        detokenize_video=CLIENT,
        compress_video=CLIENT,
        write_video=CLIENT,
    )
    skip_damaged: bool = _option(
        SWITCH,
        "--skip-damaged",
        "of a clip: name what is damaged, and go on without it",
        tokenize_video=CLIENT,
        compress_video=CLIENT,
        decompress_video=CLIENT,
        write_video=CLIENT,
    )

    @classmethod
    def of(cls, operation: str, given: Mapping[str, Any]) -> "Options":
        """Checked. None stands for an option's default."""
        offered, checked = declared(operation), {}
        for name, value in given.items():
            if name not in offered:
                raise InvalidArgument(
                    f"{operation} has no option {name[:40]!r}: it takes {', '.join(offered)}"
                )
            if value is not None:
                checked[name] = check(name, offered[name].type, value)
        options = cls(**checked)
        if len(targets := [name for name in options.given() if offered[name].target]) > 1:
            raise InvalidArgument(f"give only one of {' and '.join(targets)}")
        if options.quality and "format" in offered and options.format not in LOSSY_FORMATS:
            raise InvalidArgument("a quality applies only to the formats jpeg, webp and avif")
        if options.end is not None and options.end <= (options.start or 0):
            raise InvalidArgument("the end must come after the start")
        return options

    def given(self) -> dict[str, Any]:
        """Those that are not at their defaults."""
        return {name: v for name, v in vars(self).items() if v is not None and v is not False}

    def covers(self, time: Fraction) -> bool:
        """Whether a frame at this time is wanted."""
        return (self.start or 0) <= time + SLACK < (self.end or math.inf)

    def byte_limit(self, pixels: int) -> int | None:
        """The public option `size` is in bytes. Everywhere else a size is (width, height)."""
        return self.size if self.bpp is None else int(self.bpp * pixels / 8)


@cache
def declared(operation: str) -> Mapping[str, Declaration]:
    every = {option.name: option.metadata["declared"] for option in fields(Options)}
    return {name: each for name, each in every.items() if operation in each.numbers}


def check(name: str, type: Type, value: Any) -> Any:
    try:
        return type.check(value)
    except InvalidArgument:
        raise
    except ValueError as error:
        raise InvalidArgument(f"{name} must be {error}, not {value!r:.60}") from None
