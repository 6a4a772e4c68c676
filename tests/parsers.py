"""Our own parsers, each as a function of arbitrary bytes that may raise only `bsq.Error`.

The property tests feed them mutations of their seeds. To fuzz one, with atheris installed:

    python tests/parsers.py NAME -max_total_time=600
"""

import gzip
import io
import json
import sys
import tempfile
import zipfile
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

if __name__ == "__main__":
    import atheris

with (
    atheris.instrument_imports(["bsq_runtime", "bsq_proto", "bsq.dataset", "bsq_server"])
    if __name__ == "__main__"
    else nullcontext()
):
    import numpy as np
    from PIL import Image

    import bsq
    import builders
    import movies
    from bsq.dataset.annotations import read_annotations
    from bsq_proto.v1 import bsq_pb2, messages
    from bsq_runtime.engine import Engine
    from bsq_runtime.formats import version2
    from bsq_runtime.formats.version1 import in_sections
    from bsq_runtime.formats.version2 import RawChunk
    from bsq_runtime.formats.video import GROUP, INDEX, VideoFile, alone
    from bsq_runtime.jobs import Job
    from bsq_runtime.media import parts as side_parts
    from bsq_runtime.media.colour import as_viewed
    from bsq_runtime.media.reading import file_pixels, read_picture
    from bsq_runtime.media.video.reading import open_clip
    from bsq_runtime.media.writing import image_file
    from bsq_runtime.packs.catalog import SHIPPED, Catalog
    from bsq_runtime.packs.manifest import Manifest
    from bsq_runtime.tars import members
    from bsq_server.headers import pixels_at_a_glance
    from support import file_of, panning, photo, resealed

ENGINE = Engine(Catalog(), 1)


def container(data):
    """Resealed, or the checksum would stop nearly everything at the door."""
    with suppress(bsq.Error):
        ENGINE.run(Job("decompress_tokens", resealed(data)))
    ENGINE.run(Job("decompress", resealed(data), format="png"))


def clip(data):
    """As the index of a file whose checksums are right, and as the data of its one group."""
    sound = VideoFile(io.BytesIO(_clip()))
    group = sound.group(0)
    with suppress(bsq.Error):
        chunks = [RawChunk(INDEX, 0, data), RawChunk(GROUP, 0, group.alpha + group.colour)]
        file = VideoFile(io.BytesIO(whole := version2.frame(sound.header, chunks)))
        assert file.index.timeline.time(file.count) > file.index.timeline.time(0) >= 0
        file.check()
        ENGINE.run(Job("decompress_frames", whole))
    group = group._replace(alpha=data[: len(group.alpha)], colour=data[len(group.alpha) :])
    ENGINE.run(Job("decompress_frames", alone(sound.header.pack, sound.header.size, group, 25)))


@cache
def _clip():
    frames = np.stack([np.dstack([photo(9, 9), photo(9, 9)[..., 0]])] * 2)
    return ENGINE.run(Job("compress_frames", frames)).value


def movie(data):
    """FFmpeg does most of the parsing. This is for what we make of its answers."""
    opened = open_clip(data)
    opened.copy_tracks(io.BytesIO(), False)
    assert len({frame.pixels.shape[:2] for frame in islice(opened.frames(), 4)}) == 1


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
    assert max(parsed.channels) <= parsed.width
    assert not parsed.pyramid or parsed.pyramid.schedule.grids((5, 3))[-1] == (5, 3)


def wire(data):
    job = messages.request_to_order(*messages.unwrap(messages.parse(bsq_pb2.Call, data))).job()
    if (
        job.operation in ("compress", "tokenize")
        and isinstance(job.source, bytes)
        and file_pixels(job.source) > 10**5
    ):
        return  # a valid call, and only slow
    messages.result_to_response(job.operation, ENGINE.run(job))


def image(data):
    """`read_picture` turns every exception into ours, so this looks for crashes, hangs and bad results."""
    glance, pixels = pixels_at_a_glance(data), file_pixels(data, 0)
    if pixels < 10**5:
        picture = read_picture(data, 0)
        assert picture.whole().size == picture.size == as_viewed(picture).whole().size
        assert glance in (None, pixels)


