import io
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bsq
import parsers
from bsq_runtime.formats.container import Container, Record, deflate
from support import file_of, photo, resealed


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


def test_every_flipped_bit_and_every_truncation_is_refused(embedded):
    data = parsers.seeds("container")[0]
    flips = [
        data[:i] + bytes([data[i] ^ 1 << bit]) + data[i + 1 :]
        for i in range(len(data))
        for bit in range(8)
    ]
    for damaged in [*flips, *(data[:end] for end in range(len(data))), data + b"\0"]:
        with pytest.raises(bsq.Error):
            embedded.decompress(damaged)


def test_the_token_checksum_catches_a_wrong_decode(embedded):
    data = bytearray(embedded.compress(photo()))
    data[40] ^= 1
    with pytest.raises(bsq.DamagedFile):
        embedded.decompress(resealed(data))


def refused_cheaply(call, error):
    tracemalloc.start()
    try:
        with pytest.raises(error):
            call()
        return tracemalloc.get_traced_memory()[1] < 60e6
    finally:
        tracemalloc.stop()


def test_tiny_files_with_huge_claims_cost_little(embedded):
    real = Container.parse(embedded.compress(photo()))
    for size, records, parts, error in (
        ((65535, 65535), real.records, {}, bsq.TooLarge),
        ((16000, 16000), real.records, {}, bsq.DamagedFile),
        ((16000, 16000), [Record(b"", 0)] * 256, {}, bsq.DamagedFile),
        (real.size, real.records, {"exif": deflate(bytes(10**8))}, bsq.DamagedFile),
    ):
        forged = Container(real.pack, real.setting, size, "RGB", records, parts).to_bytes()
        assert refused_cheaply(lambda forged=forged: embedded.decompress(forged), error)


def test_a_huge_image_is_refused_from_its_header(client):
    png = bytearray(file_of(photo(8, 8)))
    png[16:24] = struct.pack(">II", 20000, 20000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    assert refused_cheaply(lambda: client.compress(png), bsq.TooLarge)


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
        assert refused_cheaply(
            lambda file=file: bsq.Tokens.from_bytes(file.getvalue()), bsq.DamagedFile
        )
