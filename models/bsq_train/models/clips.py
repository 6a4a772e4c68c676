"""Causal clip tokens: two signs steer the motion, and the rest code what the last frame does not predict.

The encoder runs the decoder, so both hold one `State`. Later frames take turns among several sets of
directions, so a scene that stays in view keeps gaining detail.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bsq_runtime.video.turns import (
    EXPECTED,
    GRAPHS,
    MEMORY,
    STATE,
    STEERING,
    TURNS,
    context_of,
    context_width,
    turn_of,
)
from bsq_train.backbones.basis import patch_basis
from bsq_train.backbones.convolutional import PATCH
from bsq_train.backbones.flow import refined, warp
from bsq_train.backbones.layers import blocks, fold, pointwise, unfold
from bsq_train.models.base import Coded, Config, Graph, Lesson
from bsq_train.models.moving import Frame, Moving, joined
from bsq_train.priors.alphabets import Signs
from bsq_train.priors.network import Prior
from bsq_train.quantizers.codes import jittered, sign_through
from bsq_train.training.data import as_images, as_pixels

GROUP, GROUPS = 4, 4  # of the signs that follow the steering
NARROW = 48  # channels that work on motion
TAUGHT, LEAD = 7, 17  # frames that a step learns from, and those that a rare step codes first
PIXELS = 3 * PATCH**2


def clips_config() -> Config:
    bits = STEERING + GROUP * GROUPS
    return Config(64, [128], [2], [1, 3], 96, [2, 4, 4, 8], [bits], 0, "clips")


class State(NamedTuple):
    picture: Tensor
    flow: Tensor
    memory: Tensor


class Expected(NamedTuple):
    """What is known of a frame once its motion is."""

    picture: Tensor
    flow: Tensor
    features: Tensor
    sizes: Tensor  # of the latent's channels


class Clips(Moving):
    kind, alphabet, stride, crops = "causal", Signs(), PATCH, (96, 160)
    frames = 32  # after which it starts anew

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        dim, (width,), (before, after) = config.dim, config.width, config.decoder_depth
        known = 2 + MEMORY
        self.glance = pointwise(PIXELS, NARROW)
        self.steer = nn.Sequential(pointwise(4 + known, NARROW), blocks(NARROW, 1))
        self.steering = nn.Conv2d(NARROW, STEERING, 3, padding=1)
        self.follow = nn.Sequential(
            nn.Conv2d(STEERING + known, NARROW, 3, padding=1),
            blocks(NARROW, 2),
            pointwise(NARROW, 4, zero=True),
        )
        self.look, self.recall = pointwise(PIXELS, width), pointwise(STEERING + known, width)
        self.turns = nn.Parameter(torch.zeros(TURNS, width, 1, 1))
        self.expect, self.sizes = blocks(width, before), pointwise(width, dim, zero=True)
        self.first, self.encoder = pointwise(PIXELS, width), blocks(width, config.encoder_depth[0])
        self.analysis = nn.ModuleDict({"linear": nn.Conv2d(PIXELS, dim, 1, bias=False)})
        self.latent = pointwise(width, dim, zero=True)
        self.down = nn.Parameter(torch.zeros(TURNS * GROUP * GROUPS, dim, 3, 3))
        self.up = nn.Parameter(torch.zeros(TURNS * GROUP * GROUPS, dim, 3, 3))
        self.hear, self.decoder = pointwise(2 * dim, width), blocks(width, after)
        self.synthesis = nn.ModuleDict({"linear": nn.Conv2d(dim, PIXELS, 1, bias=False)})
        self.last, self.keep = pointwise(width, PIXELS, zero=True), pointwise(width, MEMORY)
        self.trust = pointwise(width, dim + 4, zero=True)
        self.prior = Prior(
            config.groups, config.prior_width, True, context=context_width(config.bits[0])
        )

    @torch.no_grad()
    def initialise(self, images: Tensor) -> None:
        """Every turn refreshes the broadest directions, and has finer ones of its own."""
        axes = fold(patch_basis(images, PATCH, self.config.dim, sparse=False), PATCH)
        self.analysis["linear"].get_parameter("weight").copy_(axes)
        self.synthesis["linear"].get_parameter("weight").copy_(axes.transpose(0, 1))
        sizes = F.conv2d(fold(images, PATCH), axes).abs().mean((0, 2, 3))
        first = [0, 1, 3, 4, 0, 2, 5, 6, 0, 1, 7, 8, 0, 9, 10, 11]
        later = [
            [0, 3, 4, 1 + t % 2, *range(5 + t % 2, 13, 2), *range(13 + t, 45, 4)] for t in range(4)
        ]
        for turn, order in enumerate([first, *later]):
            for place, channel in enumerate(order):
                size = 0.08 if turn else sizes[channel] / 2 ** order[:place].count(channel)
                row = turn * GROUP * GROUPS + place
                self.down[row, channel, 1, 1], self.up[row, channel, 1, 1] = 0.1 / size, size

    def halo(self) -> list[int]:
        return [0, 0]  # frames are not cut into tiles

    def settings(self) -> tuple[Tensor, list[int]]:
        return torch.ones(1), self.config.bits

    def times(self, count: int, rare: bool, device: torch.device) -> Tensor:
        return torch.arange(TAUGHT + LEAD * rare, device=device)[:, None].expand(-1, count)

    def start(self, frames: Tensor) -> State:
        cells = torch.zeros_like(frames[:, :1, ::PATCH, ::PATCH])
        return State(
            torch.zeros_like(frames), cells.repeat(1, 2, 1, 1), cells.repeat(1, MEMORY, 1, 1)
        )

    def steering_of(self, frames: Tensor, state: State, wanted: Tensor) -> Tensor:
        change = wanted - state.flow
        x = self.steer[0](torch.cat([(2 * change).tanh(), (change / 4).tanh(), _known(state)], 1))
        x = self.steer[1](x + self.glance(fold(frames - state.picture, PATCH)))
        return (self.steering(x).float() + 2 * change).tanh()

    def expected(self, steering: Tensor, state: State, turn: Any) -> Expected:
        told = torch.cat([steering, _known(state)], 1)
        change, size = self.follow(told).float().split(2, 1)
        nudge = F.avg_pool2d(steering, 3, 1, 1, count_include_pad=False)
        flow = state.flow + change + 0.4 * size.clamp(max=3).exp() * nudge
        picture = warp(state.picture, flow)
        x = self.look(2 * fold(picture, PATCH)) + self.recall(told)
        x = self.expect(x + self.turns[turn].to(x.dtype))
        return Expected(picture, flow, x, (2 * (self.sizes(x).float() / 2).tanh()).exp())

    def signs_of(
        self, frames: Tensor, expected: Expected, turn: Any, noise: Tensor | None
    ) -> Tensor:
        patches = fold(frames - expected.picture, PATCH)
        x = self.encoder(self.first(6 * patches) + expected.features)
        left = (self.analysis["linear"](patches).float() + self.latent(x) / 4) / expected.sizes
        downs, ups = (_of_turn(weights, turn).split(GROUP) for weights in (self.down, self.up))
        signs: list[Tensor] = []
        for group, down in enumerate(downs):
            if group:
                left = left - F.conv2d(signs[-1], ups[group - 1].transpose(0, 1), padding=1)
            signs.append(_signs((10 * F.conv2d(left, down, padding=1).float()).tanh(), noise))
        return torch.cat(signs, 1)

    def updated(self, signs: Tensor, expected: Expected, turn: Any) -> State:
        sent = F.conv2d(signs, _of_turn(self.up, turn).transpose(0, 1), padding=1)
        latent = sent * expected.sizes
        x = self.decoder(self.hear(torch.cat([4 * sent, 2 * latent], 1)) + expected.features)
        gains, doubt = self.trust(x).float().tanh().split([self.config.dim, 4], 1)
        patches = self.synthesis["linear"](latent + latent * gains).float() + self.last(x) / 8
        fine = expected.picture - F.avg_pool2d(expected.picture, 3, 1, 1, count_include_pad=False)
        sharper = fine * F.interpolate(unfold(doubt, 2), scale_factor=PATCH // 2)
        picture = expected.picture + sharper + unfold(patches, PATCH)
        return State(picture, expected.flow, self.keep(x).float().tanh())

    def coded(self, batch: Tensor, times: Tensor | None, level: Tensor) -> Iterator[Frame]:
        return (frame for frame, _ in self._run(batch, None, 0))

    def quantize_run(self, run: Tensor) -> Tensor:
        """This and the next take (batch, channels, frames, height, width)."""
        return torch.stack([frame.code[0] for frame, _ in self._run(run.movedim(2, 0), None, 0)], 2)

    def reconstruct_run(self, code: Tensor) -> Tensor:
        state, pictures = self.start(F.interpolate(code[:, :3, 0], scale_factor=PATCH)), []
        for n, signs in enumerate(code.unbind(2)):
            expected = self.expected(signs[:, :STEERING], state, turn := turn_of(n))
            state = self.updated(signs[:, STEERING:], expected, turn)
            pictures.append(state.picture)
            state = carried(state, turn)
        return torch.stack(pictures, 2)

    def loss(self, images: Tensor, lesson: Lesson) -> Tensor:
        lead = len(images) - TAUGHT
        run = list(self._run(images, lesson.noise, len(images) if lesson.prior_only else lead))
        frames, astray = zip(*run[lead:], strict=True)
        shown, decoded, (code, told), level = joined(frames)
        cost = self.bits([code.detach(), told], level) / shown[0, 0].numel()
        cost = cost + (lesson.distortion(decoded, shown) + 1e-4).log()
        guidance = 0.3 * lesson.noise**2 if lesson.noise is not None else 0
        return cost.mean() + guidance * torch.stack(astray).mean()

    def _run(
        self, shots: Tensor, noise: Tensor | None, lead: int
    ) -> Iterator[tuple[Frame, Tensor]]:
        """Each frame, and how far its motion is from that measured. The first `lead` teach nothing."""
        state, level = self.start(shots[0]), torch.ones_like(shots[0, :, 0, 0, 0])
        earlier: list[Tensor] = []
        for n, frames in enumerate(shots):
            with torch.set_grad_enabled(torch.is_grad_enabled() and n >= lead):
                turn = turn_of(n)
                wanted = refined(state.flow, frames, state.picture) if n else state.flow
                steering = _signs(self.steering_of(frames, state, wanted), noise)
                expected = self.expected(steering, state, turn)
                signs = self.signs_of(frames, expected, turn, noise)
                state = self.updated(signs, expected, turn)
                code, picture = torch.cat([steering, signs], 1), state.picture
                state = carried(state, turn)
                astray = ((state.flow - wanted).square() + 0.01).log().mean()
            earlier.append(code.detach().movedim(1, 3))
            told = context_of(earlier[:-1], n, 0 * earlier[0], torch).movedim(3, 1)
            yield Coded(frames, picture, [code, told], level), astray

    def section(self) -> dict[str, Any]:
        return super().section() | {"frames": self.frames}

    def graphs(self) -> dict[str, Graph]:
        """The encoder runs all four for each frame, and the decoder the second and the fourth."""

        def steer(pixels: Tensor, turn: Tensor, *known: Tensor) -> tuple[Tensor]:
            frames, state = as_images(pixels), State(*known)
            wanted = refined(state.flow, frames, state.picture) * (turn > 0)
            return (_values(self.steering_of(frames, state, wanted)),)

        def expect(steering: Tensor, turn: Tensor, *known: Tensor) -> Expected:
            return self.expected(_code(steering), State(*known), turn[0])

        def encode(pixels: Tensor, turn: Tensor, *known: Tensor) -> tuple[Tensor]:
            return (_values(self.signs_of(as_images(pixels), Expected(*known), turn[0], None)),)

        def decode(values: Tensor, turn: Tensor, *known: Tensor) -> tuple[Tensor, ...]:
            state = self.updated(_code(values), Expected(*known), turn[0])
            return as_pixels(state.picture), *carried(state, turn)

        def example(known: dict[str, Tensor]) -> dict[str, Tensor]:
            state = self.start(as_images(known["pixels"]))
            return dict(zip(STATE, state, strict=True)) | {"turn": torch.tensor([1])}

        made = (
            (steer, ["steering"]),
            (expect, EXPECTED),
            (encode, ["values"]),
            (decode, ["pixels", *STATE]),
        )
        return {
            name: Graph(function, inputs, outputs, example, planar=(*STATE, *EXPECTED))
            for (name, inputs), (function, outputs) in zip(GRAPHS.items(), made, strict=True)
        }


def _values(z: Tensor) -> Tensor:
    return (z > 0).permute(0, 2, 3, 1).short()


def _code(values: Tensor) -> Tensor:
    return Clips.alphabet.signed(values).permute(0, 3, 1, 2)


def carried(state: State, turn: Any) -> State:
    """To the next frame. The first has no motion, whatever its steering signs said."""
    return State(state.picture.clamp(-0.55, 0.55), state.flow * (turn > 0), state.memory)


def _known(state: State) -> Tensor:
    bend = state.flow - F.avg_pool2d(state.flow, 3, 1, 1, count_include_pad=False)
    return torch.cat([bend.tanh() + (state.flow / 8).tanh(), state.memory], 1)


def _of_turn(weights: Tensor, turn: Any) -> Tensor:
    return weights.unflatten(0, (TURNS, -1))[turn]


def _signs(z: Tensor, noise: Tensor | None) -> Tensor:
    return sign_through(jittered(z, noise))
