"""Plain BSQ between two transformers, as in BSQ-ViT."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bsq_runtime.formats.contents import TILE
from bsq_runtime.networks.tiling import Area, Grid, cut
from bsq_train.backbones.layers import fold, unfold
from bsq_train.backbones.vit import Shape, Transformer
from bsq_train.models.base import Config, Graph
from bsq_train.models.one_grid import Plain
from bsq_train.models.tokenizer import prior_groups
from bsq_train.quantizers.codes import jittered


def vit_config(
    bits: list[int],
    patch: int = 8,
    encoder: Shape | None = None,
    decoder: Shape | None = None,
    pixels: tuple[float, float] = (-1, 1),
    sign: float = 1.0,
) -> Config:
    """`pixels` are black and white to its networks, and `sign` the size of a code's coordinate."""
    shapes = {
        "encoder": asdict(encoder or Shape(128, 2, 4, 256, 16, norm_first=False)),
        "decoder": asdict(decoder or Shape(128, 4, 4, 256, 16, norm_first=False, norm_last=False)),
    }
    details = shapes | {"patch": patch, "pixels": list(pixels), "sign": sign}
    return Config(bits[-1], [], [], [], 96, prior_groups(bits), bits, 0, "vit", details)


class VitTokenizer(Plain):
    """A picture larger than its window is cut into windows, as the runtime cuts it."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        details = config.details
        self.stride, self.patches = details["patch"], (details["patch"],) * 2
        self.encoder = Transformer(3 * self.stride**2, config.dim, Shape(**details["encoder"]))
        self.decoder = Transformer(config.dim, 3 * self.stride**2, Shape(**details["decoder"]))
        self.window, self.frames = self.encoder.shape.window, self.encoder.shape.frames
        black, white = details["pixels"]
        self.grey, self.contrast = (black + white) / 2, white - black

    @torch.no_grad()
    def initialise(self, images: Tensor) -> None:
        for transformer in (self.encoder, self.decoder):
            for name, parameter in transformer.blocks.named_parameters():
                if ".answer." in name or ".narrow." in name:
                    parameter.zero_()
        self.decoder.last.weight.mul_(0.1)

    def halo(self) -> list[int]:
        return [0, 0]

    def section(self) -> dict[str, Any]:
        return super().section() | {"window": self.window, "frames": self.frames}

    def encode(self, patches: Tensor, noise: Tensor | None = None, frames: Any = 1) -> Tensor:
        z = self._in_windows(self.encoder, patches * self.contrast + self.grey, frames)
        point = F.normalize(z.to(patches.dtype), dim=1)
        return point if noise is None else jittered((point * self.config.dim**0.5).tanh(), noise)

    def decode(self, code: Tensor, level: Tensor, octets: bool = False, frames: Any = 1) -> Tensor:
        drawn = self._in_windows(self.decoder, code * self.config.details["sign"], frames)
        patches = (drawn.to(code.dtype) - self.grey) / self.contrast
        return patches * 255 + 128 if octets else patches

    def quantize_run(self, run: Tensor) -> Tensor:
        """This and the next take (batch, channels, frames, height, width)."""
        patches = fold(run.transpose(1, 2).flatten(0, 1), self.stride)
        signs = self.quantizer.signs(self.encode(patches, None, run.shape[2]))
        return signs.unflatten(0, (len(run), -1)).transpose(1, 2)

    def reconstruct_run(self, code: Tensor) -> Tensor:
        frames = code.transpose(1, 2).flatten(0, 1)
        patches = self.decode(frames, code.new_ones(len(frames)), False, code.shape[2])
        return unfold(patches, self.stride).unflatten(0, (len(code), -1)).transpose(1, 2)

    def graphs(self) -> dict[str, Graph]:
        """Its encoder and decoder are also told how many `frames` of the batch make a clip."""

        def encode(pixels: Tensor, frames: Tensor) -> tuple[Tensor]:
            return (self.encode(self.from_pixels(pixels), None, frames).permute(0, 2, 3, 1),)

        def one_window(known: dict[str, Tensor]) -> dict[str, Tensor]:
            side = self.window * self.stride
            return {"pixels": known["pixels"][:, :side, :side], "frames": torch.tensor([1])}

        graphs = super().graphs()
        graphs["encoder.onnx"] = Graph(encode, ["pixels", "frames"], ["latent"], one_window)
        graphs["decoder.onnx"].inputs.append("frames")
        return graphs

    def _in_windows(self, network: Transformer, x: Tensor, frames: int | Tensor) -> Tensor:
        if isinstance(frames, Tensor):  # in a graph, to which the runtime gives one window
            return network(x, frames[0])
        alike = defaultdict[Grid, list[Area]](list)
        for tile in cut((x.shape[2], x.shape[3]), TILE // self.stride):
            for top, left, bottom, right in cut(tile.grid, self.window):
                area = Area(top + tile.top, left + tile.left, bottom + tile.top, right + tile.left)
                alike[area.grid].append(area)
        result = x.new_empty(len(x), network.last.out_features, *x.shape[2:])
        for areas in alike.values():
            made = network(torch.cat([x[:, :, *area.slices()] for area in areas]), frames)
            for area, part in zip(areas, made.chunk(len(areas)), strict=True):
                result[:, :, *area.slices()] = part
        return result
