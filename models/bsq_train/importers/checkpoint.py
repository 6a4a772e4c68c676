"""Reading a torch checkpoint without running anything that it names."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bsq_runtime.errors import DamagedFile, InvalidArgument


class Inert:
    """Stands in for every class and function that the file names, and only keeps its state."""

    state: Any = None

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def read_checkpoint(path: Path) -> Any:
    path.open("rb").close()  # a missing file is not a damaged one
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(Inert, name) for name in names]):
            return torch.load(path, "cpu", weights_only=True, mmap=True)
    except Exception as error:  # the unpickler and the zip reader raise many classes
        raise DamagedFile(
            f"{path} is not a torch checkpoint, is cut short, or asks to run code"
        ) from error


def plain(node: Any) -> Any:
    """A pickled OmegaConf node as dicts, lists and values."""
    if isinstance(node, Inert):
        state = node.state if isinstance(node.state, dict) else {}
        return plain(state.get("_content", state.get("_val")))
    if isinstance(node, dict):
        return {key: plain(value) for key, value in node.items()}
    return [plain(item) for item in node] if isinstance(node, list | tuple) else node


class Weights:
    """A state dict that knows which of its tensors have been taken."""

    def __init__(self, state: dict[str, Tensor]) -> None:
        self.left = dict(state)

    def __contains__(self, name: str) -> bool:
        return name in self.left

    def shape(self, name: str) -> torch.Size:
        return self.left[name].shape

    def take(self, name: str) -> Tensor:
        return self.left.pop(name).float()

    def layer(self, theirs: str, ours: str) -> dict[str, Tensor]:
        """A weight and its bias under our names. A layer without a bias gets zeros."""
        weight = self.take(f"{theirs}weight")
        bias = self.take(f"{theirs}bias") if f"{theirs}bias" in self else torch.zeros(len(weight))
        return {f"{ours}.weight": weight, f"{ours}.bias": bias}

    def check_all_taken(self, *constants: str) -> None:
        """A layer that we lack would change the tokens unseen."""
        if unknown := [name for name in self.left if not name.endswith(constants)]:
            raise InvalidArgument(f"it has layers that bsq cannot run, such as {unknown[0]:.80}")
