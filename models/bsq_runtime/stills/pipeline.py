"""One picture's steps through one pack: pixels, latent, tokens, bytes, and back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image, ImageFilter

from bsq_runtime.entropy.coder import Array
from bsq_runtime.formats.contents import TILE, Contents, Header, Layout
from bsq_runtime.jobs import Progress
from bsq_runtime.media.picture import Box, Picture, rgb_array, shifted
from bsq_runtime.networks.sessions import Arrays, Runner
from bsq_runtime.networks.tiling import Area, Grid, cut, map_ahead
from bsq_runtime.packs.pack import Pack
from bsq_runtime.stills import alpha
from bsq_runtime.tokens import Tokens

A = TypeVar("A")
B = TypeVar("B")
Piece = tuple[Box, Image.Image]
# Padding that copied the edge's own errors would move the tokens each time a picture is saved again.
EDGE_BLUR = 8


class Trials(NamedTuple):
    """A picture under any setting."""

    coded: Callable[[int], Contents]
    drawn: Callable[[int], Iterator[Piece]]


@dataclass
class Pipeline(ABC):
    pack: Pack
    size: tuple[int, int]
    cpu: Runner
    networks: Runner  # for the image encoder and decoder: the CPU again, or a GPU
    pool: Executor | None
    ahead: int
    progress: Progress

    @abstractmethod
    def tokenize(self, picture: Picture, setting: int) -> Tokens: ...

    @abstractmethod
    def detokenize(self, tokens: Tokens, setting: int) -> Iterator[Piece]:
        """The picture in disjoint RGB pieces."""

    @abstractmethod
    def encode(self, tokens: Tokens, setting: int) -> Contents: ...

    @abstractmethod
    def decode(self, file: Contents) -> Tokens: ...

    @abstractmethod
    def trials(self, picture: Picture, several: bool) -> Trials:
        """With `several`, work is worth keeping from one call to the next."""

    @abstractmethod
    def draw(self, file: Contents, box: Box) -> Iterator[Piece]:
        """Pieces that cover `box`."""

    @cached_property
    def grid(self) -> Grid:
        return self.pack.grid(self.size)

    @cached_property
    def tiles(self) -> list[Area]:
        return cut(self.grid, TILE // self.pack.stride)

    def box(self, area: Area) -> Box:
        return area.box(self.pack.stride, self.size)

    def area(self, box: Box) -> Area:
        left, top, right, bottom = box
        return Area(
            top // self.pack.stride, left // self.pack.stride, *self.pack.grid((right, bottom))
        )

    def header(self, setting: int, layout: Layout = Layout.PICTURE) -> Header:
        return Header(self.pack.manifest.format, self.pack.id, setting, self.size, "RGB", layout)

    def each(
        self, function: Callable[[A], B], items: Iterable[A], report: bool = True, count: int = 0
    ) -> Iterator[B]:
        """`function` over one item per tile, or `count`, in order, on as many cores as the job has."""
        results = (
            map_ahead(self.pool, function, items, self.ahead) if self.pool else map(function, items)
        )
        count = count or len(self.tiles)
        for done, result in enumerate(results):
            if report:
                self.progress(done % count + 1, count)
            yield result

    def graph(self, stem: str, setting: int) -> str:
        return self.pack.manifest.graph(stem, self.pack.manifest.channels[setting])[0]

    def pixels(self, picture: Picture, area: Area) -> Array:
        """As the encoder takes them: RGB, in whole tokens."""
        region = picture.region(self.box(area))
        pixels = rgb_array(alpha.fill_hidden(region) if picture.mode.endswith("A") else region)
        blur = EDGE_BLUR * self.pack.manifest.codec_of_format_2
        return _extended(_extended(pixels, 0, self.pack.stride, blur), 1, self.pack.stride, blur)

    def encoded(self, pixels: Array, graph: str) -> Array:
        inputs = {"pixels": pixels[None], "frames": np.array([1])}
        return self.networks.run(self.pack, graph, inputs)["latent"][0]

    def latent(self, picture: Picture, area: Area, graph: str = "encoder.onnx") -> Array:
        window = area.grown(self.pack.manifest.halo[0], self.grid)
        latent = self.encoded(self.pixels(picture, window), graph)
        return np.ascontiguousarray(latent[area.slices(window)])

    def quantized(self, latent: Array, setting: int) -> Arrays:
        inputs = {"latent": latent[None], "setting": np.array([setting])}
        return self.cpu.run(self.pack, self.graph("quantizer", setting), inputs)

    def piece(self, area: Area, window: Area, inputs: Arrays, graph: str = "decoder.onnx") -> Piece:
        """`area`, from the decoder's inputs for the window around it."""
        inputs = inputs | {"frames": np.array([1])}
        pixels = self.networks.run(self.pack, graph, inputs)["pixels"]
        piece, box = Image.fromarray(pixels[0]), self.box(area)
        inner = shifted(box, self.box(window))
        return box, piece if inner == (0, 0, *piece.size) else piece.crop(inner)


def _extended(pixels: Array, axis: int, stride: int, blur: int) -> Array:
    """To a multiple of `stride`, by repeating the edge."""
    if not (missing := -pixels.shape[axis] % stride):
        return pixels
    strip = pixels[:, -blur - 1 :] if axis else pixels[-blur - 1 :]
    edge = np.asarray(Image.fromarray(strip).filter(ImageFilter.BoxBlur(blur))).take([-1], axis)
    return np.concatenate([pixels, edge.repeat(missing, axis)], axis)
