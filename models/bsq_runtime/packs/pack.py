"""A pack: a folder of ONNX graphs and probability tables, described and hashed by its manifest."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from bsq_runtime.errors import DamagedFile, InvalidArgument, UnknownPack
from bsq_runtime.files import read_file
from bsq_runtime.networks.tiling import Grid
from bsq_runtime.options import Options
from bsq_runtime.packs.kinds import KINDS, MOTION
from bsq_runtime.packs.manifest import MANIFEST, Manifest
from bsq_runtime.tokens import Tokens


@dataclass(frozen=True)
class PackInfo:
    """What a caller is told of a pack, by a server too."""

    name: str
    id: str  # what a .bsq file names
    tokenizer: str  # what tokens name, so that a better prior does not orphan them
    stride: int
    bits_per_token: tuple[int, ...]  # empty for a pack that takes a quality
    kind: str
    prior: str  # empty for a pack without one
    frames: int = 0  # of a clip that it tokenizes together; 0 for a pack of stills

    def settle(self, options: Options) -> Options:
        return KINDS[self.kind].settle(self.name, self.bits_per_token, options)

    def check_still(self) -> None:
        if call := KINDS[self.kind].takes:
            raise InvalidArgument(f"pack {self.name} is for clips: use {call}")


class Pack:
    def __init__(self, folder: Path) -> None:
        self.folder, self.name = folder, folder.resolve().name
        if not (folder / MANIFEST).is_file():
            raise UnknownPack(f"{folder} is not a pack: it has no {MANIFEST}")
        try:
            self.manifest = manifest = Manifest.parse(read_file(folder / MANIFEST))
        except (DamagedFile, UnknownPack) as error:
            raise type(error)(f"pack {folder}: {error}") from error
        self.kind, self.stride, self.stages = manifest.kind, manifest.stride, manifest.stages
        self.id, self.tokenizer, prior = manifest.ids
        lengths = self.kind.lengths(manifest.channels)
        together = manifest.frames if manifest.frames > 1 else 0
        self.info = PackInfo(
            self.name,
            self.id,
            self.tokenizer,
            self.stride,
            lengths,
            self.kind.name,
            prior,
            together,
        )

    def read(self, name: str) -> bytes:
        data = read_file(self.folder / name)
        if hashlib.sha256(data).hexdigest() != self.manifest.files[name]:
            raise DamagedFile(f"pack {self.name}: {name} does not match its hash")
        return data

    def grid(self, size: tuple[int, int]) -> tuple[int, int]:
        """(rows, columns) of tokens for an image of (width, height)."""
        return -(-size[1] // self.stride), -(-size[0] // self.stride)

    def grids(self, size: tuple[int, int]) -> list[Grid]:
        """Of each scale, coarsest first."""
        pyramid = self.manifest.pyramid
        return pyramid.schedule.grids(self.grid(size)) if pyramid else [self.grid(size)]

    def filled_by(self, grids: list[Grid]) -> tuple[int, int]:
        """The size of the largest image that has these grids."""
        pyramid = self.manifest.pyramid
        rows, columns = pyramid.schedule.cells(grids) if pyramid else grids[-1]
        return columns * self.stride, rows * self.stride

    def setting_for(self, options: Options) -> int:
        return self.kind.setting_for(self.manifest.channels, self.info.settle(options))

    def place(self, tokens: Tokens) -> tuple[tuple[int, int], int]:
        """The image size and the setting of tokens, once checked against this pack."""
        if tokens.coarser and not self.manifest.pyramid:
            raise InvalidArgument(f"the tokens have several scales, and pack {self.name} has one")
        if tokens.frames and self.manifest.pyramid:
            raise InvalidArgument(f"the tokens have frames, and pack {self.name} has none")
        if self.kind is MOTION or not tokens.frames:
            self.info.check_still()
        setting = self.kind.setting_of(self.manifest.channels, tokens)
        if (
            setting is None
            or tokens.stages != self.stages
            or tokens.values.shape[-1] != self.manifest.channels[setting]
        ):
            raise InvalidArgument(
                f"pack {self.name} has no tokens of {tokens.bits_per_token} bits with these stages and setting"
            )
        grids = [(scale.shape[-2], scale.shape[-1]) for scale in tokens.scales]
        size = tokens.size or self.filled_by(grids)
        if (expected := self.grids(size))[: len(grids)] != grids:
            wanted, found = (" + ".join(map(str, each)) for each in (expected, grids))
            raise InvalidArgument(
                f"a {size[0]}x{size[1]} image has a grid of {wanted}, not {found}"
            )
        return size, setting
