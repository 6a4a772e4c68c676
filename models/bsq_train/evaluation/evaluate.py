"""`bsq-train eval`: real files from each codec, decoded and compared with the original."""

import argparse
import hashlib
import json
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from bsq_runtime.engine import Engine
from bsq_runtime.errors import FileError, InvalidArgument
from bsq_runtime.files import write_atomically
from bsq_runtime.media.reading import is_image_name
from bsq_runtime.packs.catalog import Catalog, user_folders
from bsq_runtime.walking import files_in
from bsq_train.evaluation import entrants, report, speeds
from bsq_train.evaluation.curves import Point, Settings
from bsq_train.evaluation.entrants import Entrant
from bsq_train.evaluation.judge import Judge
from bsq_train.training.data import Pixels, read_images
from bsq_train.training.lpips import Lpips
from bsq_train.training.trainer import fast_dtype

CROP_BPP, CROP_IMAGES = 0.3, 4


class Measurements:
    """Kept in a file, so that a second run redoes only what changed."""

    def __init__(self, path: Path) -> None:
        self.path, self._warm = path, set[str]()
        self.known: dict[str, dict[str, float]] = (
            json.loads(path.read_text()) if path.exists() else {}
        )

    def add(
        self, into: Settings, name: str, judge: Judge, codec: Entrant, metrics: Sequence[str]
    ) -> None:
        pixels = judge.original
        image = f"{hashlib.sha256(pixels.tobytes()).hexdigest()[:16]} {pixels.shape}"
        for setting in codec.settings:
            case = f"{codec.name} {codec.version} {setting}"
            known = self.known.setdefault(f"{image} {case}", {})
            if missing := [metric for metric in metrics if metric not in known]:
                if case not in self._warm:  # loading a model is not part of its time
                    codec.encode(pixels[:48, :48].copy(), setting)
                    self._warm.add(case)
                began, data = time.process_time(), codec.encode(pixels, setting)
                known |= {"seconds": time.process_time() - began, "bpp": _bpp(data, pixels)}
                decoded = codec.decode(data)
                known |= {metric: getattr(judge, metric)(decoded) for metric in missing}
            into.setdefault(setting, {})[name] = Point(
                **{k: known[k] for k in ("bpp", "seconds", *metrics)}
            )

    def save(self) -> None:
        with write_atomically(self.path, force=True) as file:
            file.write(json.dumps(self.known).encode())


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    catalog = Catalog(user_folders())
    asked = [pack for pack in Catalog().packs if not pack.kind.takes]
    asked += map(catalog.open, arguments.model or ())
    packs, engine = {pack.id: pack for pack in asked}.values(), Engine(catalog, 1)
    if len({pack.name for pack in packs}) < len(packs):
        raise InvalidArgument("two packs have the same name: rename one's folder")
    peers = [entrants.peer_named(key) for key in arguments.peers.split(",") if key != "none"]
    tokenizers = [entrants.ours(engine, pack) for pack in packs if pack.info.bits_per_token]
    codecs = [pack for pack in packs if not pack.info.bits_per_token]
    lossy = [entrants.ours(engine, pack) for pack in codecs] + [*map(entrants.theirs, peers)]
    dials = [entrants.our_efforts(engine, pack) for pack in codecs] + [
        *map(entrants.their_speeds, peers)
    ]
    lpips = None if arguments.no_lpips else Lpips(fast_dtype(device)).to(device)

    measured = Measurements(arguments.output / ".measurements.json")
    results: report.Results = defaultdict(dict)
    timed: speeds.Results = defaultdict(dict)
    crops: list[dict[str, Pixels]] = []
    count = sum(is_image_name(found.name) for found in files_in(arguments.data))
    images = tqdm(read_images(arguments.data), total=count or None, unit="image", disable=None)
    for index, (path, pixels) in enumerate(images):
        inside = Path(path).is_relative_to(arguments.data)
        name = str(Path(path).relative_to(arguments.data)) if inside else path
        judge, metrics = Judge(pixels, lpips, device), ["psnr", "ms_ssim"]
        if _among(arguments.perceptual, index, count):
            metrics += ["ssimulacra2", *["lpips"] * bool(lpips)]
        for codec in tokenizers + lossy:
            measured.add(results[codec.name], name, judge, codec, metrics)
        if _among(arguments.timed, index, count):
            for speed, codec in (item for dial in dials for item in dial.items()):
                measured.add(timed[codec.name, speed], name, judge, codec, ["psnr"])
        measured.save()
        if len(crops) < CROP_IMAGES:
            near = (_crop_near(codec, results[codec.name], name, pixels) for codec in lossy)
            crops.append({"original": report.crop(pixels)} | dict(near))
    if not results:
        raise FileError(f"{arguments.data}: no images found")
    names = ([codec.name for codec in each] for each in (lossy, tokenizers))
    print(report.write(arguments.output, results, timed, crops, *names))


def _among(chosen: int | None, index: int, count: int) -> bool:
    """Whether an image is one of `chosen` that are spread evenly over `count`. None is all."""
    if chosen is None:
        return True
    turn, rest = divmod(index, max(1, count // max(1, chosen)))
    return turn < chosen and not rest


def _bpp(data: bytes, pixels: Pixels) -> float:
    return 8 * len(data) / pixels[..., 0].size


def _crop_near(codec: Entrant, known: Settings, name: str, pixels: Pixels) -> tuple[str, Pixels]:
    """A caption and a crop, at the setting whose file should be nearest to CROP_BPP."""
    rates = [math.log(known[setting][name].bpp) for setting in codec.settings]
    data = codec.encode(pixels, round(np.interp(math.log(CROP_BPP), rates, codec.settings)))
    return f"{codec.name}, {_bpp(data, pixels):.2f} bpp", report.crop(codec.decode(data))
