"""Training only a prior, on the tokens of a tokenizer that stays as it is."""

import copy
import math
import time
from typing import Any

import torch
from torch import Tensor

from bsq_runtime.errors import InvalidArgument
from bsq_train.export.pack import Sample
from bsq_train.models.base import Still
from bsq_train.training.data import SIDE, draw
from bsq_train.training.soap import Soap
from bsq_train.training.trainer import fast_dtype

CROP, CROPS_PER_TILE, MOST_CROPS = 256, 4, 8000
BATCH, CHECK_EVERY, RATE, HALVINGS = 8, 40, 2e-3, 4


def fit_prior(model: Still, tiles: Tensor, held_out: Tensor, minutes: float) -> list[Sample]:
    """Up to half of the time goes on tokenizing. It stops early once `held_out` gains no more."""
    if not 0 < minutes < math.inf:
        raise InvalidArgument("--minutes must be a positive number")
    began, device = time.monotonic(), next(model.parameters()).device
    checks = _codes(model, held_out, 32, began + 6 * minutes)
    codes = _codes(model, tiles, MOST_CROPS, began + 30 * minutes)
    dtype, level = fast_dtype(device), torch.ones(1, device=device)
    optimizer = Soap(dict.fromkeys(model.prior.parameters(), 1.0), dtype)

    def cost(batch: list[Any]) -> Tensor:
        """In bits a sign."""
        scales = [code if isinstance(code, list) else [code] for code in batch]
        grids = [torch.cat(same).float() for same in zip(*scales, strict=True)]
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            code: Any = grids if isinstance(batch[0], list) else grids[0]
            return model.bits(code, level.expand(len(batch))).sum() / sum(map(torch.numel, grids))

    best, kept, halvings = 1.0, copy.deepcopy(model.prior.state_dict()), 0
    while halvings < HALVINGS:
        for _ in range(CHECK_EVERY):
            model.prior.zero_grad()
            cost([codes[index] for index in torch.randint(len(codes), (BATCH,))]).backward()
            optimizer.step(RATE / 2**halvings * min(1, (optimizer.steps + 1) / CHECK_EVERY))
        model.prior.bound()
        with torch.no_grad():
            now = cost(checks).item()
        halvings += now > best - 1e-4
        if now < best:
            best, kept = now, copy.deepcopy(model.prior.state_dict())
        if time.monotonic() > began + 60 * minutes:
            break
    model.prior.load_state_dict(kept)
    print(f"the prior, from {len(codes)} crops in {optimizer.steps} steps: {best:.3f} bits a sign")
    return [Sample(0, _moved(code, "cpu", torch.float32)) for code in checks + codes[:300]]


@torch.no_grad()
def _codes(model: Still, tiles: Tensor, most: int, deadline: float) -> list[Any]:
    device, codes = next(model.parameters()).device, list[Any]()
    unit = model.stride * model.section().get("window", 1)
    side = min(max(unit, CROP // unit * unit), SIDE)
    while len(codes) < min(most, CROPS_PER_TILE * len(tiles)):
        code = model.quantize(draw(tiles, 1, side, True).to(device), torch.ones(1, device=device))
        codes.append(_moved(code, device, torch.int8))
        if time.monotonic() > deadline:
            break
    return codes


def _moved(code: Any, *where: Any) -> Any:
    return [grid.to(*where) for grid in code] if isinstance(code, list) else code.to(*where)
