"""Distortion as training sees it: squared error, blended with terms that track what people see."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bsq_train.lpips import Lpips

# Each term is scaled to the size of the squared error of a typical decoded picture.
_SSIM_SCALE, _LPIPS_SCALE, _ADVERSARIAL_SCALE = 1280 / 255**2, 0.01, 0.002


class Objective(nn.Module):
    """Per image, on the scale of a mean squared error. With `adversarial`, a call also trains the critic."""

    def __init__(self, ssim: float, lpips: float, adversarial: float, dtype: torch.dtype) -> None:
        super().__init__()
        self.ssim, self.lpips, self.adversarial = ssim, lpips, adversarial
        self.perceptual = Lpips(dtype) if lpips else None
        self.critic = _patch_critic() if adversarial else nn.Sequential()
        if adversarial:
            self.critic_optimizer = torch.optim.Adam(self.critic.parameters(), 2e-4, (0.5, 0.99))

    def forward(self, out: Tensor, target: Tensor) -> Tensor:
        error = (1 - self.ssim) * (out - target).square().mean((1, 2, 3))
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


def _patch_critic() -> nn.Sequential:
    layers: list[nn.Module] = []
    for n_in, n_out in ((3, 32), (32, 64), (64, 128)):
        layers += [
            nn.utils.parametrizations.spectral_norm(nn.Conv2d(n_in, n_out, 4, 2, 1)),
            nn.LeakyReLU(0.2),
        ]
    return nn.Sequential(*layers, nn.Conv2d(128, 1, 3, padding=1))


def structural_error(out: Tensor, target: Tensor) -> Tensor:
    """A cheap stand-in for 1 - MS-SSIM: error relative to local contrast, at three scales."""
    error, total = out - target, out.new_zeros(len(out))
    for weight in (0.33, 0.3, 0.3):
        error, target = F.avg_pool2d(error, 2), F.avg_pool2d(target, 2)
        total = total + weight * (_variance(error) / (2 * _variance(target) + 0.03**2)).mean(
            (1, 2, 3)
        )
    return total


def _variance(x: Tensor) -> Tensor:
    return (F.avg_pool2d(x * x, 4) - F.avg_pool2d(x, 4).square()).clamp_min(0)
