"""The quantizers whose codes are signs."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bsq_train.quantizers.codes import (
    Quantized,
    pack_bits,
    round_through,
    sign_through,
    unpack_signs,
    widened,
)
from bsq_train.quantizers.entropies import enumerated_entropies, factorized_entropies


class _Binary(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        if dim < 1:
            raise ValueError(f"a code needs at least one bit, not {dim}")
        self.dim = dim

    def signs(self, z: Tensor) -> Tensor:
        """The code as +-1, in any layout. A point has the signs of its place on the sphere."""
        return sign_through(z)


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
        wide = widened(z, self.dim)
        length = wide.norm(dim=-1, keepdim=True)
        u = wide / torch.where(length > 0, length, 1)
        codes = (self.signs(u) / math.sqrt(self.dim)).detach() + (u - u.detach())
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

    def project(self, z: Tensor, axis: int = -1) -> Tensor:
        """z joined by the constant coordinate `radius`, put on the sphere of that radius, less that coordinate."""
        return z * (1 + z.square().sum(axis, keepdim=True) / self.radius**2).rsqrt()

    def unproject(self, point: Tensor) -> Tensor:
        pole = 1 - point.square().sum(-1, keepdim=True) / self.radius**2
        return point * pole.clamp_min(0.1).rsqrt()

    def cells(self, x: Tensor) -> Tensor:
        """What the stages add up to, for a point measured in cells."""
        return round_through(x.clamp(-self.middle, self.middle - 1))

    def forward(self, z: Tensor) -> Quantized:
        point = self.project(widened(z, self.dim))
        cells = self.cells(point.detach() / self.step)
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
        wide = widened(z, self.dim)
        codes = self.signs(wide)
        loss = self.commitment * F.mse_loss(wide, codes.detach())
        if self.entropy_weight:
            sample, batch = enumerated_entropies(4 * self.tau * wide)
            loss = loss + self.entropy_weight * (sample - self.gamma * batch)
        return Quantized(codes.to(z.dtype), pack_bits(z > 0), loss)

    def codes_of(self, indices: Tensor) -> Tensor:
        return unpack_signs(indices, self.dim)
