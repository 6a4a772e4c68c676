"""Vector quantization."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bsq_train.quantizers.codes import Quantized, widened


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
        wide = widened(z, self.dim)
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
