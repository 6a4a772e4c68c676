"""manifest.json: what a pack is, the hashes of its files, and its ids. See docs/format.md."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from bsq_runtime.entropy.passes import PASSES
from bsq_runtime.errors import DamagedFile, UnknownPack
from bsq_runtime.formats import version1, version2
from bsq_runtime.formats.contents import TILE
from bsq_runtime.packs.kinds import CAUSAL, KINDS, MOTION, RESIDUAL, SCALES, Kind
from bsq_runtime.packs.schedules import Factors, Ladders, Schedule
from bsq_runtime.tokens import MAX_SCALES

MANIFEST = "manifest.json"
GRADIENT = "gradient"
_STEMS = ("encoder", "quantizer", "decoder")


def variant(stem: str, channels: int, purpose: str = "") -> str:
    """The name of a graph that a pack may have, for the settings that send so many channels."""
    return f"{stem}.{purpose}{channels}.onnx"


def lenders(graph: str, files: Iterable[str]) -> list[str]:
    """The graphs whose weights a variant uses. Any other graph is whole."""
    stem, *rest = graph.split(".")
    if len(rest) < 2:
        return []
    stems = ("pass", "step", "memory") if stem == "prior" else f"{stem}.onnx"
    return [name for name in files if name.startswith(stems)]


@dataclass(frozen=True)
class PriorPlan:
    groups: list[int]  # channels in each of the prior's steps
    memory: int  # numbers that it keeps of each token for its neighbours
    endings: dict[int, tuple[int, str]]  # by channels sent: the steps run, and the graph after them

    def file_names(self) -> set[str]:
        steps = max(count for count, _ in self.endings.values())
        return {
            *(f"pass{index}.onnx" for index in range(PASSES)),
            *(f"step{index}.onnx" for index in range(steps)),
            *(graph for _, graph in self.endings.values()),
            "tables.npz",
        }


@dataclass(frozen=True)
class Pyramid:
    schedule: Schedule
    dim: int  # channels of the latent
    span: int  # the networks take up to this many cells, squared, at once


@dataclass(frozen=True)
class Motion:
    keyframes: str  # the id of the pack that codes them
    keyframe_settings: list[int]  # its setting, for each of this pack's
    prices: list[int]  # at each setting: the squared error, in hundredths, that a bit is worth


@dataclass(frozen=True)
class Manifest:
    format: int
    kind: Kind
    stride: int  # pixels along a token's side
    stages: int  # sign bits per channel
    channels: list[int]  # sent under each setting
    halo: list[int]  # how many tokens the encoder, and the decoder, look to each side
    window: int  # tokens along the side of the most that the networks can see, or 0 for any
    pyramid: Pyramid | None  # of the kind "scales"
    half: bool  # a GPU may run the decoder in fp16
    prior: PriorPlan | None  # without one, bits are stored plain
    files: dict[str, str]  # name: SHA-256
    ids: version2.Ids
    frames: int  # of a clip that are tokenized together
    motion: Motion | None  # of the kind "motion"

    @classmethod
    def parse(cls, text: bytes) -> "Manifest":
        try:
            return cls._of(json.loads(text))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise DamagedFile(f"not a valid pack manifest: {error}") from error

    @classmethod
    def _of(cls, document: dict[str, Any]) -> "Manifest":
        if first := document["format"] == version1.VERSION:
            document, ids = version1.in_sections(document), version1.ids(document)
        elif document["format"] == version2.VERSION:
            ids = version2.ids(document)
        else:
            raise UnknownPack(f"its format, {document['format']!r:.20}, needs a newer bsq")
        if not (kind := KINDS.get(document["kind"])):
            raise UnknownPack(f"its kind, {document['kind']!r:.20}, needs a newer bsq")
        tokenizer, prior = document["tokenizer"], document["prior"]
        stride, stages = _wholes(
            "stride and stages", [tokenizer["stride"], tokenizer["stages"]], 64
        )
        channels, halo = _wholes("channels", tokenizer["channels"]), tokenizer["halo"]
        if TILE % stride or len(_wholes("halo", halo, 64, 0)) != 2 or stages not in kind.stages:
            raise ValueError("its kind, stride, stages and halo do not fit together")
        (window,) = _wholes("window", [tokenizer.get("window", 0)], TILE // stride, 0)
        pyramid = _pyramid(tokenizer) if kind is SCALES else None
        if window and (any(halo) or pyramid):
            raise ValueError("a window goes with no halo and no scales")
        between = pyramid.schedule.graphs() if pyramid else kind.between
        variants = {variant(stem, count) for stem in _STEMS for count in set(channels)}
        variants |= _gradients("decoder", channels)
        files, plan = _files(tokenizer, {"encoder.onnx", *between, "decoder.onnx"}, variants), None
        if prior is not None:
            plan = _plan(prior, channels, first)
            files |= _files(prior, plan.file_names(), _gradients("prior", channels))
        (frames,) = _wholes("frames", [tokenizer.get("frames", 1)])
        motion = _motion(tokenizer) if kind is MOTION else None
        if kind in (CAUSAL, MOTION) and not (plan and len(set(channels)) == 1):
            raise ValueError("its kind needs a prior, and one number of channels")
        shape, half = (stride, stages, channels, halo, window, pyramid), document.get("half", True)
        return cls(document["format"], kind, *shape, bool(half), plan, files, ids, frames, motion)

    @property
    def width(self) -> int:
        """The channels that the decoder takes. Those that a setting does not send are zero."""
        return sum(self.prior.groups) if self.prior else max(self.channels)

    @property
    def codec_of_format_2(self) -> bool:
        return self.kind is RESIDUAL and self.format > version1.VERSION

    @property
    def has_gradients(self) -> bool:
        """Whether it can search for a smaller file."""
        wanted = _gradients("decoder", self.channels) | _gradients("prior", self.channels)
        return wanted <= self.files.keys()

    def graph(self, stem: str, channels: int) -> tuple[str, int]:
        """The graph that does least for that many channels, and how many it works on."""
        name = variant(stem, channels)
        return (name, channels) if name in self.files else (f"{stem}.onnx", self.width)


def _gradients(stem: str, channels: list[int]) -> set[str]:
    return {variant(stem, count, GRADIENT) for count in set(channels)}


def _motion(tokenizer: dict[str, Any]) -> Motion:
    pack, count = tokenizer["keyframes"]["pack"], len(tokenizer["channels"])
    settings = _wholes("keyframe settings", tokenizer["keyframes"]["settings"], 2**16, 0)
    prices = _wholes("prices", tokenizer["prices"], 2**31)
    if not isinstance(pack, str) or (len(settings), len(prices)) != (count, count):
        raise ValueError("its keyframes and prices do not fit its settings")
    return Motion(pack, settings, prices)


def _pyramid(tokenizer: dict[str, Any]) -> Pyramid:
    dim, span = _wholes("dim and span", [tokenizer["dim"], tokenizer["span"]], 1024)
    if len(tokenizer["channels"]) != 1 or span <= 2 * max(tokenizer["halo"]):
        raise ValueError("its channels, span and halo do not fit its scales")
    if "factors" in tokenizer:
        factors = _wholes("factors", tokenizer["factors"], 64)
        if len(factors) > MAX_SCALES or factors[-1] != 1:
            raise ValueError(f"its factors must end in 1, and be at most {MAX_SCALES}")
        return Pyramid(Factors(factors), dim, span)
    rungs = [[_wholes("a grid", grid) for grid in ladder] for ladder in tokenizer["ladders"]]
    if not rungs or not all(0 < len(ladder) < MAX_SCALES for ladder in rungs):
        raise ValueError(f"its ladders must have 1 to {MAX_SCALES - 1} grids")
    return Pyramid(Ladders([[(r, c) for r, c in ladder] for ladder in rungs]), dim, span)


def _plan(prior: dict[str, Any], channels: list[int], first_format: bool) -> PriorPlan:
    groups, (memory,) = _wholes("groups", prior["groups"]), _wholes("memory", [prior["memory"]])
    steps = {end: count for count, end in enumerate(accumulate(groups), 1)}
    if len(groups) > 64 or not steps.keys() >= set(channels):
        raise ValueError("its channels and groups do not fit together")
    endings = {
        sent: version1.ending(groups) if first_format else version2.ending(steps[sent])
        for sent in channels
    }
    return PriorPlan(groups, memory, endings)


def _wholes(name: str, numbers: Any, largest: int = 4096, least: int = 1) -> list[int]:
    if not isinstance(numbers, list) or not 0 < len(numbers) <= 2**16:
        raise ValueError(f"{name} must be a list")
    if not all(type(n) is int and least <= n <= largest for n in numbers):
        raise ValueError(f"{name} must be whole, from {least} to {largest}")
    return numbers


def _files(section: dict[str, Any], names: set[str], optional: set[str]) -> dict[str, str]:
    if section["files"].keys() - optional != names:
        raise ValueError("it lists the wrong files")
    if not all(re.fullmatch("[0-9a-f]{64}", digest) for digest in section["files"].values()):
        raise ValueError("a hash is malformed")
    return dict(section["files"])
