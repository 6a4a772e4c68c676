"""The linear patch transforms that training starts from.

The start decides the end: gradient descent hardly turns a basis. Principal axes span the whole
patch, so one edge excites them all. Turned to be sparse they become small oriented wavelets.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from bsq_train.backbones.convolutional import Decoder, Encoder
from bsq_train.backbones.layers import fold

NEGLIGIBLE = 0.08  # a coefficient this small rounds to zero at most settings
TURNS, PATCHES_PER_TURN, PACE = 700, 4096, 0.012


def _rows(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(0, 2)


def principal_axes(x: Tensor, count: int) -> Tensor:
    """(count, channels): the strongest directions among the vectors of a (b, c, h, w) tensor."""
    rows = _rows(x).double()
    return torch.linalg.eigh(rows.T @ rows)[1].flip(1)[:, :count].T.float()


def sparse_rotation(rows: Tensor) -> Tensor:
    """The orthogonal matrix that makes `rows @ matrix.T` cheapest to code, costliest column first.

    A coefficient c costs about log(1 + (c / NEGLIGIBLE)^2). This is Adam, on the rotation group.
    """
    rotation = torch.eye(rows.shape[1], device=rows.device)
    mean, square = torch.zeros_like(rotation), torch.zeros_like(rotation)
    for turn in range(TURNS):
        c = rows[torch.randint(len(rows), (PATCHES_PER_TURN,))] @ rotation.T
        gradient = (c / (c * c + NEGLIGIBLE**2)).T @ c
        gradient = gradient - gradient.T
        mean.lerp_(gradient, 0.1)
        square.lerp_(gradient * gradient, 0.02)
        step = mean / (square / (1 - 0.98 ** (turn + 1)) + 1e-12).sqrt()
        rotation = rotation - PACE * min(1, 2 - 2 * turn / TURNS) * step @ rotation
        rotation = 1.5 * rotation - 0.5 * rotation @ rotation.T @ rotation  # orthogonal again
    costs = (rows @ rotation.T / NEGLIGIBLE).square().log1p().mean(0)
    return rotation[costs.argsort(descending=True)]


def patch_basis(images: Tensor, size: int, count: int, sparse: bool) -> Tensor:
    """(count, 3, size, size). The first three are a patch's mean colour, and the rest its detail."""
    means = F.avg_pool2d(images, size)
    detail = fold(images - F.interpolate(means, scale_factor=size), size)
    axes = principal_axes(detail, count - 3)
    if sparse:
        axes = sparse_rotation(_rows(detail) @ axes.T) @ axes
    colours = principal_axes(means, 3).repeat(1, size**2) / size
    return torch.cat([colours, axes]).view(count, size, size, 3).permute(0, 3, 1, 2)


@torch.no_grad()
def start_linear_paths(encoder: Encoder, decoder: Decoder, images: Tensor, sparse: bool) -> None:
    patches = patch_basis(images, encoder.stride, encoder.linear.out_channels, sparse)
    encoder.linear.weight.copy_(encoder.arrange(patches))
    decoder.linear.weight.copy_(decoder.arrange(patches).transpose(0, 1))


@torch.no_grad()
def start_extra_paths(encoder: Encoder, decoder: Decoder, images: Tensor) -> None:
    """Give the extra channels the directions that the linear path does not draw."""
    size, count = encoder.stride, encoder.extra.out_channels
    pixels = _rows(decoder.arrange(images))
    unused = torch.linalg.svd(decoder.linear.weight.flatten(1))[0][:, -count:]
    axes = sparse_rotation(pixels @ unused) @ unused.T
    places = torch.arange(3 * size**2, device=images.device).view(1, 3, size, size)
    order = decoder.arrange(places).flatten().argsort()[encoder.arrange(places).flatten()]
    encoder.extra.weight.copy_(axes[:, order, None, None])
    decoder.extra.weight.copy_(axes.T[..., None, None])
