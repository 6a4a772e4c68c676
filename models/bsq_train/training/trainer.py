"""The training loop. It runs for a set time, and carries on from its last checkpoint if killed."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn
from tqdm import tqdm

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.files import write_atomically
from bsq_train.models.base import Config, Lesson, Model
from bsq_train.models.weights import save_model
from bsq_train.training.data import as_images, as_pixels, draw
from bsq_train.training.losses import Objective
from bsq_train.training.soap import Soap

# Shares of the time. Large crops come late: they cost variety, but teach what lies far from an
# edge. At the very end only the prior learns, from the true tokens rather than noisy ones.
DECAY_FROM, LARGE_CROPS_FROM, NOISE_UNTIL, PRIOR_ONLY_FROM = 0.3, 0.7, 0.95, 0.97
WARM_UP_STEPS = 100
CHECKPOINT, WEIGHTS = "checkpoint.pt", "weights.safetensors"


@dataclass
class Recipe:
    minutes: float = 10.0
    batch: int = 8  # crops of 128x128; a third as many of 256x256
    learning_rate: float = 1e-3
    rate_weight: float = 1.0
    noise: float = 1.0
    ssim: float = 0.5
    lpips: float = 0.0
    adversarial: float = 0.0
    augment: bool = False
    begin: float = 0.0  # this run's stretch of the schedule
    end: float = 1.0

    def __post_init__(self) -> None:
        if not all(0 <= value < math.inf for value in vars(self).values()):
            raise InvalidArgument("training settings must be numbers, and not negative")
        if self.batch < 1 or self.ssim > 1:
            raise InvalidArgument("--batch must be at least 1, and --ssim at most 1")
        if not self.begin < self.end <= 1:
            raise InvalidArgument("--span takes two shares of the schedule, in order, from 0 to 1")


def fast_dtype(device: torch.device) -> torch.dtype:
    """bf16 only where the hardware has it: a T4 would emulate it, slowly."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def captured(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Traced once for each kind of step, and replayed as CUDA graphs. It needs no compiler."""
    return torch.compile(function, backend="cudagraphs", dynamic=False)


