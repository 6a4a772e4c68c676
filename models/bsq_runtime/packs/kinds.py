"""The kinds of pack, and all that follows from a kind.

A pack has numbered settings, and `channels[setting]` says how many channels each one sends.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.formats import version1
from bsq_runtime.formats.contents import Layout
from bsq_runtime.options import DEFAULT_QUALITY, Options
from bsq_runtime.tokens import MAX_STAGES, Tokens


class Kind(ABC):
    name: str
    stages: range  # sign bits that a channel may have
    target: str  # the option that picks a setting
    unnamed: str  # the id of the pack that its tokens belong to when they name no tokenizer
    between: tuple[str, ...] = ("quantizer.onnx",)  # graphs besides the encoder and decoder
    layouts: tuple[Layout, ...] = (Layout.PICTURE, Layout.FRAMES)  # of its files of tokens
    takes = ""  # the call for it, if it has no use for a single picture

    def __reduce__(self) -> str:
        return self.name.upper()  # so that a worker process gets this module's own object

    @abstractmethod
    def lengths(self, channels: Sequence[int]) -> tuple[int, ...]:
        """The bits per token that a caller may ask for."""

    @abstractmethod
    def settle(self, pack: str, lengths: Sequence[int], options: Options) -> Options:
        """`options` with the default target spelled out, once checked against what is on offer."""

    @abstractmethod
    def setting_for(self, channels: Sequence[int], options: Options) -> int: ...

    @abstractmethod
    def target_of(self, channels: Sequence[int], setting: int) -> float:
        """The inverse of `setting_for`."""

    @abstractmethod
    def setting_of(self, channels: Sequence[int], tokens: Tokens) -> int | None: ...

    @abstractmethod
    def recorded(self, setting: int) -> int:
        """What tokens made under a setting keep of it."""


class Plain(Kind):
    """One sign a channel. A setting is a code length."""

    name, stages, target, unnamed = "plain", range(1, 2), "bits_per_token", version1.TOKENS

    def lengths(self, channels: Sequence[int]) -> tuple[int, ...]:
        return tuple(channels)

    def settle(self, pack: str, lengths: Sequence[int], options: Options) -> Options:
        if options.quality or options.size or options.bpp or options.psnr or options.lossless:
            raise InvalidArgument(f"pack {pack} takes a number of bits per token, not a quality")
        if (bits := options.bits_per_token or lengths[0]) not in lengths:
            offered = " or ".join(map(str, lengths))
            raise InvalidArgument(f"pack {pack} has {offered} bits per token, not {bits}")
        return replace(options, bits_per_token=bits)

    def setting_for(self, channels: Sequence[int], options: Options) -> int:
        return channels.index(options.bits_per_token)

    def target_of(self, channels: Sequence[int], setting: int) -> float:
        return channels[setting]

    def setting_of(self, channels: Sequence[int], tokens: Tokens) -> int | None:
        return channels.index(tokens.bits_per_token) if tokens.bits_per_token in channels else None

    def recorded(self, setting: int) -> int:
        return 0  # their length says it


class Residual(Kind):
    """Several sign stages a channel. Settings are spread evenly over `quality`."""

    name, stages, target, unnamed = "residual", range(2, MAX_STAGES + 1), "quality", version1.CODEC

    def lengths(self, channels: Sequence[int]) -> tuple[int, ...]:
        return ()

    def settle(self, pack: str, lengths: Sequence[int], options: Options) -> Options:
        if options.bits_per_token:
            raise InvalidArgument(f"pack {pack} takes a quality, not a number of bits per token")
        if options.quality or options.size or options.bpp or options.psnr or options.lossless:
            return options
        return replace(options, quality=DEFAULT_QUALITY)

    def setting_for(self, channels: Sequence[int], options: Options) -> int:
        return ((options.quality or DEFAULT_QUALITY) - 1) * (len(channels) - 1) // 99

    def target_of(self, channels: Sequence[int], setting: int) -> float:
        return round(1 + 99 * setting / max(1, len(channels) - 1), 2)

    def setting_of(self, channels: Sequence[int], tokens: Tokens) -> int | None:
        return tokens.setting if tokens.setting < len(channels) else None

    def recorded(self, setting: int) -> int:
        return setting


class Scales(Plain):
    """Several grids of plain tokens, coarse to fine."""

    name, unnamed = "scales", "164a435f"
    layouts = (Layout.SCALES,)


class Causal(Plain):
    """Plain tokens of frames, each of which builds on those before it."""

    name, between, takes = "causal", ("steer.onnx", "expect.onnx"), "tokenize_video"
    layouts = (Layout.FRAMES,)


class Motion(Residual):
    """Cells of what block motion does not predict. Its keyframes are another pack's."""

    name, between, layouts, takes = "motion", (), (), "compress_video"


PLAIN, RESIDUAL, SCALES, CAUSAL, MOTION = Plain(), Residual(), Scales(), Causal(), Motion()
KINDS = {kind.name: kind for kind in (PLAIN, RESIDUAL, SCALES, CAUSAL, MOTION)}


def kind_of(tokens: Tokens) -> Kind:
    return RESIDUAL if tokens.stages > 1 else SCALES if tokens.coarser else PLAIN
