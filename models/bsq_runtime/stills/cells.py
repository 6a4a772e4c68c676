"""A codec's values before they are rounded, for one tile and the tokens around it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from bsq_runtime.entropy.coder import Array
from bsq_runtime.media.picture import Picture, rgb_array
from bsq_runtime.networks.tiling import Area
from bsq_runtime.packs.pack import Pack
from bsq_runtime.stills.pipeline import Pipeline
from bsq_runtime.stills.touches import is_grey
from bsq_runtime.tokens import value_type

TWICE_FROM = 0.9  # of the way through the settings
SAVED_BELOW = 0.22  # the cells' mean distance from whole numbers, which is 0.25 by chance


def corrections(pack: Pack, setting: int) -> int:
    """At the settings with extra channels, a cell is smaller than what the networks disagree by.
    Uncorrected, that would cap the quality, and add up when a picture is saved again and again."""
    channels = pack.manifest.channels
    if not pack.manifest.codec_of_format_2 or channels[setting] == channels[0]:
        return 0
    return 1 + (setting > TWICE_FROM * len(channels))


def was_saved(cells: Array) -> bool:
    """Whether the picture looks decoded from this very setting. Then a correction finds its tokens."""
    detail = cells[..., 4:68]
    detail = detail[np.abs(detail) > 0.5]
    return len(detail) > 30 and float(np.abs(detail - detail.round()).mean()) < SAVED_BELOW


@dataclass
class Window:
    """Part of a picture, which the networks take as if it were the whole."""

    line: Pipeline
    picture: Picture
    area: Area
    setting: int

    @cached_property
    def pixels(self) -> Array:
        return self.line.pixels(self.picture, self.area)

    @cached_property
    def counted(self) -> Array:
        """Which samples will be seen: neither padding nor fully transparent."""
        left, top, right, bottom = box = self.line.box(self.area)
        seen = np.zeros(self.pixels.shape, bool)
        seen[: bottom - top, : right - left] = True
        if self.picture.mode.endswith("A"):
            clear = np.asarray(self.picture.region(box).getchannel("A")) == 0
            seen[: bottom - top, : right - left][clear] = False
        return seen

    def cells(self) -> Array:
        """(rows, columns, channels). A correction aims off by what a round trip adds."""
        aim = cells = self._cells_of(self.pixels)
        for _ in range(corrections(self.line.pack, self.setting) or was_saved(aim)):
            whole = cells.round()
            cells = aim - (self._cells_of(self.drawn(whole)) - whole)
        return cells

    def values(self, cells: Array) -> Array:
        middle = 2 ** (self.line.pack.stages - 1)
        return (
            (cells.round() + middle)
            .clip(0, 2 * middle - 1)
            .astype(value_type(self.line.pack.stages))
        )

    def drawn(self, cells: Array) -> Array:
        """As it would be decoded."""
        inputs = {
            "values": self.values(cells)[None].astype(np.int16),
            "setting": np.array([self.setting]),
        }
        graph = self.line.graph("decoder", self.setting)
        pixels = self.line.cpu.run(self.line.pack, graph, inputs)["pixels"][0]
        return rgb_array(Image.fromarray(pixels).convert("L")) if self._grey else pixels

    @cached_property
    def _grey(self) -> bool:
        return is_grey(self.pixels)

    def _cells_of(self, pixels: Array) -> Array:
        latent = self.line.encoded(pixels, self.line.graph("encoder", self.setting))
        return self.line.quantized(latent, self.setting)["cells"][0]
