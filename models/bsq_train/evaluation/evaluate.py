"""`bsq-train eval`: real files from each codec, decoded and compared with the original."""

import argparse
import hashlib
import io
import json
import math
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from pytorch_msssim import ms_ssim
from tqdm import tqdm

from bsq_runtime.engine import Engine
from bsq_runtime.errors import FileError, InvalidArgument
from bsq_runtime.files import write_atomically
from bsq_runtime.jobs import Job
from bsq_runtime.media.reading import is_image_name, read_picture
from bsq_runtime.packs.catalog import Catalog, user_folders
from bsq_runtime.packs.pack import Pack
from bsq_runtime.walking import files_in
from bsq_train.evaluation import report
from bsq_train.evaluation.curves import Point
from bsq_train.training.data import Pixels, as_images, read_images
from bsq_train.training.lpips import Lpips
from bsq_train.training.trainer import fast_dtype

QUALITIES = (1, 15, 30, 50, 70, 85, 100)
PEERS: dict[str, tuple[str, tuple[int, ...], dict[str, Any]]] = {
    "avif": ("AVIF", (5, 15, 28, 42, 60, 75, 88), {}),
    "webp": ("WebP", (0, 5, 20, 50, 80, 92), {"method": 6}),
    "jpeg": ("JPEG", (5, 10, 20, 40, 70, 92), {"optimize": True}),
    "jxl": ("JPEG XL", (5, 20, 45, 75, 90), {}),
}
LPIPS_SIDE = 768  # of a larger image, LPIPS sees the centre: VGG costs 25 times what bsq does
CROP_BPP, CROP_IMAGES = 0.3, 4


class Entrant(NamedTuple):
    name: str
    version: str  # with the image and the setting, it decides the result
    settings: tuple[int, ...]
    round_trip: Callable[[Pixels, int], tuple[int, Pixels]]  # -> bytes, decoded


def _ours(engine: Engine, pack: Pack) -> Entrant:
    option, settings = pack.kind.target, pack.info.bits_per_token or QUALITIES

    def round_trip(pixels: Pixels, setting: int) -> tuple[int, Pixels]:
        options: dict[str, Any] = {option: setting}
        data = engine.run(Job("compress", pixels, model=pack.id, **options)).value
        return len(data), np.array(engine.run(Job("decompress", data)).value)

    return Entrant(f"bsq {pack.name}", pack.id, settings, round_trip)


def _peer(key: str) -> Entrant:
    if key not in PEERS:
        raise InvalidArgument(f"unknown peer {key!r}: choose from {', '.join(PEERS)}")
    name, settings, options = PEERS[key]
    if key == "jxl":
        import_module("pillow_jxl")  # its writer

    def round_trip(pixels: Pixels, setting: int) -> tuple[int, Pixels]:
        Image.fromarray(pixels).save(file := io.BytesIO(), key, quality=setting, **options)
        return len(data := file.getvalue()), np.array(read_picture(data).whole().convert("RGB"))

    return Entrant(
        name, version("pillow-jxl-plugin" if key == "jxl" else "pillow"), settings, round_trip
    )


class Judge:
    """Scores decoded versions of one image."""

    def __init__(self, original: Pixels, lpips: Lpips | None, device: torch.device) -> None:
        self.original, self.lpips, self.device = original, lpips, device
        self._reference = cache(partial(self._features, original))

    def _tensor(self, pixels: Pixels) -> torch.Tensor:
        return as_images(torch.from_numpy(pixels)[None].to(self.device))

    def _features(self, pixels: Pixels) -> list[torch.Tensor]:
        assert self.lpips
        top, left = (max(0, side - LPIPS_SIDE) // 2 for side in pixels.shape[:2])
        return self.lpips.features(
            self._tensor(pixels[top : top + LPIPS_SIDE, left : left + LPIPS_SIDE])
        )

    @torch.no_grad()
    def score(self, size: int, decoded: Pixels) -> Point:
        rows, columns, _ = decoded.shape
        error = max(np.square(decoded.astype(np.float32) - self.original).mean(), 255**2 / 1e10)
        similarity = distance = math.nan
        if min(rows, columns) > 160:
            similarity = float(
                ms_ssim(
                    self._tensor(decoded) + 0.5, self._tensor(self.original) + 0.5, data_range=1
                )
            )
        if self.lpips and min(rows, columns) >= 16:
            distance = float(self.lpips.distance(self._reference(), self._features(decoded)))
        return Point(
            8 * size / (rows * columns), 10 * math.log10(255**2 / error), similarity, distance
        )


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    catalog = Catalog(user_folders())
    asked = [*Catalog().packs, *map(catalog.open, arguments.model or ())]
    engine = Engine(catalog, torch.get_num_threads())
    peers = [_peer(key) for key in arguments.peers.split(",") if key != "none"]
    ours = {pack: _ours(engine, pack) for pack in {pack.id: pack for pack in asked}.values()}
    if len({codec.name for codec in ours.values()}) < len(ours):
        raise InvalidArgument("two packs have the same name: rename one's folder")
    lpips = None if arguments.no_lpips else Lpips(fast_dtype(device)).to(device)
    store = arguments.output / ".measured.json"  # so that a second run redoes only what changed
    known = json.loads(store.read_text()) if store.exists() else {}

    results: report.Results = defaultdict(lambda: defaultdict(dict))
    crops: list[dict[str, Pixels]] = []
    lossy = [codec for pack, codec in ours.items() if not pack.info.bits_per_token] + peers
    count = sum(is_image_name(found.name) for found in files_in(arguments.data)) or None
    for name, pixels in tqdm(read_images(arguments.data), total=count, unit="image", disable=None):
        name = (
            str(Path(name).relative_to(arguments.data))
            if Path(name).is_relative_to(arguments.data)
            else name
        )
        judge, digest = (
            Judge(pixels, lpips, device),
            hashlib.sha256(pixels.tobytes()).hexdigest()[:16],
        )
        for codec in [*ours.values(), *peers]:
            for setting in codec.settings:
                key = (
                    f"{digest} {pixels.shape} {codec.name} {codec.version} {setting} {bool(lpips)}"
                )
                if key not in known:
                    known[key] = judge.score(*codec.round_trip(pixels, setting))
                results[codec.name][setting][name] = Point(*known[key])
        with write_atomically(store, force=True) as file:
            file.write(json.dumps(known).encode())
        if len(crops) < CROP_IMAGES:
            crops.append(
                {"original": report.crop(pixels)}
                | dict(_crop_near(codec, results, name, pixels) for codec in lossy)
            )
    if not results:
        raise FileError(f"{arguments.data}: no images found")
    tokenizers = [codec.name for pack, codec in ours.items() if pack.info.bits_per_token]
    print(
        report.write(arguments.output, results, [codec.name for codec in lossy], tokenizers, crops)
    )


def _crop_near(
    codec: Entrant, results: report.Results, name: str, pixels: Pixels
) -> tuple[str, Pixels]:
    """A caption and a crop, at the setting whose file should be nearest to CROP_BPP."""
    rates = [math.log(results[codec.name][setting][name].bpp) for setting in codec.settings]
    size, decoded = codec.round_trip(
        pixels, round(np.interp(math.log(CROP_BPP), rates, codec.settings))
    )
    return f"{codec.name}, {8 * size / pixels[..., 0].size:.2f} bpp", report.crop(decoded)
