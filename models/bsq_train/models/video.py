"""The video codec: what block motion leaves unexplained, at stride 16. Keyframes are a still codec's."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from bsq_runtime.video import context
from bsq_runtime.video.order import SPAN
from bsq_train.backbones.basis import patch_basis
from bsq_train.backbones.layers import fold
from bsq_train.backbones.predicted import (
    PATCH,
    STRIDE,
    Prediction,
    ResidualDecoder,
    ResidualEncoder,
)
from bsq_train.models.base import Coded, Config, Graph, Lesson, spread
from bsq_train.models.codec import EXTRA_FROM, SETTINGS, TRADE, Codec
from bsq_train.models.moving import Frame, Moving, joined
from bsq_train.priors.alphabets import Cells
from bsq_train.priors.network import Prior
from bsq_train.quantizers.codes import round_through
from bsq_train.training.data import as_images, as_pixels
from bsq_train.training.matching import guesses, match

LOWEST, RANGE = -0.5, 1.75  # its levels, from 0 to 1, on the still codec's scale
DEPTHS = 4
FIRST_FALL, FALL = 0.1, 0.055  # of the level: from the keyframe, and at each depth


def video_config(keyframes: str) -> Config:
    groups = [4, 12, 24, 40, 64, 96, 144]
    details = {"keyframes": keyframes}
    return Config(384, [128, 192], [3, 3], [4, 3], 192, groups, [], 0, "video", details)


class Video(Moving):
    kind, alphabet, ssim, stride, crops = "motion", Cells(), 0.1, STRIDE, (128, 192)
    reuse = 6

    def __init__(self, config: Config, still: Codec) -> None:
        super().__init__(config)
        self.encoder = ResidualEncoder(config.dim, config.width, config.encoder_depth)
        self.decoder = ResidualDecoder(config.dim, config.width, config.decoder_depth)
        self.prior = Prior(config.groups, config.prior_width, False, context=context.WIDTH)
        self.still = lambda device: still.to(device)  # as a function, it is none of our weights

    @torch.no_grad()
    def initialise(self, images: Tensor) -> None:
        axes = fold(fold(patch_basis(images, STRIDE, self.config.dim, sparse=True), PATCH), 2)
        self.encoder.linear.weight.copy_(axes)
        self.decoder.linear.weight.copy_(axes.transpose(0, 1))

    def halo(self) -> list[int]:
        depths = (self.config.encoder_depth, self.config.decoder_depth)
        return [near // 2 + far + 1 for near, far in depths]

    def settings(self) -> tuple[Tensor, list[int]]:
        return torch.linspace(0, 1, SETTINGS), [self.config.dim] * SETTINGS

    @staticmethod
    def step(level: Tensor) -> Tensor:
        return Codec.step(LOWEST + RANGE * level)

    def told(self, level: Tensor) -> tuple[Tensor, Tensor]:
        return self.step(level).clamp(1 / 16, 1), 2 * level - 1

    def dials(self, level: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What the networks take of a level."""
        step = self.step(level).view(-1, 1, 1, 1)
        return 1.5 * level, step, 0.5 * step.rsqrt()

    def times(self, count: int, rare: bool, device: torch.device) -> Tensor:
        """A keyframe, the ends of two spans, and one way down through the middles."""
        sides = 2 * torch.randint(2, (DEPTHS, count), device=device) - 1
        halves = SPAN >> torch.arange(1, DEPTHS + 1, device=device)[:, None]
        ends = SPAN * torch.arange(3, device=device)[:, None].expand(-1, count)
        return torch.cat([ends, SPAN + (sides * halves).cumsum(0)])

    def coded(self, batch: Tensor, times: Tensor | None, level: Tensor) -> Iterator[Frame]:
        assert times is not None
        return (frame for frame, _ in self._chain(batch, times, level))

    def examples(self, batch: Tensor, times: Tensor | None) -> list[Tensor]:
        """Each predicted frame beside its guesses, which this model's own references gave."""
        assert times is not None
        frames, both = zip(*self._chain(batch, times, spread(batch[0])), strict=True)
        shown, _, (_, told), level = joined(frames)
        return [shown, torch.cat(both), told, level]

    def loss(self, images: Tensor, lesson: Lesson) -> Tensor:
        both, told, level = lesson.rest
        prediction, dials = Prediction.of(*both.unbind(1)), self.dials(level)
        with torch.set_grad_enabled(not lesson.prior_only):
            cells = self.encoder(images, prediction, *dials)
        code, step = round_through(cells), self.step(level)
        noisy = None if lesson.prior_only else cells + (torch.rand_like(cells) - 0.5)
        cost = lesson.rate_weight * self.grid_bits(code, level, noisy, told) / images[0, 0].numel()
        if not lesson.prior_only:
            error = lesson.distortion(self.decoder(code, prediction, *dials), images)
            cost = cost + TRADE * error / step**2
        return 2 * (5 * step * cost + 0.05).sqrt().mean()

    @torch.no_grad()
    def _chain(self, shots: Tensor, times: Tensor, top: Tensor) -> Iterator[tuple[Frame, Tensor]]:
        """Each predicted frame, with its guesses."""
        levels, batch = self._levels(top), torch.arange(len(top), device=top.device)[:, None]
        settings = (levels * (SETTINGS - 1)).round().long()[..., None, None]
        sources = _references(times)
        with torch.autocast(top.device.type, enabled=False):
            prices = 3 / TRADE * self.step(levels[1:].flatten()) ** 2
            lone = (sources[..., 0] == sources[..., 1]).flatten()
            references = shots[sources, batch].flatten(0, 1)
            motions = match(shots[1:].flatten(0, 1), references, prices, lone).split(len(top))
        picture, whole = self._keyframes(shots[0], LOWEST + RANGE * levels[0])
        pictures, traces = (
            [_stored(picture)],
            [context.first_trace(_whole(whole), settings[0], torch)],
        )
        for n, (source, motion) in enumerate(zip(sources, motions, strict=True), 1):
            with torch.autocast(top.device.type, enabled=False):
                both = guesses(torch.stack(pictures)[source, batch], motion)
            prediction, dials = Prediction.of(both[:, 0], both[:, 1]), self.dials(levels[n])
            code = self.encoder(shots[n], prediction, *dials).round()
            decoded = self.decoder(code, prediction, *dials)
            followed = context.follow(torch.stack(traces)[source, batch], motion, torch)
            told = context.context_of(followed, motion, torch).permute(0, 3, 1, 2)
            pictures.append(_stored(decoded))
            traces.append(context.next_trace(followed, _whole(code), settings[n], torch))
            yield Coded(shots[n], decoded, [code, told], levels[n]), both

    @staticmethod
    def _levels(top: Tensor) -> Tensor:
        """Of each frame. They fall by chance amounts, so that the encoder is free to choose."""
        key = (top * (RANGE + LOWEST) - LOWEST) / RANGE
        depths = (torch.arange(DEPTHS + 2, device=top.device)[:, None] - 1).clamp(min=0)
        first, each = 0.3 + 1.2 * torch.rand(2, len(top), device=top.device)
        falls = FIRST_FALL * first + FALL * each * depths
        return torch.cat([key[None], key - falls + 0.015 * torch.randn_like(falls)]).clamp(0, 1)

    def _keyframes(self, images: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
        still = self.still(images.device)
        cells = still.to_cells(still.encode(fold(images, PATCH)), level).round()
        cells[:, still.dim :] *= (level >= EXTRA_FROM).view(-1, 1, 1, 1)
        return still.reconstruct(cells, level), cells

    def section(self) -> dict[str, Any]:
        levels, still = self.settings()[0], self.still(torch.device("cpu")).settings()[0]
        nearest = (LOWEST + RANGE * levels[:, None] - still).abs().argmin(1).tolist()
        keyframes = {"pack": self.config.details["keyframes"], "settings": nearest}
        prices = (100 * (255 * self.step(levels)) ** 2 / TRADE).round().long().tolist()
        return super().section() | {"keyframes": keyframes, "prices": prices}

    def graphs(self) -> dict[str, Graph]:
        levels, middle = self.settings()[0], Cells.middle

        def known(first: Tensor, second: Tensor, setting: Tensor) -> tuple[Any, ...]:
            prediction = Prediction.of(first * (1 / 255) - 0.5, second * (1 / 255) - 0.5)
            return prediction, *self.dials(levels[setting])

        def encode(pixels: Tensor, *given: Tensor) -> tuple[Tensor]:
            cells = self.encoder(as_images(pixels), *known(*given))
            return ((cells + (middle + 0.5)).clamp(0, 2 * middle - 1).permute(0, 2, 3, 1).short(),)

        def decode(values: Tensor, *given: Tensor) -> tuple[Tensor]:
            code = self.alphabet.signed(values).permute(0, 3, 1, 2)
            return (as_pixels(self.decoder(code, *known(*given))),)

        def example(known: dict[str, Tensor]) -> dict[str, Tensor]:
            return {name: known["pixels"].permute(0, 3, 1, 2).float() for name in planar}

        planar = ("first", "second")
        given = [*planar, "setting"]
        return {
            "encoder.onnx": Graph(encode, ["pixels", *given], ["values"], example, planar),
            "decoder.onnx": Graph(decode, ["values", *given], ["pixels"], planar=planar),
        }


def _references(times: Tensor) -> Tensor:
    """For each frame after the first, the nearest coded one on each side: (frames - 1, batch, 2)."""
    pairs = []
    for n in range(1, len(times)):
        gaps = times[n] - times[:n]
        before, after = (torch.where(gap > 0, gap, 1000).argmin(0) for gap in (gaps, -gaps))
        pairs.append(torch.stack([before, torch.where((gaps < 0).any(0), after, before)], -1))
    return torch.stack(pairs)


def _stored(pictures: Tensor) -> Tensor:
    return as_images(as_pixels(pictures.float()))


def _whole(code: Tensor) -> Tensor:
    return code.round().long().permute(0, 2, 3, 1)
