"""Quantizers that work alone in any torch model. Each takes channels-last input.

out = BSQ(18)(z)        # z: (..., 18)
out.codes, out.indices, out.loss
BSQ(18).codes_of(out.indices) == out.codes
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Quantized(NamedTuple):
    codes: Tensor  # like the input, with its gradient passed straight through
    indices: Tensor  # int64; at 64 bits the last bit is the sign
    loss: Tensor  # a scalar, already weighted: add it to yours


def sign_through(x: Tensor) -> Tensor:
    """+1 where x > 0, else -1, with the gradient of x."""
    return (x.detach() > 0).to(x.dtype) * 2 - 1 + (x - x.detach())


def round_through(x: Tensor) -> Tensor:
    return x.detach().round() + (x - x.detach())


def project(z: Tensor, radius: float, dim: int = -1) -> Tensor:
    """z joined by the constant coordinate `radius`, put on the sphere of that radius, less that coordinate."""
    return z * (1 + z.square().sum(dim, keepdim=True) / radius**2).rsqrt()


def pack_bits(bits: Tensor) -> Tensor:
    """The sum of 2 ** i over the set bits of the last axis. Past 64 bits, an axis of such words."""
    if bits.shape[-1] > 64:
        return torch.stack([pack_bits(word) for word in bits.split(64, -1)], -1)
    return (bits.long() << torch.arange(bits.shape[-1], device=bits.device)).sum(-1)


def unpack_signs(indices: Tensor, dim: int) -> Tensor:
    bits = indices[..., None] >> torch.arange(min(dim, 64), device=indices.device) & 1
    return (bits.flatten(-2)[..., :dim] if dim > 64 else bits) * 2.0 - 1


def factorized_entropies(logits: Tensor) -> tuple[Tensor, Tensor]:
    """In nats, from (..., d) logits of each bit being set: the mean entropy of one sample's code,
    and an upper bound on the entropy of the batch's. O(d)."""
    logits = logits.reshape(-1, logits.shape[-1])
    chance = logits.sigmoid()
    sample = (F.softplus(logits) - chance * logits).sum(-1).mean()
    mean = chance.mean(0).clamp(1e-6, 1 - 1e-6)
    return sample, (torch.special.entr(mean) + torch.special.entr(1 - mean)).sum()


