"""The token file: a NumPy .npz archive that loads without pickle."""

import io
import zipfile
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from bsq_runtime.errors import DamagedFile, Error
from bsq_runtime.formats import version1, version2
from bsq_runtime.limits import MAX_PIXELS, check_bytes
from bsq_runtime.tokens import MAX_SCALES, MAX_VALUES, Tokens


def write(tokens: Tokens) -> bytes:
    arrays: dict[str, Any] = {}
    for index, scale in enumerate(tokens.scales):
        name, array = ("ids", scale.ids) if scale.bits_per_token <= 64 else ("values", scale.values)
        arrays[f"{name}{index}" if tokens.coarser else name] = array
    np.savez_compressed(
        file := io.BytesIO(),
        version=version2.VERSION if tokens.coarser or tokens.frames else version1.VERSION,
        bits_per_token=tokens.bits_per_token,
        stages=tokens.stages,
        setting=tokens.setting,
        size=np.array(tokens.size or (), np.int64),
        tokenizer=tokens.tokenizer or "",
        **arrays,
    )
    return file.getvalue()


def read(data: bytes) -> Tokens:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return _tokens(archive)
    except Error:
        raise
    except Exception as error:  # zipfile, zlib and NumPy raise a dozen classes between them
        raise DamagedFile(f"not a token file, or a damaged one: {error}") from error


def has_frames(file: BinaryIO) -> bool:
    """At a glance. False for a damaged file."""
    with suppress(Exception), zipfile.ZipFile(file) as archive, archive.open("ids.npy") as ids:
        np.lib.format.read_magic(ids)
        return len(np.lib.format.read_array_header_1_0(ids)[0]) == 3
    return False


def _tokens(archive: zipfile.ZipFile) -> Tokens:
    if (version := _array(archive, "version").item()) not in (version1.VERSION, version2.VERSION):
        raise DamagedFile(f"token file version {version} needs a newer bsq")
    fields: dict[str, Any] = {
        "size": tuple(_array(archive, "size").tolist()) or None,
        "tokenizer": _array(archive, "tokenizer").item() or None,
        "stages": int(_array(archive, "stages").item()),
        "setting": int(_array(archive, "setting").item()),
    }
    bits = int(_array(archive, "bits_per_token").item())
    stem, limit = ("ids", MAX_PIXELS // 4) if bits <= 64 else ("values", 2 * MAX_VALUES)
    if version == version2.VERSION and bits <= 64:  # a clip has more tokens than any picture
        limit = max(limit, 8 * MAX_VALUES // max(bits, 8))
    count = sum(name.startswith(stem) for name in archive.namelist()[: MAX_SCALES + 8])
    names = [f"{stem}{index}" for index in range(count)] if count > 1 else [stem]
    claimed = sum(archive.getinfo(f"{name}.npy").file_size - 256 for name in names)
    check_bytes(f"the token file's {stem}", claimed, limit)
    arrays = (_array(archive, name, limit) for name in names)
    return Tokens.from_scales(
        [Tokens.from_ids(a, bits, **fields) if bits <= 64 else Tokens(a, **fields) for a in arrays]
    )


def _array(archive: zipfile.ZipFile, name: str, limit: int = 256) -> NDArray[Any]:
    """It is built from the bytes really there, whatever shape its header claims."""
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
