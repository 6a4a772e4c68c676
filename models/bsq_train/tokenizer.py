"""A pack's tokenizer as a torch module, for use in other people's models."""

import os
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.files import PathLike
from bsq_runtime.options import Options
from bsq_runtime.packs.catalog import Catalog, user_folders
from bsq_runtime.packs.pack import Pack
from bsq_train.models.base import Still
from bsq_train.models.clips import Clips
from bsq_train.models.pyramid import Pyramid
from bsq_train.models.vit import VitTokenizer
from bsq_train.models.weights import load_pack
from bsq_train.quantizers.codes import pack_bits, unpack_signs

Ids = Tensor | list[Tensor]


def load_tokenizer(name: PathLike = "tokens", bits_per_token: int | None = None) -> "Tokenizer":
    """`name` is a pack's name, id or folder, or "hf://ORG/REPO". The weights come frozen."""
    pack = Catalog(user_folders()).open(name)
    if not pack.info.bits_per_token:
        raise InvalidArgument(f"pack {os.fspath(name)} is a codec, and has no token ids")
    setting = pack.setting_for(Options.of("tokenize", {"bits_per_token": bits_per_token}))
    return Tokenizer(pack, setting).eval().requires_grad_(False)


class Tokenizer(nn.Module):
    """Ids are int64, (batch, rows, columns); from a multi-scale pack, a list of them, coarsest first."""

    level: Tensor

    def __init__(self, pack: Pack, setting: int) -> None:
        super().__init__()
        self.model, self.id, self.stride = load_pack(pack), pack.tokenizer, pack.stride
        self.bits_per_token, self._grid, self._grids = (
            pack.manifest.channels[setting],
            pack.grid,
            pack.grids,
        )
        self.register_buffer("level", self.model.settings()[0][[setting]], persistent=False)

    @torch.no_grad()
    def encode(self, images: Tensor) -> Ids:
        """From (batch, 3, height, width) in [0, 1], or for video (batch, 3, frames, height, width)."""
        if not (images.is_floating_point() and images.ndim in (4, 5) and images.shape[1] == 3):
            raise InvalidArgument(
                "images must be floats of shape (batch, 3, height, width), "
                f"not {images.dtype} {tuple(images.shape)}"
            )
        below, right = (-side % self.stride for side in images.shape[-2:])
        padding = (0, right, 0, below, *(0, 0) * (images.ndim - 4))
        images = F.pad(images.to(self.level.dtype) - 0.5, padding, "replicate")
        if images.ndim == 5:
            code = self._in_runs(images, encode=True)
        else:
            code = self._still().quantize(images, self.level.expand(len(images)))
        return [self._ids(grid) for grid in code] if isinstance(code, list) else self._ids(code)

    def signs(self, ids: Tensor) -> Tensor:
        """+-1 along a new last axis, the lowest bit first."""
        if self.bits_per_token < 64 and bool((ids >> self.bits_per_token).any()):
            raise InvalidArgument(f"ids must lie in 0 to {2**self.bits_per_token - 1}")
        return unpack_signs(ids.long(), self.bits_per_token).to(self.level.dtype)

    def decode(self, ids: Tensor | Sequence[Tensor], size: tuple[int, int] | None = None) -> Tensor:
        """Images in [0, 1], of `size` (width, height) if given. Gradients reach ids given as `signs`."""
        code = [self._code(grid) for grid in ([ids] if isinstance(ids, Tensor) else ids)]
        level = self.level.expand(len(code[0]))
        grids = [(grid.shape[-2], grid.shape[-1]) for grid in code]
        images: Tensor
        if isinstance(self.model, Pyramid):
            cells = self._grid(size) if size else self.model.schedule.cells(grids)
            self._check(grids, self.model.schedule.grids(cells))
            images = self.model.reconstruct(code, level, cells)
        else:
            self._check(grids, self._grids(size) if size else grids[:1])
            if code[0].ndim == 5:
                images = self._in_runs(code[0], encode=False)
            else:
                images = self._still().reconstruct(code[0], level)
        width, height = size or (None, None)
        return (images[..., :height, :width] + 0.5).clamp(0, 1)

    def forward(self, images: Tensor) -> Tensor:
        """There and back."""
        return self.decode(self.encode(images), (images.shape[-1], images.shape[-2]))

    def _ids(self, code: Tensor) -> Tensor:
        return pack_bits(code[:, : self.bits_per_token].movedim(1, -1) > 0)

    def _code(self, grid: Tensor) -> Tensor:
        signs = grid.to(self.level.dtype) if grid.is_floating_point() else self.signs(grid.long())
        if signs.ndim not in (4, 5) or signs.shape[-1] != self.bits_per_token:
            raise InvalidArgument(
                f"give ids of shape (batch, rows, columns), or signs with a last axis of "
                f"{self.bits_per_token}, not {grid.dtype} {tuple(grid.shape)}"
            )
        return F.pad(signs, (0, self.model.config.bits[-1] - self.bits_per_token)).movedim(-1, 1)

    @staticmethod
    def _check(grids: list[Any], expected: list[Any]) -> None:
        if grids != expected[: len(grids)]:
            raise InvalidArgument(f"the grids should be {expected}, not {grids}")

    def _still(self) -> Still:
        if not isinstance(self.model, Still):
            raise InvalidArgument("this pack takes frames: give it a time axis")
        return self.model

    def _in_runs(self, x: Tensor, encode: bool) -> Tensor:
        """(batch, channels, frames, ...), as many frames at a time as the pack takes together."""
        if not isinstance(model := self.model, VitTokenizer | Clips):
            raise InvalidArgument("this pack takes pictures, and not frames")
        network = model.quantize_run if encode else model.reconstruct_run
        return torch.cat([network(run) for run in x.split(model.frames, 2)], 2)
