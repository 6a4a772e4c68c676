"""Spherical Leech quantization (Zhao et al., 2025)."""

from functools import cache, reduce
from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bsq_train.quantizers.codes import Quantized, pack_bits, unpack_signs, widened

DIM, SIZE, NORM = 24, 196_560, 32**0.5
FOURS = 1104  # codes of the first shape
ROWS_ON_A_CPU = 128  # so that its tables stay in the cache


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

    No two are closer than 60 degrees, where two of BSQ's 2 ** 18 codes are 27 apart. The search finds
    the best of each shape without listing the codes, and then the best of the three.
    """

    codebook: Tensor
    signs: Tensor  # of each Golay word
    halves: Tensor  # (2, words): which of each twelve signs are positive, as a number
    octads: Tensor  # the words of weight 8
    places: Tensor  # of their ones

    def __init__(self) -> None:
        super().__init__()
        self.dim, words = DIM, golay_words()
        octads = words[words.sum(1) == 8]
        for name, table in {
            "codebook": shortest_vectors() / NORM,
            "signs": 1 - 2 * words,
            "halves": pack_bits(words.view(-1, 2, 12) == 0).T.contiguous(),
            "octads": octads,
            "places": octads.nonzero()[:, 1].view(-1, 8),
        }.items():
            self.register_buffer(name, table, persistent=False)

    def forward(self, z: Tensor) -> Quantized:
        u = F.normalize(widened(z, DIM), dim=-1)
        with torch.autocast(z.device.type, enabled=False):
            parts = u.detach().reshape(-1, DIM).split(ROWS_ON_A_CPU if z.is_cpu else 2**14)
            indices = torch.cat([self._nearest(rows) for rows in parts]).view(z.shape[:-1])
        codes = self.codes_of(indices) + (u - u.detach())
        return Quantized(codes.to(z.dtype), indices, u.new_zeros(()))

    def codes_of(self, indices: Tensor) -> Tensor:
        return self.codebook[indices]

    def _nearest(self, u: Tensor) -> Tensor:
        candidates = torch.stack([self._four(u), self._two(u), self._three(u)], 1)
        nearness = (self.codes_of(candidates) * u[:, None]).sum(2)
        return candidates.gather(1, nearness.argmax(1, keepdim=True))[:, 0]

    def _four(self, u: Tensor) -> Tensor:
        """The two largest coordinates."""
        places = u.abs().topk(2, 1).indices.sort(1).values
        first, second = places.T
        pair = first * (2 * DIM - first - 1) // 2 + second - first - 1
        return 4 * pair + pack_bits(u.gather(1, places) > 0)

    def _two(self, u: Tensor) -> Tensor:
        """On each octad the signs of u, less the weakest if an odd number is negative."""
        octads, sizes = self.octads.to(u), u.T.abs().contiguous()
        weakest = reduce(torch.minimum, (sizes.index_select(0, p) for p in self.places.T))
        odd = (octads @ (u.T <= 0).to(u) / 2).frac()
        best = _best(torch.addcmul(octads @ sizes, weakest, odd, value=-4))
        own = u.gather(1, self.places[best])
        flipped = F.one_hot(own.abs().argmin(1), 8) * ((own <= 0).sum(1, keepdim=True) % 2)
        return FOURS + 128 * best + pack_bits(((own > 0) ^ flipped.bool())[:, :7])

    def _three(self, u: Tensor) -> Tensor:
        """With each word's signs, the 3 goes to the largest coordinate that they get wrong."""
        signs, lows = self.signs.to(u), []
        for half, numbers in zip(u.T.contiguous().split(12), self.halves, strict=True):
            low = torch.full_like(half[:1], torch.inf)  # for every pattern of 12 signs, by doubling
            for pair in torch.stack([-half, half], 1):
                low = torch.minimum(low, pair[:, None]).flatten(0, 1)
            lows.append(low.index_select(0, numbers))
        best = _best(torch.minimum(*lows).addmm_(signs, u.T, beta=-4))
        return SIZE - len(signs) * DIM + DIM * best + (signs[best] * u).argmin(1)


def _best(scores: Tensor) -> Tensor:
    """`argmax(0)`, which is slow on a CPU, in two rounds that are mostly `amax`."""
    groups = scores.unflatten(0, (-1, 64 if len(scores) % 64 == 0 else 23))
    group = groups.amax(1).argmax(0)
    inside = groups[group, :, torch.arange(len(group), device=scores.device)].argmax(1)
    return group * groups.shape[1] + inside
