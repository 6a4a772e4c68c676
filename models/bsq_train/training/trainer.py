"""The training loop. It runs for a set time, and carries on from its last checkpoint if killed."""

import math
import time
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
from bsq_train.training.data import SIDE, as_images, as_pixels, draw
from bsq_train.training.losses import Objective
from bsq_train.training.pool import Pool
from bsq_train.training.replay import Replayed
from bsq_train.training.shots import draw_shots
from bsq_train.training.soap import Soap

# Shares of the time. Large crops come late: they cost variety, but teach what lies far from an
# edge. A GPU has them throughout. At the very end only the prior learns, from the true tokens
# rather than noisy ones.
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
    ssimulacra2: float = 0.0
    lpips: float = 0.0
    adversarial: float = 0.0
    augment: bool = False
    begin: float = 0.0  # this run's stretch of the schedule
    end: float = 1.0

    def __post_init__(self) -> None:
        if not all(0 <= value < math.inf for value in vars(self).values()):
            raise InvalidArgument("training settings must be numbers, and not negative")
        if self.batch < 1 or self.ssim + self.ssimulacra2 > 1:
            raise InvalidArgument(
                "--batch must be at least 1, and --ssim with --ssimulacra2 at most 1"
            )
        if not self.begin < self.end <= 1:
            raise InvalidArgument("--span takes two shares of the schedule, in order, from 0 to 1")


def fast_dtype(device: torch.device) -> torch.dtype:
    """bf16 only where the hardware has it: a T4 would emulate it, slowly."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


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
        self.optimizer, self.on_gpu = Soap(paces, self.dtype), device.type == "cuda"
        self.objective = Objective(
            recipe.ssim, recipe.lpips, recipe.adversarial, self.dtype, recipe.ssimulacra2
        ).to(device)
        self.seconds = 0.0
        replayed = self.on_gpu and not recipe.adversarial  # the critic has an optimizer of its own
        self.gradients = Replayed(self._gradients) if replayed else self._gradients
        self.shots: Tensor | None = None
        self.pool = Pool()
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

    def run(self, tiles: Tensor, held_out: Tensor, shots: Tensor | None = None) -> None:
        """`shots` are real ones, for a model that learns from shots."""
        torch.manual_seed(self.optimizer.steps)
        torch.set_flush_denormal(True)
        tiles, held_out = tiles.to(self.device), held_out.to(self.device)
        self.shots = None if shots is None else shots.to(self.device)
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
        prior_only, rare = spent >= PRIOR_ONLY_FROM, self.optimizer.steps % 6 == 5
        batch = self._batch(tiles, spent >= LARGE_CROPS_FROM or self.on_gpu, rare)
        noise = batch[0].new_full((), self.recipe.noise * max(0, 1 - spent / NOISE_UNTIL))
        if prior_only:
            schedule = 0.2 * (1 - spent) / (1 - PRIOR_ONLY_FROM)
        else:
            schedule = min(1, (PRIOR_ONLY_FROM - spent) / (PRIOR_ONLY_FROM - DECAY_FROM))
        loss, gradients = self.gradients([noise, *batch], rare, prior_only)
        for parameter, gradient in zip(self.model.parameters(), gradients, strict=True):
            parameter.grad = gradient
        warm_up = (self.optimizer.steps + 1) / WARM_UP_STEPS
        self.optimizer.step(self.recipe.learning_rate * min(warm_up, schedule + 0.005))
        if self.optimizer.steps % 20 == 0:
            self.model.prior.bound()
        return loss.item()

    def _batch(self, tiles: Tensor, late: bool, rare: bool) -> list[Tensor]:
        if self.pool.added and self.optimizer.steps % self.model.reuse:
            return self.pool.draw()
        count, (side, large) = self.recipe.batch, self.model.crops
        if late:
            count, side = max(2, round(count * 4 / 3 * (side / large) ** 2)), large
        if (times := self.model.times(count, rare, self.device)) is None:
            return [draw(tiles, count, side, self.recipe.augment)]
        shots = draw_shots(tiles, self.shots, times, side)
        with self._fast():
            examples = self.model.examples(shots, times)
        if self.model.reuse == 1:
            return examples
        self.pool.add(examples)
        return self.pool.draw()

    def _fast(self) -> torch.autocast:
        enabled = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype, enabled, cache_enabled=False)

    def _gradients(
        self, tensors: list[Tensor], rare: bool, prior_only: bool
    ) -> tuple[Tensor, list[Tensor | None]]:
        """The loss, and each weight's gradient: clipped, and zero after a batch that overflowed."""
        noise, batch, *rest = tensors
        lesson = Lesson(self._distortion, rare, self.recipe.rate_weight, noise, prior_only, rest)
        with self._fast():
            loss = self.model.loss(batch, lesson)
        self.model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        gradients = [parameter.grad for parameter in self.model.parameters()]
        return loss.detach(), [g if g is None else g.nan_to_num_(0, 0, 0) for g in gradients]

    def _distortion(self, out: Tensor, images: Tensor) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            return self.objective(out.float(), images)

    @torch.no_grad()
    def validate(self, tiles: Tensor) -> str:
        """Estimated rate and PSNR at up to three levels. Draws originals above their decoded twins."""
        with torch.random.fork_rng([self.device] * self.on_gpu):
            torch.manual_seed(0)
            times = self.model.times(len(tiles), False, self.device)
            batch = as_images(tiles) if times is None else draw_shots(tiles, None, times, SIDE // 2)
            levels, results = self.model.settings()[0], {}
            for value in levels[[0, len(levels) // 2, -1]].unique().tolist():
                level = torch.full((len(tiles),), value, device=self.device)
                frames = list(self.model.coded(batch, times, level))
                bits = torch.cat([self.model.bits(frame.code, frame.level) for frame in frames])
                shown, pixels = (as_pixels(torch.cat([f[n] for f in frames])) for n in (0, 1))
                error = (pixels.float() - shown).square().mean((1, 2, 3)).clamp_min(0.1)
                bpp, psnr = bits.mean() / shown[0, ..., 0].numel(), 10 * (255**2 / error).log10()
                results[f"{bpp:.3f} bpp {psnr.mean():.2f} dB"] = pixels
        sheet = torch.cat([torch.cat(list(row[-4:]), 1) for row in [shown, *results.values()]])
        Image.fromarray(sheet.cpu().numpy()).save(self.folder / "validation.png", compress_level=1)
        return ", ".join(results)