class Trainer:
    def __init__(
        self,
        model: Model,
        recipe: Recipe,
        folder: Path,
        device: torch.device,
        inputs: dict[str, int],
    ) -> None:
        """`inputs` are checksums of what it starts from, by the name that a user knows each by."""
        self.recipe, self.folder, self.device, self.inputs = recipe, folder, device, inputs
        self.model, self.dtype = model.to(device), fast_dtype(device)
        # The linear paths start close to right, and noise in them caps the highest quality.
        paces: dict[Tensor, float] = {
            p: 0.25 if ".linear." in name or ".extra." in name else 1.0
            for name, p in model.named_parameters()
        }
        self.optimizer = Soap(paces, self.dtype)
        self.objective = Objective(recipe.ssim, recipe.lpips, recipe.adversarial, self.dtype).to(
            device
        )
        self.seconds = 0.0
        self.loss = captured(self._loss) if device.type == "cuda" else self._loss
        folder.mkdir(parents=True, exist_ok=True)

    def resume(self) -> bool:
        """Take up the folder's checkpoint, if it has one. Only the minutes may have changed."""
        if not (self.folder / CHECKPOINT).exists():
            return False
        saved = torch.load(self.folder / CHECKPOINT, map_location=self.device)
        if changed := [k for k, v in self.inputs.items() if saved.get("inputs", {}).get(k) != v]:
            raise InvalidArgument(
                f"{self.folder} holds a run whose {' and '.join(changed)} differed: repeat it, or delete it"
            )
        recipe = saved["recipe"] | {"minutes": self.recipe.minutes}
        if (recipe, Config(**saved["config"])) != (asdict(self.recipe), self.model.config):
            raise InvalidArgument(
                f"{self.folder} holds a run with other settings: repeat them, or delete it"
            )
        self.model.load_state_dict(saved["model"])
        self.objective.critic.load_state_dict(saved["critic"])
        self.optimizer.load(saved["optimizer"], saved["steps"])
        self.seconds = saved["seconds"]
        return True

    def save(self) -> None:
        state = {
            "inputs": self.inputs,
            "recipe": asdict(self.recipe),
            "config": asdict(self.model.config),
            "model": self.model.state_dict(),
            "critic": self.objective.critic.state_dict(),
            "optimizer": self.optimizer.state,
            "steps": self.optimizer.steps,
            "seconds": self.seconds,
        }
        with write_atomically(self.folder / CHECKPOINT, force=True) as file:
            torch.save(state, file)
        save_model(self.model, self.folder / WEIGHTS)

    def run(self, tiles: Tensor, held_out: Tensor) -> None:
        torch.manual_seed(self.optimizer.steps)
        torch.set_flush_denormal(True)
        tiles, held_out = tiles.to(self.device), held_out.to(self.device)
        total = 60 * self.recipe.minutes
        report_every = min(max(5, total / 20), 180)
        began, reported = time.monotonic() - self.seconds, self.seconds
        shape = "{percentage:3.0f}%|{bar}| {remaining} left{postfix}"
        with tqdm(
            total=total, initial=min(self.seconds, total), bar_format=shape, disable=None
        ) as bar:
            while self.seconds < total:
                span = self.recipe.end - self.recipe.begin
                loss = self.step(tiles, self.recipe.begin + span * self.seconds / total)
                self.seconds = time.monotonic() - began
                bar.set_postfix_str(f"step {self.optimizer.steps}, loss {loss:.3f}", refresh=False)
                bar.update(min(self.seconds, total) - bar.n)
                if self.seconds - reported > report_every or self.seconds >= total:
                    reported = self.seconds
                    self.save()
                    bar.write(
                        f"{self.seconds / 60:.1f} min, step {self.optimizer.steps}: {self.validate(held_out)}"
                    )
                    paused = time.monotonic() - began - self.seconds  # which is not training
                    began, report_every = began + paused, max(report_every, 15 * paused)

    def step(self, tiles: Tensor, spent: float) -> float:
        large, prior_only = spent >= LARGE_CROPS_FROM, spent >= PRIOR_ONLY_FROM
        count = max(2, round(self.recipe.batch / 3)) if large else self.recipe.batch
        images = draw(tiles, count, 256 if large else 128, self.recipe.augment)
        noise = images.new_full((), self.recipe.noise * max(0, 1 - spent / NOISE_UNTIL))
        if prior_only:
            schedule = 0.2 * (1 - spent) / (1 - PRIOR_ONLY_FROM)
        else:
            schedule = min(1, (PRIOR_ONLY_FROM - spent) / (PRIOR_ONLY_FROM - DECAY_FROM))
        self.model.zero_grad()
        loss = self.loss(images, noise, self.optimizer.steps % 6 == 5, prior_only)
        loss.backward()
        if nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True).isfinite():
            warm_up = (self.optimizer.steps + 1) / WARM_UP_STEPS
            self.optimizer.step(self.recipe.learning_rate * min(warm_up, schedule + 0.005))
        if self.optimizer.steps % 20 == 0:
            self.model.prior.bound()
        return loss.item()

    def _loss(self, images: Tensor, noise: Tensor, rare: bool, prior_only: bool) -> Tensor:
        lesson = Lesson(self._distortion, rare, self.recipe.rate_weight, noise, prior_only)
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.model.loss(images, lesson)

    def _distortion(self, out: Tensor, images: Tensor) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            return self.objective(out.float(), images)

    @torch.no_grad()
    def validate(self, tiles: Tensor) -> str:
        """Estimated rate and PSNR at up to three levels. Draws originals above their decoded twins."""
        images, rows, results = as_images(tiles), [tiles], {}
        levels, _ = self.model.settings()
        for value in levels[[0, len(levels) // 2, -1]].unique().tolist():
            level = torch.full((len(tiles),), value, device=self.device)
            code = self.model.quantize(images, level)
            pixels = as_pixels(self.model.reconstruct(code, level))
            bpp = self.model.bits(code, level).mean() / images[0, 0].numel()
            error = (pixels.float() - tiles).square().mean((1, 2, 3)).clamp_min(0.1)
            results[f"{bpp:.3f} bpp {(10 * (255**2 / error).log10()).mean():.2f} dB"] = pixels
        sheet = torch.cat([torch.cat(list(row[:4]), 1) for row in [*rows, *results.values()]])
        Image.fromarray(sheet.cpu().numpy()).save(self.folder / "validation.png", compress_level=1)
        return ", ".join(results)