def enumerated_entropies(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The same two entropies, both exact, by listing every code. O(2 ** d)."""
    dim = logits.shape[-1]
    signs = unpack_signs(torch.arange(2**dim, device=logits.device), dim).to(logits.dtype)
    with torch.autocast(logits.device.type, enabled=False):
        log_chance = (logits.reshape(-1, dim) @ signs.T / 2).log_softmax(-1)
    chance = log_chance.exp()
    return -(chance * log_chance).sum(-1).mean(), torch.special.entr(chance.mean(0) + 1e-30).sum()


def _widened(z: Tensor, dim: int) -> Tensor:
    """At least fp32: sums of squares and entropies need more than bf16 gives."""
    if z.shape[-1] != dim:
        raise ValueError(f"expected {dim} channels on the last axis, got shape {tuple(z.shape)}")
    return z.to(torch.promote_types(z.dtype, torch.float32))


class _Binary(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        if dim < 1:
            raise ValueError(f"a code needs at least one bit, not {dim}")
        self.dim = dim


class BSQ(_Binary):
    """Binary Spherical Quantization (Zhao, Xiong and Krähenbühl, 2024): sign(z / |z|) / sqrt(dim).

    `entropy_weight` scales a penalty that makes each code confident and each bit balanced. It cannot
    see bits that move together, and can collapse a code that way, so it is off by default.
    """

    def __init__(
        self, dim: int, entropy_weight: float = 0.0, gamma: float = 1.0, tau: float = 10.0
    ) -> None:
        super().__init__(dim)
        self.entropy_weight, self.gamma, self.tau = entropy_weight, gamma, tau

    def forward(self, z: Tensor) -> Quantized:
        wide = _widened(z, self.dim)
        length = wide.norm(dim=-1, keepdim=True)
        u = wide / torch.where(length > 0, length, 1)
        codes = (sign_through(u) / math.sqrt(self.dim)).detach() + (u - u.detach())
        loss = u.new_zeros(())
        if self.entropy_weight:
            sample, batch = factorized_entropies(4 * self.tau * u / math.sqrt(self.dim))
            loss = self.entropy_weight * (sample - self.gamma * batch)
        return Quantized(codes.to(z.dtype), pack_bits(u > 0), loss)

    def codes_of(self, indices: Tensor) -> Tensor:
        return unpack_signs(indices, self.dim) / math.sqrt(self.dim)


class ResidualBSQ(_Binary):
    """`stages` rounds of signs, each coding what the last left over at half its gain.

    That is a uniform quantizer of 2 ** stages levels on the projected z, so it is computed as one
    rounding, offset by half a cell to put zero at a cell's centre. `indices` is (..., stages),
    coarsest first. Codes lie within `radius`, and are near z wherever |z| is well below it.
    """

    def __init__(self, dim: int, stages: int = 4, radius: float = 4.0) -> None:
        super().__init__(dim)
        if not 2 <= stages <= 24:
            raise ValueError(f"stages must be from 2 to 24, not {stages}")
        self.stages, self.radius, self.middle = stages, radius, 2 ** (stages - 1)
        self.step = radius / (self.middle - 0.5)

    def forward(self, z: Tensor) -> Quantized:
        point = project(_widened(z, self.dim), self.radius)
        cells = (point.detach() / self.step).round().clamp(-self.middle, self.middle - 1)
        planes = [
            pack_bits(cells.long() + self.middle >> shift & 1)
            for shift in reversed(range(self.stages))
        ]
        codes = cells * self.step + (point - point.detach())
        return Quantized(codes.to(z.dtype), torch.stack(planes, z.ndim - 1), point.new_zeros(()))

    def codes_of(self, indices: Tensor) -> Tensor:
        gains = 2.0 ** torch.arange(self.stages - 2, -2, -1, device=indices.device)
        return ((unpack_signs(indices, self.dim) * gains[:, None]).sum(-2) - 0.5) * self.step


class LFQ(_Binary):
    """Lookup-Free Quantization (Yu et al., 2023): sign(z), with no sphere.

    Its entropy penalty lists all 2 ** dim codes, as published, so it is limited to 20 bits.
    """

    def __init__(
        self,
        dim: int,
        commitment: float = 0.25,
        entropy_weight: float = 0.0,
        gamma: float = 1.0,
        tau: float = 100.0,
    ) -> None:
        super().__init__(dim)
        if entropy_weight and dim > 20:
            raise ValueError(f"LFQ's entropy penalty would list 2 ** {dim} codes: use BSQ's")
        self.commitment, self.entropy_weight, self.gamma, self.tau = (
            commitment,
            entropy_weight,
            gamma,
            tau,
        )

    def forward(self, z: Tensor) -> Quantized:
        wide = _widened(z, self.dim)
        codes = sign_through(wide)
        loss = self.commitment * F.mse_loss(wide, codes.detach())
        if self.entropy_weight:
            sample, batch = enumerated_entropies(4 * self.tau * wide)
            loss = loss + self.entropy_weight * (sample - self.gamma * batch)
        return Quantized(codes.to(z.dtype), pack_bits(z > 0), loss)

    def codes_of(self, indices: Tensor) -> Tensor:
        return unpack_signs(indices, self.dim)


class FSQ(nn.Module):
    """Finite Scalar Quantization (Mentzer et al., 2023): each channel bounded, then rounded to its `levels`."""

    levels: Tensor
    places: Tensor

    def __init__(self, levels: Sequence[int]) -> None:
        super().__init__()
        if not levels or min(levels) < 2 or math.prod(levels) > 2**63:
            raise ValueError(
                "each channel needs at least 2 levels, and an index holds 2 ** 63 codes"
            )
        self.dim = len(levels)
        self.register_buffer("levels", torch.tensor(levels), persistent=False)
        self.register_buffer("places", torch.tensor([1, *levels[:-1]]).cumprod(0), persistent=False)

    def forward(self, z: Tensor) -> Quantized:
        wide, even = _widened(z, self.dim), self.levels % 2 == 0
        reach, middle = (self.levels - 1) * 1.001 / 2, self.levels // 2
        bounded = (wide + (even / 2 / reach).atanh()).tanh() * reach - even / 2
        cells = round_through(bounded.clamp(-middle - 0.49, self.levels - middle - 0.51))
        indices = ((cells.long() + middle) * self.places).sum(-1)
        return Quantized((cells / middle).to(z.dtype), indices, wide.new_zeros(()))

    def codes_of(self, indices: Tensor) -> Tensor:
        middle = self.levels // 2
        return (indices[..., None] // self.places % self.levels - middle) / middle


class VQ(nn.Module):
    """Vector quantization with a codebook that follows moving averages (van den Oord et al., 2017).

    A code that has fallen out of use, or was never used, restarts from a vector of the batch.
    """

    codebook: Tensor
    counts: Tensor

    def __init__(
        self, dim: int, size: int = 512, commitment: float = 0.25, decay: float = 0.99
    ) -> None:
        super().__init__()
        self.dim, self.commitment, self.decay = dim, commitment, decay
        self.register_buffer("codebook", torch.randn(size, dim))
        self.register_buffer("counts", torch.zeros(size))

    def forward(self, z: Tensor) -> Quantized:
        wide = _widened(z, self.dim)
        rows = wide.detach().reshape(-1, self.dim)
        with torch.autocast(z.device.type, enabled=False):
            nearest = torch.cdist(rows, self.codebook.to(rows.dtype)).argmin(-1)
        indices = nearest.view(z.shape[:-1])
        codes = self.codes_of(indices).to(wide.dtype)
        if self.training:
            self._follow(rows, nearest)
        loss = self.commitment * F.mse_loss(wide, codes)
        return Quantized((codes + (wide - wide.detach())).to(z.dtype), indices, loss)

    def _follow(self, rows: Tensor, nearest: Tensor) -> None:
        old = self.decay * self.counts.to(rows.dtype)
        counts = old + (1 - self.decay) * nearest.bincount(minlength=len(old))
        sums = (self.codebook * old[:, None]).index_add(0, nearest, rows, alpha=1 - self.decay)
        unused = counts < 0.005 * counts.mean()
        fresh = rows[torch.randint(len(rows), old.shape, device=rows.device)]
        self.codebook.copy_(
            torch.where(unused[:, None], fresh, sums / counts.clamp_min(1e-12)[:, None])
        )
        self.counts.copy_(torch.where(unused, 0.01 * counts.mean(), counts))

    def codes_of(self, indices: Tensor) -> Tensor:
        return self.codebook[indices]
