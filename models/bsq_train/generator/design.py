"""What a generator is made for, and the folder that holds one."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from bsq_runtime.errors import DamagedFile, FileError, InvalidArgument
from bsq_runtime.files import write_atomically

WEIGHTS = "generator.safetensors"
GROUP_BITS = 8  # at most, so that no softmax has over 256 ways


@dataclass
class Design:
    tokenizer: str
    bits: int
    size: list[int]  # of its pictures: width, height
    grids: list[list[int]]  # rows and columns of each scale
    column: str | None  # of the labels
    labels: list[str]
    width: int
    depth: int

    @property
    def groups(self) -> list[int]:
        """The bits in each part of a token, as `Tokens.split` cuts it."""
        return [
            len(part) for part in torch.arange(self.bits).tensor_split(-(-self.bits // GROUP_BITS))
        ]

    def number_of(self, label: str) -> int:
        if label not in self.labels:
            known = ", ".join(self.labels[:20]) + ", ..." * (len(self.labels) > 20)
            reason = f"it knows {known}" if self.labels else "it was trained without --label"
            raise InvalidArgument(f"unknown label {label[:80]!r}: {reason}")
        return self.labels.index(label)


def save_generator(
    folder: Path, design: Design, state: dict[str, Any], sources: dict[str, Any]
) -> None:
    """`sources` are its dataset and its pack, as the commands that follow will look for them."""
    tensors = {name: tensor.contiguous().cpu() for name, tensor in state.items()}
    notes = {"design": json.dumps(asdict(design)), "sources": json.dumps(sources)}
    with write_atomically(folder / WEIGHTS, force=True) as file:
        file.write(save(tensors, notes))


def read_generator(folder: Path) -> tuple[Design, dict[str, Any], dict[str, Any]]:
    if not (path := folder / WEIGHTS).is_file():
        raise FileError(f"{folder} is not a generator: it has no {WEIGHTS}")
    try:
        with safe_open(path, "pt") as file:
            design, sources = (json.loads(file.metadata()[key]) for key in ("design", "sources"))
        return Design(**design), load_file(path), dict(sources)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedFile(f"{path} does not hold a generator: {error}") from error
