"""A frame's block vectors to symbols and back. This is part of the file format.

A field is (rows, columns, 5): the mode, then the vector into each of two references. Blocks go by
diagonals. Each takes one of the `offers` that its neighbours make, or says how it differs.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bsq_runtime.entropy.coder import Array
from bsq_runtime.formats.contents import damaged
from bsq_runtime.video.adaptive import Channel, Counts, uniform

BOTH, FIRST, SECOND = range(3)  # the modes: which references a block looks at
OFFERS = 6
LONGEST = 2**13 - 1  # in quarter pixels
_VECTORS = np.array([0, 1, 1, 1, 1], np.int32)
_PLACE_VALUES = 1 << np.array([56, 42, 28, 14, 0])  # they make one number of a block
_SIZES = 18  # of a difference: its count of bits, either way
_EARLIER = np.tri(OFFERS, k=-1, dtype=bool)


class Diagonal(NamedTuple):
    """Row-major places. A neighbour that is missing is the other one, or the spare place at the end."""

    here: Array
    near: Array  # (3, n): left, above, and the corner between


@lru_cache(maxsize=8)
def diagonals(rows: int, columns: int) -> list[Diagonal]:
    result = [Diagonal(np.array([0]), np.full((3, 1), rows * columns))]
    for total in range(1, rows + columns - 1):
        row = np.arange(max(0, total - columns + 1), min(rows, total + 1))
        here, first = row * columns + total - row, row == total
        left = np.where(first, here - columns, here - 1)
        above = np.where(row == 0, left, here - columns)
        corner = np.where(first | (row == 0), left, here - columns - 1)
        result.append(Diagonal(here, np.stack([left, above, corner])))
    return result


def flat(field: Array) -> Array:
    """With the spare place."""
    return np.concatenate([field.reshape(-1, 5), 0 * field[:1, 0]])


def offers_to(blocks: Diagonal, field: Array, guess: Array) -> Array:
    """(n, OFFERS, 5). Both fields are `flat`, and `guess` is what coarser frames lead one to expect."""
    own, near = guess.take(blocks.here, 0), field.take(blocks.near, 0)
    left, above, corner = near + (own - guess.take(blocks.near, 0)) * _VECTORS
    plane = np.minimum(
        np.maximum(left + above - corner, np.minimum(left, above)), np.maximum(left, above)
    )
    offers = np.array([plane, left, above, near[0], near[1], own]).swapaxes(0, 1)
    return np.minimum(np.maximum(offers, -LONGEST), LONGEST)


def blank(guess: Array) -> Array:
    """A `flat` field to fill in. The first block's neighbour is still, in the mode that is guessed."""
    field = flat(0 * guess)
    field[-1, 0] = guess[0, 0, 0]
    return field


def settled(blocks: Array, expected: Array) -> Array:
    """With each vector that its mode does not use as `expected`."""
    unused = blocks[..., :1] == np.array([-1, SECOND, SECOND, FIRST, FIRST])
    return np.where(unused, expected, blocks)


def as_motion(field: Array) -> Array:
    """What `motion.py` takes."""
    which = np.stack([field[..., 0] == SECOND, field[..., 0] != FIRST])[..., None]
    return np.concatenate([which, np.where(which, field[..., 3:], field[..., 1:3])], -1)


class FieldCoder:
    """It learns over a group."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.choices = Counts(3 * 8, [24, 6, 6, 3, 3, 2, 6])
        self.modes = Counts(1, [8, 4, 4])
        sizes = [max(1, 40 >> abs(size)) for size in range(-_SIZES, _SIZES + 1)]
        self.sizes = Counts(8, sizes)

    def code(self, guess: Array, lone: bool, known: Array | None = None) -> Array:
        """A `lone` frame has only its first reference."""
        choices, changes = (None, None) if known is None else _described(known, guess)
        field, expected = blank(guess), flat(guess)
        changes, unusual = self._changes(lone, len(field), changes), np.zeros(len(field), np.int32)
        for blocks in diagonals(*guess.shape[:2]):
            offers, (here, near) = offers_to(blocks, field, expected), blocks
            names = offers @ _PLACE_VALUES
            possible = np.ones((len(here), OFFERS + 1), bool)
            possible[:, :OFFERS] = ~((names[:, :, None] == names[:, None]) & _EARLIER).any(-1)
            disagreed = 2 * (possible[:, 1] | possible[:, 2]) + (possible[:, 3] | possible[:, 4])
            contexts = 12 * lone + 3 * disagreed + unusual[near[0]] + unusual[near[1]]
            told = None if choices is None else choices[here]
            choice = self.choices.code(self.channel, contexts, told, possible)
            field[here], unusual[here] = offers[np.arange(len(here)), choice % OFFERS], choice > 0
            if len(new := here[choice == OFFERS]):
                if len(new) > len(changes):
                    raise damaged("a frame has too few vectors")
                field[new] = field[new] * _VECTORS + changes[: len(new)]
                changes = changes[len(new) :]
        if np.abs(field).max() > LONGEST:
            raise damaged("a vector is too long")
        return field[:-1].reshape(guess.shape)

    def _changes(self, lone: bool, most: int, known: Array | None) -> Array:
        """For each block that takes no offer: its mode, and how its vectors differ from the first."""
        (count,) = self._numbers(np.array([7]), None if known is None else np.array([len(known)]))
        if not 0 <= count < most:
            raise damaged("a frame has too many vectors")
        changes = np.zeros((count, 5), np.int32)
        told = None if known is None else known[:, 0]
        changes[:, 0] = FIRST if lone else self.modes.code(self.channel, changes[:, 0], told)
        mode = changes[:, :1]
        for part, without in ((slice(1, 3), SECOND), (slice(3, 5), FIRST)):
            used = np.broadcast_to(mode != without, (count, 2))
            after = (mode == BOTH) & (without == FIRST)
            contexts = np.where(after, 4 + changes[:, 1:3].clip(-2, 2), int(lone))[used]
            changes[:, part][used] = self._numbers(
                contexts, None if known is None else known[:, part][used]
            )
        return changes

    def _numbers(self, contexts: Array, known: Array | None) -> Array:
        """Its count of bits, with its sign; and then the bits below the highest."""
        told = None if known is None else np.sign(known) * np.frexp(known)[1] + _SIZES
        size = self.sizes.code(self.channel, contexts, told) - _SIZES
        least = 1 << np.abs(size) >> 1
        rest = uniform(self.channel, least, None if known is None else np.abs(known) - least)
        return np.sign(size) * (least + rest)


def _described(field: Array, guess: Array) -> tuple[Array, Array]:
    """Each block's choice, by its place; and the changes, in the order of the diagonals."""
    here, near = zip(*diagonals(*guess.shape[:2]), strict=True)
    every, whole = Diagonal(np.concatenate(here), np.concatenate(near, 1)), blank(guess)
    whole[:-1] = field.reshape(-1, 5)
    offers, blocks = offers_to(every, whole, flat(guess)), whole[every.here]
    matches = (offers == blocks[:, None]).all(-1)
    choices = np.where(new := ~matches.any(1), OFFERS, matches.argmax(1))
    return choices[every.here.argsort()], (blocks - offers[:, 0] * _VECTORS)[new]
