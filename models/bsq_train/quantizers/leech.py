"""Spherical Leech quantization (Zhao et al., 2025)."""

from functools import cache
from itertools import combinations

import torch
from torch import Tensor, nn

from bsq_train.quantizers.codes import Quantized, unpack_signs, widened

DIM, SIZE, NORM = 24, 196_560, 32**0.5
ROWS_AT_ONCE = 128  # so that its tables stay in the cache


@cache
def golay_words() -> Tensor:
    """(4096, 24) of 0 and 1: the cyclic code of x^11 + x^9 + x^7 + x^6 + x^5 + x + 1, with a parity bit."""
    rows = (unpack_signs(0xAE3 << torch.arange(12), 23) + 1) / 2
    words = (unpack_signs(torch.arange(4096), 12) + 1) / 2 @ rows % 2
    return torch.cat([words, words.sum(1, keepdim=True) % 2], 1)


@cache
def shortest_vectors() -> Tensor:
    """(SIZE, 24) whole numbers, in three shapes: (4, 4, 0...), (2 x 8, 0...) and (3, 1 x 23)."""
    words, pairs = golay_words(), torch.tensor(list(combinations(range(DIM), 2)))
    seven = unpack_signs(torch.arange(128), 7)
    even = torch.cat([seven, seven.prod(1, keepdim=True)], 1)

    def placed(places: Tensor, values: Tensor) -> Tensor:
        shape = (len(places), len(values), -1)
        zeros = torch.zeros(*shape[:2], DIM)
        return zeros.scatter(2, places[:, None].expand(shape), values.expand(shape)).flatten(0, 1)

    fours = placed(pairs, 4 * unpack_signs(torch.arange(4), 2))
    twos = placed(words[words.sum(1) == 8].nonzero()[:, 1].view(-1, 8), 2 * even)
    threes = ((1 - 2 * words)[:, None] * (1 - 4 * torch.eye(DIM))).flatten(0, 1)
    return torch.cat([fours, twos, threes])


class Leech(nn.Module):
    """The nearest of the Leech lattice's 196,560 shortest vectors, on the unit sphere in 24 dimensions.

    No two are closer than 60 degrees, where two of BSQ's 2 ** 18 codes are 27 apart.
    """

    codebook: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.dim = DIM
        self.register_buffer("codebook", shortest_vectors() / NORM, persistent=False)

    def forward(self, z: Tensor) -> Quantized:
        u = nn.functional.normalize(widened(z, DIM), dim=-1)
        with torch.autocast(z.device.type, enabled=False):
            parts = u.detach().reshape(-1, DIM).split(ROWS_AT_ONCE)
            indices = torch.cat([self._nearest(rows) for rows in parts]).view(z.shape[:-1])
        codes = self.codes_of(indices) + (u - u.detach())
        return Quantized(codes.to(z.dtype), indices, u.new_zeros(()))

    def codes_of(self, indices: Tensor) -> Tensor:
        return self.codebook[indices]

    def _nearest(self, u: Tensor) -> Tensor:
        """The best of each shape, found without listing the codes, and then the best of the three."""
        candidates = torch.stack([_best_four(u), _best_two(u), _best_three(u)], 1)
        nearness = (self.codes_of(candidates) * u[:, None]).sum(2)
        return candidates.gather(1, nearness.argmax(1, keepdim=True))[:, 0]


def _best_four(u: Tensor) -> Tensor:
    """The two largest coordinates."""
    places = u.abs().topk(2, 1).indices.sort(1).values
    (first, second), signs = places.T, u.gather(1, places) > 0
    pair = first * (2 * DIM - first - 1) // 2 + second - first - 1
    return 4 * pair + signs[:, 0] + 2 * signs[:, 1]


def _best_two(u: Tensor) -> Tensor:
    """On each octad the signs of u, less the weakest if an odd number is negative."""
    words = golay_words().to(u)
    octads = words[words.sum(1) == 8]
    places, sizes = octads.nonzero()[:, 1].view(-1, 8), u.abs()
    weakest = sizes.T[places].amin(1).T
    best = (sizes @ octads.T - 2 * weakest * ((u <= 0).to(u) @ octads.T % 2)).argmax(1)
    own = u.gather(1, places[best])
    flipped = nn.functional.one_hot(own.abs().argmin(1), 8) * ((own <= 0).sum(1, keepdim=True) % 2)
    bits = ((own > 0) ^ flipped.bool())[:, :7]
    return 1104 + 128 * best + (bits.long() << torch.arange(7, device=u.device)).sum(1)


def _best_three(u: Tensor) -> Tensor:
    """With each word's signs, the 3 goes to the largest coordinate that they get wrong."""
    signs = 1 - 2 * golay_words().to(u)
    halves = signs.view(-1, 2, 12) > 0
    numbers = (halves.long() << torch.arange(12, device=u.device)).sum(2)
    lows = []
    for half, number in zip(u.T.split(12), numbers.T, strict=True):
        low = torch.full_like(half[:1], torch.inf)  # for every pattern of 12 signs, by doubling
        for coordinate in half:
            low = torch.cat([torch.minimum(low, -coordinate), torch.minimum(low, coordinate)])
        lows.append(low[number])
    best = (signs @ u.T - 4 * torch.minimum(*lows)).max(0).indices
    return SIZE - 4096 * DIM + DIM * best + (signs[best] * u).argmin(1)
