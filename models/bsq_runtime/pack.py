"""A pack: a folder of ONNX graphs and probability tables, described and hashed by its manifest."""

import hashlib
import json
import re
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from bsq_runtime.container import TILE
from bsq_runtime.errors import DamagedFile, InvalidArgument, UnknownPack
from bsq_runtime.files import read_file
from bsq_runtime.jobs import PackInfo
from bsq_runtime.passes import PASSES
from bsq_runtime.tokens import MAX_STAGES, Tokens

MANIFEST, FORMAT = "manifest.json", 1
TOKENIZER_FILES = ("encoder.onnx", "quantizer.onnx", "decoder.onnx")


@dataclass(frozen=True)
class Manifest:
    """The keys of manifest.json that decide what a pack computes. Together they make its id."""

    stride: int  # pixels along a token's side
    stages: int  # sign bits per channel
    channels: list[int]  # sent under each setting
    groups: list[int]  # channels in each of the prior's steps
    halo: list[int]  # how many tokens the encoder, and the decoder, look to each side
    memory: int  # numbers that the prior keeps of each token for its neighbours
    files: dict[str, str]  # name: SHA-256

    @classmethod
    def parse(cls, text: bytes) -> "Manifest":
        try:
            document = json.loads(text)
            if document["format"] != FORMAT:
                raise ValueError("its format needs a newer bsq")
            manifest = cls(**{field.name: document[field.name] for field in fields(cls)})
            manifest._check()
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise DamagedFile(f"not a valid pack manifest: {error}") from error
        return manifest

    def _check(self) -> None:
        for name, numbers, largest in (
            ("stride", [self.stride], 64),
            ("stages", [self.stages], MAX_STAGES),
            ("channels", self.channels, 4096),
            ("groups", self.groups, 4096),
            ("halo", self.halo, 64),
            ("memory", [self.memory], 4096),
        ):
            if not isinstance(numbers, list) or not 0 < len(numbers) <= 2**16:
                raise ValueError(f"{name} must be a list")
            if not all(type(n) is int and 0 < n <= largest for n in numbers):
                raise ValueError(f"{name} must be whole, from 1 to {largest}")
        ends = {sum(self.groups[: i + 1]) for i in range(min(len(self.groups), 64))}
        if (
            TILE % self.stride
            or len(self.halo) != 2
            or not ends >= {*self.channels, sum(self.groups)}
        ):
            raise ValueError("its stride, halo, channels and groups do not fit together")
        if self.files.keys() != set(file_names(len(self.groups))):
            raise ValueError("it lists the wrong files")
        if not all(re.fullmatch("[0-9a-f]{64}", digest) for digest in self.files.values()):
            raise ValueError("a hash is malformed")


def file_names(groups: int) -> list[str]:
    steps = [f"pass{i}.onnx" for i in range(PASSES)] + [f"step{i}.onnx" for i in range(groups + 1)]
    return [*TOKENIZER_FILES, *steps, "tables.npz"]


def _digest(value: Any, digits: int) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:digits]


class Pack:
    def __init__(self, folder: Path) -> None:
        self.folder, self.name = folder, folder.resolve().name
        if not (folder / MANIFEST).is_file():
            raise UnknownPack(f"{folder} is not a pack: it has no {MANIFEST}")
        self.manifest = Manifest.parse(read_file(folder / MANIFEST))
        self.stride, self.stages = self.manifest.stride, self.manifest.stages

    @cached_property
    def id(self) -> str:
        """What a .bsq file names."""
        return _digest(vars(self.manifest), 8)

    @cached_property
    def tokenizer(self) -> str:
        """What tokens name. It leaves out the prior, so that a better one does not orphan them."""
        return _digest([self.manifest.files[name] for name in TOKENIZER_FILES], 16)

    @cached_property
    def info(self) -> PackInfo:
        bits = tuple(self.manifest.channels) if self.stages == 1 else ()
        return PackInfo(self.name, self.id, self.tokenizer, self.stride, bits)

    def read(self, name: str) -> bytes:
        data = read_file(self.folder / name)
        if hashlib.sha256(data).hexdigest() != self.manifest.files[name]:
            raise DamagedFile(f"pack {self.name}: {name} does not match its hash")
        return data

    def grid(self, size: tuple[int, int]) -> tuple[int, int]:
        """(rows, columns) of tokens for an image of (width, height)."""
        return -(-size[1] // self.stride), -(-size[0] // self.stride)

    def setting_for_bits(self, bits: int) -> int:
        return self.manifest.channels.index(self.info.check_bits(bits))

    def setting_for_quality(self, quality: int) -> int:
        return (quality - 1) * (len(self.manifest.channels) - 1) // 99

    def quality_of(self, setting: int) -> float:
        return 1 + 99 * setting / max(1, len(self.manifest.channels) - 1)

    def place(self, tokens: Tokens) -> tuple[tuple[int, int], int]:
        """The image size and the setting of tokens, once checked against this pack."""
        channels = tokens.values.shape[2]
        setting = (
            self.setting_for_bits(tokens.bits_per_token) if self.stages == 1 else tokens.setting
        )
        if tokens.stages != self.stages or self.manifest.channels[setting : setting + 1] != [
            channels
        ]:
            raise InvalidArgument(
                f"the tokens' channels, stages or setting do not fit pack {self.name}"
            )
        size = tokens.size or (tokens.shape[1] * self.stride, tokens.shape[0] * self.stride)
        if self.grid(size) != tokens.shape:
            raise InvalidArgument(
                f"a {size[0]}x{size[1]} image has a grid of {self.grid(size)}, not {tokens.shape}"
            )
        return size, setting
