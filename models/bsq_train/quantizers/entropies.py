"""The entropies behind the penalties that make binary codes confident and balanced."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bsq_train.quantizers.codes import unpack_signs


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