def parts(data):
    """As each side part of a decoded picture, on its way to each format and back."""
    name, format = (
        side_parts.NAMES[sum(data[:1]) % 8],
        ("png", "jpeg", "webp", "tiff")[sum(data[:1]) // 8 % 4],
    )
    decoded = Image.new("RGB", (2, 2))
    decoded.info = side_parts.to_info({"dpi": b"\0\0\x96C" * 2} | {name: data[1:]}, "RGB")
    side_parts.to_store(read_picture(decoded).parts, strip=False)
    image_file(decoded, format)


def tar(data):
    assert all(
        len(content) <= 1100 * len(data)
        for _, content in members(io.BytesIO(data))
        if type(content) is bytes
    )


def annotations(data):
    class Folder:
        def __truediv__(self, name):
            return self

        def read(self):
            return data

    name = "metadata.jsonl" if data.startswith(b"{") else "metadata.csv"
    rows, columns = read_annotations(Folder(), {name: None})
    assert all(row.keys() <= set(columns.names) for row in rows.values())


def checkpoint(data):
    """As the pickle inside a sound archive."""
    from bsq_train.importers.command import load_published

    with (
        tempfile.NamedTemporaryFile() as file,
        zipfile.ZipFile(io.BytesIO(_checkpoint())) as sound,
    ):
        with zipfile.ZipFile(file.name, "w") as out:
            for name in sound.namelist():
                out.writestr(name, data if name.endswith("data.pkl") else sound.read(name))
        assert load_published(Path(file.name)).stride


@cache
def _checkpoint():
    import torch

    import checkpoints

    torch.save(checkpoints.small_vit(), file := io.BytesIO())
    return file.getvalue()


PARSERS = {
    parser.__name__: parser
    for parser in (
        container,
        clip,
        movie,
        tokens,
        manifest,
        wire,
        image,
        parts,
        tar,
        annotations,
        checkpoint,
    )
}


@cache
def seeds(name):
    if name == "checkpoint":
        return [zipfile.ZipFile(io.BytesIO(_checkpoint())).read("archive/data.pkl")]
    if name == "clip":
        file = VideoFile(io.BytesIO(_clip()))
        about = {"tags": {"title": "a"}, "chapters": [[0, 40, {}]], "plays": 2}
        indices = (file.index, replace(file.index, about=about))
        return [
            *(index.to_bytes() for index in indices),
            file.group(0).alpha + file.group(0).colour,
        ]
    if name == "movie":
        frames = panning(2, 16, 16)
        kinds = ("mp4", "matroska", "mpegts")
        return [movies.movie(frames, kind, sound="aac", fflags="+bitexact") for kind in kinds]
    exif = Image.Exif()
    exif[274], exif[271] = 6, "maker"
    rich = Image.fromarray(np.dstack([photo(20, 9), photo(20, 9)[..., 0]]))
    rich.info = {"exif": exif.tobytes(), "xmp": b'<x tiff:Orientation="6"/>', "gamma": 0.5}
    files = [
        ENGINE.run(Job("compress", rich, **target)).value for target in ({}, {"bits_per_token": 18})
    ]
    codec, plain = (ENGINE.run(Job("decompress_tokens", file)).value for file in files)
    frames = replace(plain, values=np.stack([plain.values] * 2))
    scales = bsq.Tokens.from_scales([replace(plain, values=plain.values[:1, :1]), plain])
    files.append(ENGINE.run(Job("compress_tokens", frames)).value)
    files.append(ENGINE.run(Job("compress", rich, model="scales")).value)
    rich.info |= {"dpi": (300, 300), "Title": "words", "comment": b"more", "iptc": builders.IPTC}
    files += [ENGINE.run(Job("compress", rich, lossless=exact)).value for exact in (False, True)]
    beside = read_picture(rich).parts | {"xmp": builders.MOTION_XMP}
    first = json.loads((SHIPPED / "tokens/manifest.json").read_bytes())
    pyramid = json.loads((SHIPPED / "scales/manifest.json").read_bytes())
    pyramid = {key: pyramid[key] for key in ("format", "kind", "tokenizer")} | {"prior": None}
    ladder = {key: value for key, value in pyramid["tokenizer"].items() if key != "factors"}
    ladder["ladders"] = [[[1, 1], [3, 2]]]
    ladder["files"] = dict.fromkeys(("encoder.onnx", "scale0.onnx", "decoder.onnx"), "0" * 64)
    jobs = [
        Job("compress_tokens", scales),
        Job("decompress", files[-1], box=(1, 1, 5, 5), max_side=2),
        Job("compress", read_picture(rich), size=300),
        Job("tokenize", file_of(photo(9, 9))),
        Job("detokenize", plain, format="jpeg"),
        Job("compress_tokens", codec),
        Job("tokenize_frames", photo(9, 9)[None]),
        Job("compress_frames", photo(9, 9)[None], fine_quality=2.5),
        Job("decompress", files[0], format="tiff"),
    ]
    with zipfile.ZipFile(io.BytesIO(plain.to_bytes())) as archive:
        arrays = [
            bytes([index]) + archive.read(name) for index, name in enumerate(archive.namelist())
        ]
    return {
        "container": files,
        "tokens": [
            plain.to_bytes(),
            codec.to_bytes(),
            frames.to_bytes(),
            scales.to_bytes(),
            ENGINE.run(Job("tokenize", rich, model="scales")).value.to_bytes(),
            *arrays,
        ],
        "manifest": [
            json.dumps(m).encode()
            for m in (
                first,
                in_sections(first) | {"format": 2, "prior": None},
                pyramid,
                pyramid | {"tokenizer": ladder},
            )
        ],
        "wire": [
            messages.wrap(bsq_pb2.Call, job.operation, messages.job_to_request(job)) for job in jobs
        ],
        "image": [make(photo(24, 16)) for make in builders.EVERY_FORMAT.values()],
        "parts": [
            bytes([8 * to + side_parts.NAMES.index(n)]) + part
            for n, part in beside.items()
            for to in range(4)
        ],
        "tar": [
            archive := builders.tar_of({"a.png": b"x"})[:2048],
            gzip.compress(archive, mtime=0),
        ],
        "annotations": [
            b'{"file_name": "a.png", "n": [1], "t": {"a": 1.5}}\n',
            b'file_name,n,t\na.png,1,"x,y"\n',
        ],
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
