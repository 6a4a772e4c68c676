"""`Tokens`: a grid of BSQ codes, a stack of them for frames, or one grid for each scale."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bsq_runtime.errors import InvalidArgument
from bsq_runtime.files import PathLike, read_file, write_atomically
from bsq_runtime.limits import MAX_PIXELS, check_bytes, check_size

MAX_STAGES, MAX_SCALES = 15, 64
MAX_VALUES = 2 * MAX_PIXELS


@dataclass(frozen=True, eq=False, repr=False)
class Tokens:
    """Each token has `channels` values of `stages` sign bits. Plain BSQ has one stage.

    Tokens made elsewhere may leave `size` and `tokenizer` as None. They are then taken to fill
    the whole grid, and to belong to the pack that they are given to.
    """

    values: NDArray[Any]  # ([frames,] rows, columns, channels), each below 2 ** stages
    size: tuple[int, int] | None = None  # of the image: (width, height)
    tokenizer: str | None = None  # the id of the encoder and decoder that give the bits meaning
    stages: int = 1
    setting: int = 0  # residual BSQ only: the pack's row of gains
    coarser: tuple["Tokens", ...] = ()  # the scales before this one

    def __post_init__(self) -> None:
        if not 1 <= self.stages <= MAX_STAGES or not 0 <= self.setting < 2**16:
            raise InvalidArgument(
                f"tokens cannot have {self.stages} stages and setting {self.setting}"
            )
        if self.tokenizer is not None and not re.fullmatch("[0-9a-f]{16}", self.tokenizer):
            raise InvalidArgument("a tokenizer's id is 16 hexadecimal digits")
        if self.size is not None:
            check_size(*self.size)
            object.__setattr__(self, "size", (int(self.size[0]), int(self.size[1])))
        values = _integers(self.values, "token values", 3, self.stages)
        object.__setattr__(self, "values", values.astype(value_type(self.stages), copy=False))
        if len(self.coarser) >= MAX_SCALES or any(
            scale.coarser or (scale._labels(), scale.frames) != (self._labels(), self.frames)
            for scale in self.coarser
        ):
            raise InvalidArgument(
                f"scales must differ only in their grids, and be at most {MAX_SCALES}"
            )

    @classmethod
    def from_bits(cls, bits: ArrayLike, *, stages: int = 1, **fields: Any) -> "Tokens":
        """From a (rows, columns, bits per token) array of booleans, or of 0 and 1."""
        array = _integers(bits, "bits", 3, 1)
        if stages < 1 or array.shape[-1] % stages:
            raise InvalidArgument(f"{array.shape[-1]} bits do not divide into {stages} stages")
        values = np.zeros((*array.shape[:-1], array.shape[-1] // stages), value_type(stages))
        for plane in np.split(array, stages, axis=-1):
            values = values << 1 | plane.astype(values.dtype)
        return cls(values, stages=stages, **fields)

    @classmethod
    def from_ids(cls, ids: ArrayLike, bits_per_token: int = 18, **fields: Any) -> "Tokens":
        """From a (rows, columns) array of integers below 2 ** bits_per_token."""
        if not 1 <= bits_per_token <= 64:
            raise InvalidArgument(f"ids hold 1 to 64 bits, not {bits_per_token}")
        octets = _integers(ids, "ids", 2, bits_per_token).astype("<u8")[..., None].view(np.uint8)
        return cls.from_bits(np.unpackbits(octets, -1, bits_per_token, "little"), **fields)

    @classmethod
    def from_packed(cls, packed: bytes, shape: tuple[int, ...], **fields: Any) -> "Tokens":
        """The inverse of `packed`, given the shape of `values`."""
        *grid, channels = shape
        plain = fields.get("stages", 1) == 1
        width = -(-channels // 8) if plain else 2 * channels
        if min(shape) < 1 or len(packed) != math.prod(grid) * width:
            raise InvalidArgument(
                f"{len(packed)} bytes do not make {'x'.join(map(str, grid))} tokens of {channels} channels"
            )
        check_bytes("the token grid", math.prod(shape), MAX_VALUES)
        octets = np.frombuffer(packed, np.uint8).reshape(*grid, width)
        return cls(
            np.unpackbits(octets, -1, channels, "little") if plain else octets.view("<u2").copy(),
            **fields,
        )

    @classmethod
    def from_scales(cls, scales: Sequence["Tokens"]) -> "Tokens":
        """Coarsest first."""
        if not scales:
            raise InvalidArgument("tokens need at least one scale")
        return replace(scales[-1], coarser=(*scales[:-1], *scales[-1].coarser))

    @classmethod
    def from_split(cls, parts: ArrayLike, bits_per_token: int = 18, **fields: Any) -> "Tokens":
        """The inverse of `split`."""
        array = _integers(parts, "parts", 3, 64)
        pieces = [
            cls.from_ids(array[..., index], len(places)).bits
            for index, places in enumerate(_shares(bits_per_token, array.shape[-1]))
        ]
        return cls.from_bits(np.concatenate(pieces, -1), **fields)

    @property
    def scales(self) -> tuple["Tokens", ...]:
        """Coarsest first. `values`, `ids` and `bits` are those of the last."""
        return (*self.coarser, replace(self, coarser=())) if self.coarser else (self,)

    def first(self, count: int) -> "Tokens":
        """The `count` coarsest scales."""
        if not 1 <= count <= len(scales := self.scales):
            raise InvalidArgument(f"these tokens have {len(scales)} scales, not {count}")
        return self.from_scales(scales[:count])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1]

    @property
    def frames(self) -> int:
        """0 for a still picture."""
        return len(self.values) if self.values.ndim == 4 else 0

    @property
    def bits_per_token(self) -> int:
        return self.values.shape[-1] * self.stages

    @property
    def bits(self) -> NDArray[np.bool_]:
        """(rows, columns, bits per token). With several stages, the coarsest comes first."""
        shifts = reversed(range(self.stages))
        return np.concatenate([(self.values >> shift & 1).astype(bool) for shift in shifts], -1)

    @property
    def ids(self) -> NDArray[Any]:
        """(rows, columns): the sum of 2 ** i over the set bits. int64, or uint64 at 64 bits."""
        if self.bits_per_token > 64:
            raise InvalidArgument(
                f"these tokens have {self.bits_per_token} bits, and ids hold 64: use .bits"
            )
        octets = np.zeros((*self.shape, 8), np.uint8)
        bits = self.values if self.stages == 1 else self.bits
        octets[..., : -(-self.bits_per_token // 8)] = np.packbits(bits, -1, "little")
        return octets.view("<u8" if self.bits_per_token == 64 else "<i8")[..., 0]

    def split(self, count: int) -> NDArray[Any]:
        """(rows, columns, count): each id as smaller ones, low bits first. The first may have a bit more."""
        bits, shares = self.bits, _shares(self.bits_per_token, count)
        return np.stack([Tokens(bits[..., places]).ids for places in shares], -1)

    def packed(self) -> bytes:
        """Plain BSQ: each id in as few little-endian bytes as hold it. Residual: uint16 values."""
        if self.stages == 1:
            return np.packbits(self.values, -1, "little").tobytes()
        return self.values.astype("<u2", copy=False).tobytes()

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Tokens)
            and (self._labels(), self.coarser) == (other._labels(), other.coarser)
            and np.array_equal(self.values, other.values)
        )

    def _labels(self) -> tuple[object, ...]:
        return self.size, self.tokenizer, self.stages, self.setting, self.bits_per_token

    def __repr__(self) -> str:
        grids = " + ".join("x".join(map(str, scale.shape)) for scale in self.scales)
        labels = f"size={self.size}, tokenizer={self.tokenizer!r}"
        return f"Tokens({grids}, {self.bits_per_token} bits, {labels})"

    def to_bytes(self) -> bytes:
        from bsq_runtime.formats import token_file  # which builds on this class

        return token_file.write(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Tokens":
        from bsq_runtime.formats import token_file

        return token_file.read(data)

    def save(self, path: PathLike) -> None:
        with write_atomically(path, force=True) as file:
            file.write(self.to_bytes())

    @classmethod
    def load(cls, path: PathLike) -> "Tokens":
        return cls.from_bytes(read_file(path))


def value_type(stages: int) -> type[np.uint8] | type[np.uint16]:
    return np.uint8 if stages == 1 else np.uint16


def _shares(bits: int, count: int) -> list[NDArray[np.intp]]:
    fewest = 1 if bits <= 64 else -(-bits // 63)
    if not isinstance(count, Integral) or not fewest <= count <= bits:
        raise InvalidArgument(f"{bits} bits split into {fewest} to {bits} parts, not {count}")
    return np.array_split(np.arange(bits), count)


def _integers(values: ArrayLike, name: str, dimensions: int, bits: int) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InvalidArgument(f"{name} must be a rectangular array") from error
    if array.dtype.kind not in "biu" or array.ndim - dimensions not in (0, 1) or not array.size:
        raise InvalidArgument(
            f"{name} must be a non-empty {dimensions}-D array of integers, or a stack of frames, "
            f"not {array.dtype} {array.shape}"
        )
    low, high = int(array.min()), int(array.max())
    if low < 0 or high >> bits:
        raise InvalidArgument(
            f"{name} must lie in 0 to {2**bits - 1}, but reach {low if low < 0 else high}"
        )
    return array
