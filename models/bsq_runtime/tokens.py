"""`Tokens`: a grid of BSQ codes, and the .npz file that holds one."""

import io
import re
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bsq_runtime.errors import DamagedFile, Error, InvalidArgument
from bsq_runtime.files import PathLike, read_file, write_atomically
from bsq_runtime.limits import MAX_PIXELS, check_bytes, check_size

MAX_STAGES = 15
MAX_VALUES = 2 * MAX_PIXELS
_FILE_VERSION = 1


@dataclass(frozen=True, eq=False, repr=False)
class Tokens:
    """Each token has `channels` values of `stages` sign bits. Plain BSQ has one stage.

    Tokens made elsewhere may leave `size` and `tokenizer` as None. They are then taken to fill
    the whole grid, and to belong to the pack that they are given to.
    """

    values: NDArray[Any]  # (rows, columns, channels), each below 2 ** stages
    size: tuple[int, int] | None = None  # of the image: (width, height)
    tokenizer: str | None = None  # the id of the encoder and decoder that give the bits meaning
    stages: int = 1
    setting: int = 0  # residual BSQ only: the pack's row of gains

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

    @classmethod
    def from_bits(cls, bits: ArrayLike, *, stages: int = 1, **fields: Any) -> "Tokens":
        """From a (rows, columns, bits per token) array of booleans, or of 0 and 1."""
        array = _integers(bits, "bits", 3, 1)
        if stages < 1 or array.shape[2] % stages:
            raise InvalidArgument(f"{array.shape[2]} bits do not divide into {stages} stages")
        values = np.zeros((*array.shape[:2], array.shape[2] // stages), value_type(stages))
        for plane in np.split(array, stages, axis=2):
            values = values << 1 | plane.astype(values.dtype)
        return cls(values, stages=stages, **fields)

    @classmethod
    def from_ids(cls, ids: ArrayLike, bits_per_token: int = 18, **fields: Any) -> "Tokens":
        """From a (rows, columns) array of integers below 2 ** bits_per_token."""
        if not 1 <= bits_per_token <= 64:
            raise InvalidArgument(f"ids hold 1 to 64 bits, not {bits_per_token}")
        octets = _integers(ids, "ids", 2, bits_per_token).astype("<u8")[..., None].view(np.uint8)
        return cls.from_bits(np.unpackbits(octets, 2, bits_per_token, "little"), **fields)

    @classmethod
    def from_packed(cls, packed: bytes, shape: tuple[int, int, int], **fields: Any) -> "Tokens":
        """The inverse of `packed`, given (rows, columns, channels)."""
        rows, columns, channels = shape
        plain = fields.get("stages", 1) == 1
        width = -(-channels // 8) if plain else 2 * channels
        if min(shape) < 1 or len(packed) != rows * columns * width:
            raise InvalidArgument(
                f"{len(packed)} bytes do not make {rows}x{columns} tokens of {channels} channels"
            )
        check_bytes("the token grid", rows * columns * channels, MAX_VALUES)
        octets = np.frombuffer(packed, np.uint8).reshape(rows, columns, width)
        return cls(
            np.unpackbits(octets, 2, channels, "little") if plain else octets.view("<u2").copy(),
            **fields,
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[:2]

    @property
    def bits_per_token(self) -> int:
        return self.values.shape[2] * self.stages

    @property
    def bits(self) -> NDArray[np.bool_]:
        """(rows, columns, bits per token). With several stages, the coarsest comes first."""
        shifts = reversed(range(self.stages))
        return np.concatenate([(self.values >> shift & 1).astype(bool) for shift in shifts], 2)

    @property
    def ids(self) -> NDArray[Any]:
        """(rows, columns): the sum of 2 ** i over the set bits. int64, or uint64 at 64 bits."""
        if self.bits_per_token > 64:
            raise InvalidArgument(
                f"these tokens have {self.bits_per_token} bits, and ids hold 64: use .bits"
            )
        octets = np.zeros((*self.shape, 8), np.uint8)
        bits = self.values if self.stages == 1 else self.bits
        octets[..., : -(-self.bits_per_token // 8)] = np.packbits(bits, 2, "little")
        return octets.view("<u8" if self.bits_per_token == 64 else "<i8")[..., 0]

    def packed(self) -> bytes:
        """Plain BSQ: each id in as few little-endian bytes as hold it. Residual: uint16 values."""
        if self.stages == 1:
            return np.packbits(self.values, 2, "little").tobytes()
        return self.values.astype("<u2", copy=False).tobytes()

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Tokens)
            and (self.size, self.tokenizer, self.stages, self.setting)
            == (other.size, other.tokenizer, other.stages, other.setting)
            and np.array_equal(self.values, other.values)
        )

    def __repr__(self) -> str:
        grid = f"{self.shape[0]}x{self.shape[1]}, {self.bits_per_token} bits"
        return f"Tokens({grid}, size={self.size}, tokenizer={self.tokenizer!r})"

    def to_bytes(self) -> bytes:
        """The token file: a NumPy .npz archive that loads without pickle."""
        arrays: dict[str, Any] = (
            {"ids": self.ids} if self.bits_per_token <= 64 else {"values": self.values}
        )
        np.savez_compressed(
            file := io.BytesIO(),
            version=_FILE_VERSION,
            bits_per_token=self.bits_per_token,
            stages=self.stages,
            setting=self.setting,
            size=np.array(self.size or (), np.int64),
            tokenizer=self.tokenizer or "",
            **arrays,
        )
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Tokens":
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                if (version := _read(archive, "version").item()) != _FILE_VERSION:
                    raise DamagedFile(f"token file version {version} needs a newer bsq")
                fields: dict[str, Any] = {
                    "size": tuple(_read(archive, "size").tolist()) or None,
                    "tokenizer": _read(archive, "tokenizer").item() or None,
                    "stages": int(_read(archive, "stages").item()),
                    "setting": int(_read(archive, "setting").item()),
                }
                if "values.npy" in archive.namelist():
                    return cls(_read(archive, "values", 2 * MAX_VALUES), **fields)
                ids = _read(archive, "ids", MAX_PIXELS // 4)
                return cls.from_ids(ids, int(_read(archive, "bits_per_token").item()), **fields)
        except Error:
            raise
        except Exception as error:  # zipfile, zlib and NumPy raise a dozen classes between them
            raise DamagedFile(f"not a token file, or a damaged one: {error}") from error

    def save(self, path: PathLike) -> None:
        with write_atomically(path, force=True) as file:
            file.write(self.to_bytes())

    @classmethod
    def load(cls, path: PathLike) -> "Tokens":
        return cls.from_bytes(read_file(path))


def value_type(stages: int) -> type[np.uint8] | type[np.uint16]:
    return np.uint8 if stages == 1 else np.uint16


def _integers(values: ArrayLike, name: str, dimensions: int, bits: int) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InvalidArgument(f"{name} must be a rectangular array") from error
    if array.dtype.kind not in "biu" or array.ndim != dimensions or not array.size:
        raise InvalidArgument(
            f"{name} must be a non-empty {dimensions}-D array of integers, not {array.dtype} {array.shape}"
        )
    low, high = int(array.min()), int(array.max())
    if low < 0 or high >> bits:
        raise InvalidArgument(
            f"{name} must lie in 0 to {2**bits - 1}, but reach {low if low < 0 else high}"
        )
    return array


def _read(archive: zipfile.ZipFile, name: str, limit: int = 256) -> NDArray[Any]:
    """One array. It is built from the bytes really there, whatever shape its header claims."""
    entry = archive.getinfo(f"{name}.npy")
    check_bytes(f"the token file's {name}", entry.file_size, limit + 256)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("unexpected compression")
    with archive.open(entry) as file:
        np.lib.format.read_magic(file)
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
        return np.frombuffer(bytearray(file.read(entry.file_size)), dtype).reshape(
            shape, order="F" if fortran else "C"
        )
