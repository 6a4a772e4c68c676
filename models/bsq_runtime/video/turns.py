"""What a causal pack's networks and prior are told of each frame. This is part of the file format."""

from collections.abc import Sequence
from typing import Any

TURNS, EARLIER = 5, 4
STEERING, MEMORY = 2, 24  # a token's first signs, which move the last frame; channels of the state
STATE = ["picture", "flow", "memory"]
EXPECTED = ["expected_picture", "expected_flow", "features", "sizes"]
GRAPHS = {  # with their inputs, in the order in which the encoder runs them
    "steer.onnx": ["pixels", "turn", *STATE],
    "expect.onnx": ["steering", "turn", *STATE],
    "encoder.onnx": ["pixels", "turn", *EXPECTED],
    "decoder.onnx": ["values", "turn", *EXPECTED],
}


def turn_of(frame: int) -> int:
    """0 for the first frame of a run, and then 1 to 4, over and over."""
    return frame and 1 + (frame - 1) % (TURNS - 1)


def context_width(bits: int) -> int:
    return EARLIER * bits + TURNS


def context_of(earlier: Sequence[Any], frame: int, zeros: Any, xp: Any) -> Any:
    """For a run's `frame`: the last few of its `earlier` signs, newest first, and a 1 at its turn.

    All are floats of (..., bits), in numpy or torch, which `xp` is.
    """
    last = [*earlier[::-1][:EARLIER], *[zeros] * EARLIER][:EARLIER]
    turns = [zeros[..., :1] + (turn == turn_of(frame)) for turn in range(TURNS)]
    return xp.concatenate(last + turns, -1)
