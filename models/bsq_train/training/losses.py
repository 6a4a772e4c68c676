"""Distortion as training sees it: squared error, blended with terms that track what people see."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bsq_train.backbones.layers import fold
from bsq_train.training.lpips import Lpips
from bsq_train.training.ssimulacra import visible_error
from bsq_train.training.windows import halved, variance

# Each term is scaled to the size of the squared error of a typical decoded picture.
_SSIM_SCALE, _LPIPS_SCALE, _ADVERSARIAL_SCALE = 1700 / 255**2, 0.01, 0.002
_VISIBLE_SCALE = 1e-4


class Objective(nn.Module):
    """Per image, on the scale of a mean squared error. With `adversarial`, a call also trains the critic."""

    def __init__(
        self, ssim: float, lpips: float, adversarial: float, dtype: torch.dtype, visible: float = 0
    ) -> None:
        super().__init__()
        self.ssim, self.lpips, self.adversarial, self.visible = ssim, lpips, adversarial, visible
        self.perceptual = Lpips(dtype) if lpips else None
        self.critic = _patch_critic() if adversarial else nn.Sequential()
        if adversarial:
            self.critic_optimizer = torch.optim.Adam(self.critic.parameters(), 2e-4, (0.5, 0.99))

    def forward(self, out: Tensor, target: Tensor) -> Tensor:
        out = out - _clipped_away(out.detach(), target)
        squared = ((out - target).square() * _weights(target)).mean((1, 2, 3))
        error = (1 - self.ssim - self.visible) * squared
        if self.visible:
            error = error + self.visible * _VISIBLE_SCALE * visible_error(out, target)
        if self.ssim:
            error = error + self.ssim * _SSIM_SCALE * structural_error(out, target)
        if self.perceptual:
            error = error + self.lpips * _LPIPS_SCALE * self.perceptual(out, target)
        if self.adversarial:
            self._train_critic(out.detach(), target)
            caught = F.softplus(-self.critic(out)).mean((1, 2, 3))
            error = error + self.adversarial * _ADVERSARIAL_SCALE * caught
        return error

    def _train_critic(self, fake: Tensor, real: Tensor) -> None:
        self.critic_optimizer.zero_grad()
        (F.softplus(self.critic(fake)) + F.softplus(-self.critic(real))).mean().backward()
        self.critic_optimizer.step()


def _clipped_away(out: Tensor, target: Tensor) -> Tensor:
    """Whiter than white is no error where the target is white, and the same for black."""
    side = (2 * target).trunc()
    return side * (side * (out - target)).relu()


def _weights(target: Tensor) -> Tensor:
    """Errors count four times in 8x8 cells of one flat colour, where any ripple shows."""
    cells = fold(target, 8).unflatten(1, (-1, 3))
    flat = (cells == cells[:, :1]).flatten(1, 2).all(1, keepdim=True)
    return F.interpolate(1.0 + 3 * flat, scale_factor=8)


def _patch_critic() -> nn.Sequential:
    layers: list[nn.Module] = []
    for n_in, n_out in ((3, 32), (32, 64), (64, 128)):
        layers += [
            nn.utils.parametrizations.spectral_norm(nn.Conv2d(n_in, n_out, 4, 2, 1)),
            nn.LeakyReLU(0.2),
        ]
    return nn.Sequential(*layers, nn.Conv2d(128, 1, 3, padding=1))


def structural_error(out: Tensor, target: Tensor) -> Tensor:
    """Nearly 1 - MS-SSIM, at a fraction of its cost: no finest scale, and every second window."""
    total = out.new_zeros(len(out))
    out, target = out.contiguous(), target.contiguous()
    for weight in (0.33, 0.3, 0.24, 0.13):
        out, target = halved(out), halved(target)
        error, ours, theirs = (variance(x, 2) for x in (out - target, out, target))
        total = total + weight * (error / (ours + theirs + 0.03**2)).mean((1, 2, 3))
    return total
