"""The codecs that `bsq-train eval` measures: our packs at each effort, and the peers at each speed."""

import io
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from bsq_runtime.engine import Engine
from bsq_runtime.errors import InvalidArgument
from bsq_runtime.jobs import Job
from bsq_runtime.media.reading import read_picture
from bsq_runtime.packs.pack import Pack
from bsq_train.training.data import Pixels

QUALITIES, EFFORTS = (1, 15, 30, 50, 70, 85, 100), (1, 2, 3, 5, 7, 9)
TIMED_QUALITIES = (1, 30, 60, 85)


class Entrant(NamedTuple):
    name: str
    version: str  # with the name, the image and the setting, it decides the result
    settings: tuple[int, ...]
    encode: Callable[[Pixels, int], bytes]
    decode: Callable[[bytes], Pixels]


class Peer(NamedTuple):
    name: str
    format: str
    qualities: tuple[int, ...]
    options: dict[str, Any]
    dial: str = ""  # the option that trades time for bytes
    speeds: tuple[int, ...] = ()


_AVIF, _AVIF_QUALITIES = {"speed": 6, "max_threads": 1}, (5, 15, 28, 42, 60, 75, 88)
_TUNED = _AVIF | {"subsampling": "4:4:4", "advanced": {"tune": "psnr"}}
PEERS = {
    "avif-psnr": Peer(
        "AVIF tuned for PSNR", "avif", _AVIF_QUALITIES, _TUNED, "speed", (9, 8, 7, 6, 3)
    ),
    "avif": Peer("AVIF", "avif", _AVIF_QUALITIES, _AVIF, "speed", (9, 8, 6, 3)),
    "webp": Peer("WebP", "webp", (0, 5, 20, 50, 80, 92), {"method": 6}, "method", (0, 4, 6)),
    "jpeg": Peer("JPEG", "jpeg", (5, 10, 20, 40, 70, 92), {"optimize": True}),
    "jxl": Peer(
        "JPEG XL", "jxl", (5, 20, 45, 75, 90), {"effort": 7, "num_threads": 1}, "effort", (3, 7, 9)
    ),
}


def ours(engine: Engine, pack: Pack, effort: int | None = None) -> Entrant:
    def encode(pixels: Pixels, setting: int) -> bytes:
        options: dict[str, Any] = {pack.kind.target: setting, "effort": effort}
        return engine.run(Job("compress", pixels, model=pack.id, **options)).value

    def decode(data: bytes) -> Pixels:
        return np.array(engine.run(Job("decompress", data)).value)

    settings = pack.info.bits_per_token or QUALITIES
    return Entrant(f"bsq {pack.name}", f"{pack.id} {effort or 1}", settings, encode, decode)


def our_efforts(engine: Engine, pack: Pack) -> dict[str, Entrant]:
    efforts = EFFORTS if pack.manifest.has_gradients else EFFORTS[:1]
    return {
        f"effort {n}": ours(engine, pack, n)._replace(settings=TIMED_QUALITIES) for n in efforts
    }


def peer_named(key: str) -> Peer:
    if key not in PEERS:
        raise InvalidArgument(f"unknown peer {key!r}: choose from {', '.join(PEERS)}")
    return PEERS[key]


def theirs(peer: Peer) -> Entrant:
    if peer.format == "jxl":
        import_module("pillow_jxl")  # its writer

    def encode(pixels: Pixels, setting: int) -> bytes:
        Image.fromarray(pixels).save(
            file := io.BytesIO(), peer.format, quality=setting, **peer.options
        )
        return file.getvalue()

    def decode(data: bytes) -> Pixels:
        return np.array(read_picture(data).whole().convert("RGB"))

    library = version("pillow-jxl-plugin" if peer.format == "jxl" else "pillow")
    return Entrant(peer.name, f"{library} {peer.options}", peer.qualities, encode, decode)


def their_speeds(peer: Peer) -> dict[str, Entrant]:
    peer = peer._replace(qualities=peer.qualities[::2])
    return {
        f"{peer.dial} {speed}": theirs(peer._replace(options=peer.options | {peer.dial: speed}))
        for speed in peer.speeds
    } or {"default": theirs(peer)}
