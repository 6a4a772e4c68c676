"""What the quantizers share: their result, straight-through gradients, and bits as indices."""

from typing import NamedTuple

import torch
from torch import Tensor


class Quantized(NamedTuple):
    codes: Tensor  # like the input, with its gradient passed straight through
    indices: Tensor  # int64; at 64 bits the last bit is the sign
    loss: Tensor  # a scalar, already weighted: add it to yours


def sign_through(x: Tensor) -> Tensor:
    """+1 where x > 0, else -1, with the gradient of x."""
    return (x.detach() > 0).to(x.dtype) * 2 - 1 + (x - x.detach())


def jittered(z: Tensor, noise: Tensor | None) -> Tensor:
    """z is in [-1, 1]. At noise 1 its sign is right on average, so the straight-through gradient is honest."""
    return z if noise is None else z + noise * (2 * torch.rand_like(z) - 1)


def round_through(x: Tensor) -> Tensor:
    return x.detach().round() + (x - x.detach())


def pack_bits(bits: Tensor) -> Tensor:
    """The sum of 2 ** i over the set bits of the last axis. Past 64 bits, an axis of such words."""
    if bits.shape[-1] > 64:
        return torch.stack([pack_bits(word) for word in bits.split(64, -1)], -1)
    return (bits.long() << torch.arange(bits.shape[-1], device=bits.device)).sum(-1)


def unpack_signs(indices: Tensor, dim: int) -> Tensor:
    bits = indices[..., None] >> torch.arange(min(dim, 64), device=indices.device) & 1
    return (bits.flatten(-2)[..., :dim] if dim > 64 else bits) * 2.0 - 1


def widened(z: Tensor, dim: int) -> Tensor:
    """At least fp32: sums of squares and entropies need more than bf16 gives."""
    if z.shape[-1] != dim:
        raise ValueError(f"expected {dim} channels on the last axis, got shape {tuple(z.shape)}")
    return z.to(torch.promote_types(z.dtype, torch.float32))
