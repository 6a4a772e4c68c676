"""A backward pass made of ordinary operations, so that it can be exported as a graph.

torch's own runs outside the tracer's sight. This one knows the operations that our networks use.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

Pull = Callable[[Tensor], Tensor]
Rule = Callable[..., Any]  # from the output's gradient, the output, and the call's arguments


def with_backward(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Pull]:
    """`function(x)`, and what takes a gradient of that to a gradient of `x`."""
    with _Tape(x) as tape:
        result = function(x)

    def pull(gradient: Tensor) -> Tensor:
        known = {id(result): gradient}
        for name, made, arguments, options in reversed(tape.calls):
            if isinstance(made, Tensor):
                given: Any = known.pop(id(made), None)
            else:
                given = [known.pop(id(part)) if id(part) in known else 0 * part for part in made]
            if given is None:
                continue
            for source, share in _shares(name, given, made, arguments, options, tape.follows):
                known[id(source)] = known[id(source)] + share if id(source) in known else share
        return known[id(x)]

    return result, pull


class _Tape(TorchFunctionMode):
    """Records each call whose result depends on `x`."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.calls: list[tuple[str, Any, Any, Any]] = []
        self.follows = {id(x)}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made, name = func(*args, **(kwargs or {})), func.__name__.strip("_")
        floats = [t for t in _flat([made]) if isinstance(t, Tensor) and t.is_floating_point()]
        new = {id(tensor) for tensor in floats} - self.follows
        if new and name not in _CONSTANT and self.follows & {*map(id, _flat(args))}:
            self.calls.append((name, made, args, kwargs or {}))
            self.follows |= new
        return made


def _flat(items: Any) -> list[Any]:
    return [x for item in items for x in (item if isinstance(item, list | tuple) else [item])]


def _shares(
    name: str, g: Any, y: Any, arguments: Any, options: Any, follows: set[int]
) -> Iterator[tuple[Tensor, Tensor]]:
    if name == "cat":
        parts, axis = arguments[0], arguments[1] if arguments[1:] else 0
        shares = g.split([part.shape[axis] for part in parts], axis)
        yield from (pair for pair in zip(parts, shares, strict=True) if id(pair[0]) in follows)
    elif name in _OF_TWO:
        for source, rule in zip(arguments, _OF_TWO[name], strict=True):
            if id(source) in follows:
                yield source, _unbroadcast(rule(g, y, *arguments), source)
    else:
        yield arguments[0], _OF_ONE[name](g, y, *arguments, **options)


def _unbroadcast(g: Tensor, x: Tensor) -> Tensor:
    g = g.sum(list(range(g.ndim - x.ndim))) if g.ndim > x.ndim else g
    spread = [axis for axis in range(x.ndim) if x.shape[axis] < g.shape[axis]]
    return g.sum(spread, keepdim=True) if spread else g


def _convolution(
    g: Tensor, y: Tensor, x: Tensor, weight: Tensor, *rest: Any, **options: Any
) -> Tensor:
    """At stride 1, padded to keep its size, and either dense or depthwise."""
    depthwise, side = weight.shape[1] < x.shape[1], int(weight.shape[-1])
    weight = weight if depthwise else weight.transpose(0, 1)
    groups = int(x.shape[1]) if depthwise else 1
    return F.conv2d(g, weight.flip(2, 3) if side > 1 else weight, padding=side // 2, groups=groups)


def _slice(g: Tensor, y: Tensor, x: Tensor, index: Any) -> Tensor:
    """Of the first axis or the last."""
    axis, part = (x.ndim - 1, index[-1]) if isinstance(index, tuple) else (0, index)
    before = part.start or 0
    after = x.shape[axis] - y.shape[axis] - before
    return F.pad(g, [0, 0] * (x.ndim - 1 - axis) + [before, after])


def _rows(g: Tensor, y: Tensor, x: Tensor, axis: int, rows: Tensor) -> Tensor:
    places = rows.view(-1, *[1] * (x.ndim - 1)).expand_as(g)
    return torch.zeros_like(x).scatter_add(0, places, g)


def _padding(g: Tensor, y: Tensor, x: Tensor, sides: Any, **options: Any) -> Tensor:
    return g[..., : x.shape[-1]]


def _clamp(g: Tensor, y: Tensor, x: Tensor, *limits: float, **options: float) -> Tensor:
    return g * (x == y).float()


def _reshape(g: Tensor, y: Tensor, x: Tensor, *shape: Any) -> Tensor:
    return g.reshape(x.shape)


_CONSTANT = ("detach", "new_zeros")
_OF_ONE: dict[str, Rule] = {
    "abs": lambda g, y, x: g * x.sign(),
    "exp": lambda g, y, x: g * y,
    "floor": lambda g, y, x: g,  # straight through
    "log2": lambda g, y, x: g / (x * math.log(2)),
    "neg": lambda g, y, x: -g,
    "rdiv": lambda g, y, x, number: -g * y / x,
    "relu": lambda g, y, x: g * y.sign(),
    "rsqrt": lambda g, y, x: g * (-0.5 * y / x),
    "rsub": lambda g, y, x, number: -g,
    "sigmoid": lambda g, y, x: g * y * torch.sigmoid(-x),
    "square": lambda g, y, x: 2 * g * x,
    "sum": lambda g, y, x, axis, keepdim: g.expand_as(x),
    "tanh": lambda g, y, x: g * (1 - y * y),
    "linear": lambda g, y, x, weight, bias: g @ weight,
    "permute": lambda g, y, x, *axes: g.permute([axes.index(axis) for axis in range(x.ndim)]),
    "transpose": lambda g, y, x, *axes: g.transpose(*axes),
    "conv2d": _convolution,
    "getitem": _slice,
    "index_select": _rows,
    "pad": _padding,
    **dict.fromkeys(("clamp", "clamp_min"), _clamp),
    **dict.fromkeys(("reshape", "flatten"), _reshape),
    **dict.fromkeys(("split", "chunk"), lambda g, y, x, sizes, dim=0: torch.cat(g, dim)),
}
_OF_TWO: dict[str, tuple[Rule, Rule]] = {
    "add": (lambda g, y, a, b: g, lambda g, y, a, b: g),
    "sub": (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    "mul": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "div": (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b),
}
