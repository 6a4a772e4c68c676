"""`bsq-train generator fit`: trains for a set time, on one process or under torchrun, and resumes."""

import argparse
import math
import os
import time
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from bsq import Client
from bsq_runtime.errors import DamagedFile, InvalidArgument
from bsq_runtime.files import write_atomically
from bsq_train.generator import masking
from bsq_train.generator.data import design_for, examples, open_dataset, to_code
from bsq_train.generator.design import WEIGHTS, Design, save_generator
from bsq_train.generator.network import HEAD_WIDTH, Network, in_order
from bsq_train.generator.sampling import Manner, Sampler, client_for, sheet
from bsq_train.training.soap import Soap
from bsq_train.training.trainer import fast_dtype

CHECKPOINT, WARM_UP_STEPS, UNLABELLED = "checkpoint.pt", 50, 0.1
TOKENS_IN_BATCH, SAVE_EVERY, SHEETS = 2048, 30, 5


class Run:
    def __init__(self, design: Design, folder: Path, rate: float, device: torch.device) -> None:
        self.design, self.folder, self.rate, self.device = design, folder, rate, device
        self.network, self.dtype = Network(design).to(device), fast_dtype(device)
        self.optimizer = Soap(dict.fromkeys(self.network.parameters(), 1.0), self.dtype)
        self.seconds = 0.0
        self.shared: nn.Module = self.network
        if dist.is_initialized():
            self.shared = DistributedDataParallel(self.network, find_unused_parameters=True)

    def resume(self, saved: dict[str, Any]) -> None:
        if changed := [k for k, v in asdict(self.design).items() if saved["design"][k] != v]:
            raise InvalidArgument(
                f"{self.folder} holds a run that differs in its {', '.join(changed)}: "
                "repeat its dataset and settings, or give another folder"
            )
        self.network.load_state_dict(saved["network"])
        self.optimizer.load(saved["optimizer"], saved["steps"])
        self.seconds = saved["seconds"]

    def save(self, sources: dict[str, Any]) -> None:
        state = {"design": asdict(self.design), "network": self.network.state_dict()}
        progress = {"steps": self.optimizer.steps, "seconds": self.seconds}
        with write_atomically(self.folder / CHECKPOINT, force=True) as file:
            torch.save(state | progress | {"optimizer": self.optimizer.state}, file)
        save_generator(self.folder, self.design, self.network.state_dict(), sources)

    def step(self, code: list[Tensor], labels: Tensor, spent: float) -> float:
        """On one scale, the same in every process. Returns its cost in bits a group."""
        code = [scale.to(self.device) for scale in code[: self.optimizer.steps % len(code) + 1]]
        hidden, asked = (mask.to(self.device) for mask in masking.lesson(code[-1].shape))
        labels = labels.where(torch.rand(len(labels)) > UNLABELLED, self.network.no_label)
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            logits = self.shared(code, hidden, asked, labels.to(self.device))
        costs = F.cross_entropy(logits, in_order(code[-1])[in_order(asked)], reduction="sum")
        self.network.zero_grad()
        (loss := costs / max(1, len(logits))).backward()
        if nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True).isfinite():
            warm_up = (self.optimizer.steps + 1) / WARM_UP_STEPS
            self.optimizer.step(self.rate * min(warm_up, 1, 0.01 + (1 - spent) / 0.7))
        return loss.item() / math.log(2)

    def draw(self, client: Client) -> None:
        count = min(20, max(2, 2048 // math.prod(self.design.grids[-1])))
        pictures = list(Sampler(self.network, client, Manner()).pictures(count, None, 0))
        with write_atomically(self.folder / f"samples/{self.optimizer.steps:07}.png", True) as file:
            sheet(pictures, min(count, 10)).save(file, "png")


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    _check(arguments)
    rank, ranks = (int(os.environ.get(k, v)) for k, v in (("RANK", 0), ("WORLD_SIZE", 1)))
    if ranks > 1:
        if device.type == "cuda":
            torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    saved = _checkpoint(arguments.output, device)
    tokenizer = saved["design"]["tokenizer"] if saved else None
    reader = open_dataset(arguments.dataset, Client(device="cpu"), tokenizer)
    reader.client = client = client_for(arguments.model, reader.settings["tokenizer"])
    design = design_for(reader, arguments.label, arguments.window, arguments.width, arguments.depth)
    torch.manual_seed(0)
    training = Run(design, arguments.output, arguments.learning_rate, device)
    if saved:
        training.resume(saved)
    say = print if rank == 0 else lambda *_, **__: None
    say(
        f"resuming after {training.seconds / 60:.1f} minutes" if saved else "starting",
        "on {:,} pictures, to make {}x{}; processes: {}".format(len(reader), *design.size, ranks),
        flush=True,
    )
    address = (
        arguments.dataset if "://" in arguments.dataset else os.path.abspath(arguments.dataset)
    )
    sources = {"dataset": address, "model": arguments.model and client.settings.model}
    batch = arguments.batch or max(4, TOKENS_IN_BATCH // math.prod(design.grids[-1]))
    torch.manual_seed(seed := training.optimizer.steps * ranks + rank + 1)
    torch.set_flush_denormal(True)
    stream = examples(reader, design, seed - rank, rank, ranks)

    total, costs = 60 * arguments.minutes, []
    began, last = time.monotonic() - training.seconds, training.seconds
    while training.seconds < total:
        pictures, labels = zip(*islice(stream, batch), strict=True)
        code = to_code(list(pictures), design)
        costs.append(training.step(code, torch.tensor(labels), training.seconds / total))
        clock = torch.tensor(time.monotonic() - began, device=device)
        if ranks > 1:
            dist.broadcast(clock, 0)  # so that all have one schedule, and stop together
        training.seconds = now = clock.item()
        if rank == 0 and (now - last > min(SAVE_EVERY, total / SHEETS) or now >= total):
            training.save(sources)
            cost, steps = sum(costs) / len(costs), training.optimizer.steps
            say(f"{now / 60:.1f} min, step {steps}: {cost:.3f} bits a group", flush=True)
            if now * SHEETS // total > last * SHEETS // total:
                training.draw(client)
            last, costs = now, []
    if rank == 0:
        training.save(sources)
    say(f"wrote {arguments.output}, with sheets of samples in {arguments.output / 'samples'}")
    if ranks > 1:
        # Were the wrapper to outlive the group, it would end it holding the GIL, which gloo may be waiting for.
        del training.shared
        dist.barrier()
        dist.destroy_process_group()


def _check(arguments: argparse.Namespace) -> None:
    for name in ("minutes", "learning_rate", "batch", "window", "width", "depth"):
        if (value := getattr(arguments, name)) is not None and not 0 < value < math.inf:
            raise InvalidArgument(f"--{name.replace('_', '-')} must be a positive number")
    if arguments.width % HEAD_WIDTH:
        raise InvalidArgument(f"--width must be a multiple of {HEAD_WIDTH}")


def _checkpoint(folder: Path, device: torch.device) -> dict[str, Any] | None:
    if not (path := folder / CHECKPOINT).exists():
        if (folder / WEIGHTS).exists():
            raise InvalidArgument(f"{folder} holds a generator, but no {CHECKPOINT} to go on from")
        return None
    try:
        saved: dict[str, Any] = torch.load(path, device, weights_only=True)
        Design(**saved["design"])
    except Exception as error:  # the unpickler and the zip reader raise many classes
        raise DamagedFile(f"{path} is not a generator's checkpoint") from error
    return saved
