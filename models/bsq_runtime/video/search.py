"""Finding a frame's vectors: those that best trade squared error against `price` times their bits."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bsq_runtime.entropy.coder import Array
from bsq_runtime.video.motion import BLOCK
from bsq_runtime.video.planes import SMALL, Planes, in_blocks
from bsq_runtime.video.vectors import (
    BOTH,
    FIRST,
    LONGEST,
    OFFERS,
    SECOND,
    blank,
    diagonals,
    flat,
    offers_to,
    settled,
)

_CROSS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)], np.int32)
_STEPS = (0, 4, 2, 1, 0, 1)  # in quarter pixels; at 0 blocks try their neighbours' vectors
_OFFER_BITS = np.array([0, 2.5, 2.5, 3, 3, 3.5])
_NEW_BITS = 4.0


def _square(reach: int) -> Array:
    """Steps of up to `reach` each way, the shortest first."""
    steps = np.indices((2 * reach + 1,) * 2, np.int32).reshape(2, -1).T - reach
    return steps[np.abs(steps).sum(1).argsort(kind="stable")]


def _errors(found: Array, wanted: Array) -> Array:
    apart = np.subtract(found, wanted, dtype=np.float32)
    return np.vecdot(apart, apart)


def _best(tried: Array, costs: Array) -> Array:
    places = costs.argmin(-1).ravel() + np.arange(0, costs.size, costs.shape[-1])
    return tried.reshape(costs.size, -1).take(places, 0).reshape(*costs.shape[:-1], -1)


def _neighbours(grid: Array) -> Array:
    """(rows, columns, 5, c): each block's own, and then those of the four around it."""
    down, across = (
        (np.arange(n)[:, None] + _CROSS[:, i]).clip(0, n - 1) for i, n in enumerate(grid.shape[:2])
    )
    return grid[down[:, None], across]


def _corners(grid: tuple[int, ...], side: int) -> Array:
    return np.moveaxis(np.indices(grid[:2], np.int32), 0, -1)[:, :, None] * side


def _bits(change: Array) -> Array:
    return 2 * np.log2(1 + np.abs(change), dtype=np.float32).sum(-1)


def rough(frame: list[Array], reference: list[Array]) -> tuple[Array, Array]:
    """From coarse to fine over two pyramids: each block's vector in pixels of the first level, and its error."""
    vectors = np.zeros((1, 1, 2), np.int32)
    for level in reversed(range(len(frame))):
        wanted = in_blocks(frame[level], SMALL)[:, :, None]
        windows = sliding_window_view(np.pad(reference[level], SMALL, "edge"), (SMALL, SMALL))
        corners = _corners(wanted.shape, SMALL) + SMALL
        down, across = (
            np.arange(n).clip(0, 2 * m - 1) // 2
            for n, m in zip(wanted.shape, vectors.shape[:2], strict=False)
        )
        tried = 2 * _neighbours(vectors)[down[:, None], across]
        for steps in (_square(8 if level == len(frame) - 1 else 2 if level else 1), None):
            places = (corners + tried).clip(0, np.array(windows.shape[:2]) - 1)
            found = windows[places[..., 0], places[..., 1]].reshape(*tried.shape[:3], -1)
            vectors = _best(tried, errors := _errors(found, wanted))
            if steps is not None:
                tried = vectors[:, :, None] + steps
    return vectors, errors.min(-1)


def _own_vectors(
    frame: Planes, wanted: Array, reference: Planes, guess: Array, price: float
) -> Array:
    """Into one reference. Each leans towards its neighbours, so that the field is cheap to code."""
    corners = _corners(guess.shape, 4 * BLOCK)
    tried = np.stack([guess, 0 * guess, 8 * rough(frame.pyramid, reference.pyramid)[0]], 2)
    vectors = _best(
        tried,
        _errors(reference.blocks(corners + tried), wanted)
        + price * _bits(tried - guess[:, :, None]) / 4,
    )
    for turn, step in enumerate(_STEPS, 1):
        near = _neighbours(vectors - guess) + guess[:, :, None]
        tried = vectors[:, :, None] + step * _CROSS if step else near
        bits = _bits(tried[:, :, :, None] - near[:, :, None, 1:]).mean(-1)
        errors = _errors(reference.blocks(corners + tried), wanted)
        vectors = _best(tried, errors + price * turn / len(_STEPS) * bits)
    return vectors.clip(-LONGEST, LONGEST)


def search(frame: Planes, references: list[Planes], guess: Array, price: float) -> Array:
    """The field, for one reference or two."""
    wanted, lone = in_blocks(frame.luma, BLOCK)[:, :, None], len(references) == 1
    own = [
        _own_vectors(frame, wanted, reference, guess[..., 1 + 2 * side : 3 + 2 * side], price)
        for side, reference in enumerate(references)
    ]
    ours = np.concatenate([guess[..., :1], own[0], own[-1]], -1).reshape(-1, 1, 5)
    ours = ours.repeat(1 if lone else 5, 1)
    ours[..., 0] = FIRST if lone else (BOTH, FIRST, SECOND, BOTH, BOTH)
    corners, wanted = (
        _corners(guess.shape, 4 * BLOCK).reshape(-1, 1, 2),
        wanted.reshape(len(ours), 1, -1),
    )
    field, guessed = blank(guess), flat(guess)
    for blocks in diagonals(*guess.shape[:2]):
        here, offers = blocks.here, offers_to(blocks, field, guessed)
        expected = offers[:, :1]
        new = settled(ours[here], expected)
        new[:, 3:4, 1:3], new[:, 4:, 3:] = expected[..., 1:3], expected[..., 3:]
        tried = np.concatenate([offers, new], 1)
        found = references[0].blocks(corners[here] + tried[..., 1:3])
        if not lone:
            second = references[1].blocks(corners[here] + tried[..., 3:])
            np.copyto(found, second, where=tried[..., :1] == SECOND)
            np.copyto(second, found, where=tried[..., :1] == FIRST)
            found = np.add(found, second, dtype=np.float32) * np.float32(0.5)
        costs = _errors(found, wanted[here])
        costs[:, :OFFERS] += price * _OFFER_BITS
        costs[:, OFFERS:] += price * (
            _NEW_BITS + _bits((new - expected)[..., 1:]) + 1.5 * (1 + (new[..., 0] == BOTH))
        )
        field[here] = _best(tried, costs)
    return field[:-1].reshape(guess.shape)
