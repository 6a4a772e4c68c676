import io
import resource
import struct
import zipfile
import zlib

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import bsq
import parsers
from bsq_runtime.formats import container
from bsq_runtime.formats.contents import ChunkType, Contents
from support import file_of, photo


@pytest.mark.parametrize("name", parsers.PARSERS)
@settings(max_examples=150)
@given(data=st.data())
def test_parsers_raise_only_our_errors(name, data):
    seed = bytearray(data.draw(st.sampled_from(parsers.seeds(name))))
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(seed)))
        seed[at : at + data.draw(st.integers(0, 2))] = data.draw(st.binary(max_size=2))
    try:
        parsers.PARSERS[name](bytes(seed))
    except bsq.Error as error:
        assert str(error)


@pytest.mark.parametrize("version", [1, 2])
def test_every_flipped_bit_and_every_truncation_is_refused(embedded, version):
    data = next(seed for seed in parsers.seeds("container") if seed[3] == version)
    flips = [
        data[:i] + bytes([data[i] ^ 1 << bit]) + data[i + 1 :]
        for i in range(len(data))
        for bit in range(8)
    ]
    for damaged in [*flips, *(data[:end] for end in range(len(data))), data + b"\0"]:
        with pytest.raises(bsq.Error):
            embedded.decompress(damaged)


def test_the_token_checksum_catches_a_wrong_decode(embedded):
    """Another picture's stream decodes without a fault, so only the checksum can tell."""
    ours, other = (container.read(embedded.compress(image)) for image in (photo(), 255 - photo()))
    first = (ChunkType.LEARNED, 0)
    ours.chunks[first] = ours.chunks[first][:4] + other.chunks[first][4:]
    with pytest.raises(bsq.DamagedFile, match="tokens do not match their checksum"):
        embedded.decompress(container.write(ours))


def refused_cheaply(call, error):
    """By the process's address space: tracemalloc does not see Pillow's or ONNX Runtime's memory."""
    limits, held = resource.getrlimit(resource.RLIMIT_AS), psutil.Process().memory_info().vms
    resource.setrlimit(resource.RLIMIT_AS, (held + 400_000_000, limits[1]))
    try:
        with pytest.raises(error):
            call()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def test_the_guard_on_memory_can_fail():
    with pytest.raises(MemoryError):
        refused_cheaply(lambda: Image.new("RGB", (16000, 16000), None), bsq.Error)


@pytest.mark.parametrize("version", [1, 2])
def test_tiny_files_with_huge_claims_cost_little(embedded, version):
    real = container.read(embedded.compress(photo()))
    empty = {(ChunkType.LEARNED, index): bytes(4) for index in range(256)}
    for size, chunks, parts, error in (
        ((65535, 65535), real.chunks, {}, bsq.TooLarge),
        ((16000, 16000), real.chunks, {}, bsq.DamagedFile),
        ((16000, 16000), empty, {}, bsq.DamagedFile),
        (real.header.size, real.chunks, {"exif": deflated_zeros(500)}, bsq.DamagedFile),
    ):
        forged = container.write(
            Contents(real.header._replace(version=version, size=size), chunks, parts)
        )
        refused_cheaply(lambda forged=forged: embedded.decompress(forged), error)


def deflated_zeros(megabytes):
    deflater = zlib.compressobj(wbits=-15)
    piece = deflater.compress(bytes(10**6)) + deflater.flush(zlib.Z_FULL_FLUSH)
    return piece * megabytes + deflater.flush()


def test_a_huge_image_is_refused_from_its_header(client):
    png = bytearray(file_of(photo(8, 8)))
    png[16:24] = struct.pack(">II", 20000, 20000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    client.info()
    refused_cheaply(lambda: client.compress(png), bsq.TooLarge)


def test_a_token_file_cannot_claim_memory_or_run_pickle(embedded):
    sound = zipfile.ZipFile(io.BytesIO(embedded.tokenize(photo()).to_bytes()))
    huge, pickled = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(
        huge, {"descr": "<i8", "fortran_order": False, "shape": (10**6, 10**6)}
    )
    np.save(pickled, np.array([[print]], object))
    for ids in (huge, pickled):
        with zipfile.ZipFile(file := io.BytesIO(), "w") as out:
            for name in sound.namelist():
                out.writestr(name, ids.getvalue() if name == "ids.npy" else sound.read(name))
        refused_cheaply(lambda file=file: bsq.Tokens.from_bytes(file.getvalue()), bsq.DamagedFile)
