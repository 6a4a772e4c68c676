"""Our own parsers, each as a function of arbitrary bytes that may raise only `bsq.Error`.

The property tests feed them mutations of their seeds. To fuzz one, with atheris installed:

    python tests/parsers.py container|tokens|manifest|wire -max_total_time=600
"""

import io
import sys
import tempfile
import zipfile
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path

if __name__ == "__main__":
    import atheris

with (
    atheris.instrument_imports(["bsq_runtime", "bsq_proto"])
    if __name__ == "__main__"
    else nullcontext()
):
    import numpy as np
    from PIL import Image

    import bsq
    from bsq_proto.v1 import bsq_pb2, messages
    from bsq_runtime.packs.catalog import SHIPPED, Catalog
    from bsq_runtime.engine import Engine
    from bsq_runtime.jobs import Job
    from bsq_runtime.packs.pack import Manifest
    from bsq_runtime.media.reading import file_pixels, read_picture
    from support import file_of, photo, resealed

ENGINE = Engine(Catalog(), 1)


def container(data):
    """Resealed, or the checksum would stop nearly everything at the door."""
    ENGINE.run(Job("decompress", resealed(data), format="png"))


def tokens(data):
    """As a whole file, and as each array inside a sound archive."""
    with suppress(bsq.Error):
        ENGINE.run(Job("compress_tokens", bsq.Tokens.from_bytes(data)))
    with (
        zipfile.ZipFile(io.BytesIO(seeds("tokens")[0])) as sound,
        zipfile.ZipFile(file := io.BytesIO(), "w") as out,
    ):
        for index, name in enumerate(names := sound.namelist()):
            out.writestr(
                name, data[1:] if data and data[0] % len(names) == index else sound.read(name)
            )
    ENGINE.run(Job("compress_tokens", bsq.Tokens.from_bytes(file.getvalue())))


def manifest(data):
    parsed = Manifest.parse(data)
    assert max(parsed.channels) <= sum(parsed.groups)


def wire(data):
    job = messages.call_to_job(messages.parse(bsq_pb2.Call, data))
    if (
        job.operation in ("compress", "tokenize")
        and isinstance(job.source, bytes)
        and file_pixels(job.source) > 10**5
    ):
        return  # a valid call, and only slow
    messages.result_to_answer(job.operation, ENGINE.run(job)).SerializeToString()


PARSERS = {parser.__name__: parser for parser in (container, tokens, manifest, wire)}


@cache
def seeds(name):
    exif = Image.Exif()
    exif[274], exif[271] = 6, "maker"
    rich = Image.fromarray(np.dstack([photo(20, 9), photo(20, 9)[..., 0]]))
    rich.info = {"exif": exif.tobytes(), "xmp": b'<x tiff:Orientation="6"/>', "gamma": 0.5}
    files = [
        ENGINE.run(Job("compress", rich, **target)).value for target in ({}, {"bits_per_token": 18})
    ]
    codec, plain = (ENGINE.run(Job("decompress_tokens", file)).value for file in files)
    jobs = [
        Job("compress", read_picture(rich), size=300),
        Job("tokenize", file_of(photo(9, 9))),
        Job("detokenize", plain, format="jpeg"),
        Job("compress_tokens", codec),
        Job("decompress", files[0], format="tiff"),
    ]
    with zipfile.ZipFile(io.BytesIO(plain.to_bytes())) as archive:
        arrays = [
            bytes([index]) + archive.read(name) for index, name in enumerate(archive.namelist())
        ]
    return {
        "container": files,
        "tokens": [plain.to_bytes(), codec.to_bytes(), *arrays],
        "manifest": [(SHIPPED / "tokens/manifest.json").read_bytes()],
        "wire": [messages.job_to_call(job).SerializeToString() for job in jobs],
    }[name]


def check(name, data):
    with suppress(bsq.Error):
        PARSERS[name](data)


if __name__ == "__main__":
    name = sys.argv.pop(1)
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds(name)):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus], lambda data: check(name, data))
        atheris.Fuzz()
