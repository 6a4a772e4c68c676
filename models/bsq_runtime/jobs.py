"""A call and its answer as plain data: what a client hands to an engine, near or far."""

import math
import re
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, Literal

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.tokens import Tokens
from bsq_runtime.writing import format_named

Operation = Literal[
    "tokenize", "detokenize", "compress", "decompress", "compress_tokens", "decompress_tokens"
]
DEFAULT_QUALITY = 75
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_WHOLE_RANGES = {
    "quality": (1, 100),
    "bits_per_token": (1, 4096),
    "size": (1, 2**62),
    "frame": (0, 2**31),
}


@dataclass
class Job:
    operation: Operation
    source: Any  # an image as `read_picture` takes it, a .bsq file's bytes, or Tokens
    model: str | None = None  # a pack's name or id
    quality: int | None = None
    bits_per_token: int | None = None
    size: int | None = None
    bpp: float | None = None
    psnr: float | None = None
    strip: bool = False
    frame: int | None = None
    format: str | None = None  # answer with an image file's bytes instead of a PIL image

    def __post_init__(self) -> None:
        if isinstance(self.size, str):
            self.size = parse_size(self.size)
        for name, (low, high) in _WHOLE_RANGES.items():
            if (value := getattr(self, name)) is not None:
                if (
                    isinstance(value, bool)
                    or not isinstance(value, Integral)
                    or not low <= int(value) <= high
                ):
                    span = f"from {low} to {high}" if high < 2**31 else f"of at least {low}"
                    raise InvalidArgument(f"{name} must be a whole number {span}, not {value!r}")
                setattr(self, name, int(value))
        for name in ("bpp", "psnr"):
            if (value := getattr(self, name)) is not None:
                if (
                    not isinstance(value, Real)
                    or not math.isfinite(value)
                    or not 0 < float(value) < 1e6
                ):
                    raise InvalidArgument(f"{name} must be a positive number, not {value!r}")
                setattr(self, name, float(value))
        given = [
            n
            for n in ("quality", "bits_per_token", "size", "bpp", "psnr")
            if getattr(self, n) is not None
        ]
        if len(given) > 1:
            raise InvalidArgument(f"give only one of {' and '.join(given)}")
        if self.format is not None:
            self.format = format_named(self.format)
        expected = {
            "detokenize": Tokens,
            "compress_tokens": Tokens,
            "decompress": bytes,
            "decompress_tokens": bytes,
        }
        if not isinstance(self.source, kind := expected.get(self.operation, object)):
            raise InvalidArgument(
                f"{self.operation} takes {kind.__name__}, not {type(self.source).__name__}"
            )


@dataclass
class Result:
    value: Any  # bytes, Tokens or a PIL image
    notes: list[str] = field(default_factory=list)  # such as "16-bit scaled to 8"


@dataclass(frozen=True)
class PackInfo:
    name: str
    id: str
    tokenizer: str
    stride: int
    bits_per_token: tuple[int, ...]  # empty for a pack that takes a quality

    def settle(self, job: Job) -> Job:
        """`job` with its default target spelled out, once checked against what this pack offers."""
        targeted = job.quality or job.size or job.bpp or job.psnr
        if job.bits_per_token or (self.bits_per_token and not targeted):
            return replace(job, bits_per_token=self.check_bits(job.bits_per_token))
        if self.bits_per_token:
            raise InvalidArgument(
                f"pack {self.name} takes a number of bits per token, not a quality"
            )
        return job if targeted else replace(job, quality=DEFAULT_QUALITY)

    def check_bits(self, bits: int | None) -> int:
        """`bits` if this pack offers it. The default is the fewest."""
        if not self.bits_per_token:
            raise InvalidArgument(
                f"pack {self.name} takes a quality, not a number of bits per token"
            )
        if bits is not None and bits not in self.bits_per_token:
            offered = " or ".join(map(str, self.bits_per_token))
            raise InvalidArgument(f"pack {self.name} has {offered} bits per token, not {bits}")
        return bits or self.bits_per_token[0]


@dataclass(frozen=True)
class Info:
    version: str
    device: str
    packs: tuple[PackInfo, ...]
    max_pixels: int
    max_file_bytes: int


def parse_size(text: str) -> int:
    """Bytes, from "40000", "40kB" (1000s) or "1.5MiB" (1024s)."""
    if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?) ?([kmg]i?)?b?", text.strip().lower())):
        raise InvalidArgument(f"cannot read the size {text!r}: write it like 40kB, 1.5MB or 40000")
    return math.floor(round(float(match[1]) * _UNITS[match[2] or ""], 3))
