"""Training images: read once into fixed-size tiles on the device, then cropped at random."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from bsq_runtime.errors import Error, FileError, one_line
from bsq_runtime.media.colour import as_viewed
from bsq_runtime.media.reading import is_image_name, read_picture
from bsq_runtime.tars import is_tar_name, members
from bsq_runtime.walking import files_in
from bsq_train.training import synthetic

SIDE = 384  # of a training tile
MAX_TILES = 8000  # 3.5 GB; a larger set is sampled evenly
Pixels = NDArray[np.uint8]


def _files(source: Path) -> Iterator[tuple[str, Path | bytes | Error]]:
    for found in files_in(source):
        if found.problem:
            yield found.path, found.problem
        elif is_image_name(found.name) and not found.skipped:
            yield found.path, Path(found.path)
        elif is_tar_name(found.name) and not found.skipped:
            try:
                with open(found.path, "rb") as file:
                    named = ((f"{found.path}/{path}", data) for path, data in members(file))
                    yield from (member for member in named if is_image_name(member[0]))
            except FileError as error:
                yield found.path, error


def read_images(source: Path) -> Iterator[tuple[str, Pixels]]:
    """Each image in a folder tree or its tar shards, as a viewer sees it. Bad ones are named."""
    for name, data in _files(source):
        try:
            if isinstance(data, Error):
                raise data
            yield name, np.array(as_viewed(read_picture(data)).whole())
        except Error as error:
            print(one_line(f"skipping {name}: {error}"))


def _cut(image: Pixels) -> Iterator[Pixels]:
    padding = [(0, max(0, SIDE - side)) for side in image.shape[:2]]
    image = np.pad(image, [*padding, (0, 0)], "symmetric")
    tops, lefts = (
        np.linspace(0, n - SIDE, round(n / SIDE + 0.25), dtype=int) for n in image.shape[:2]
    )
    return (image[top : top + SIDE, left : left + SIDE].copy() for top in tops for left in lefts)


def evenly(rng: np.random.Generator, items: Iterable[Pixels], most: int) -> list[Pixels]:
    """A fair sample, in one pass."""
    kept: list[Pixels] = []
    for count, item in enumerate(items):
        if count < most:
            kept.append(item)
        elif (place := rng.integers(count + 1)) < most:
            kept[place] = item
    return kept


def load_tiles(source: Path, drawn: float) -> tuple[Tensor, Tensor]:
    """Training and validation tiles, (n, SIDE, SIDE, 3). `drawn` adds that share of synthetic ones."""
    rng = np.random.default_rng(0)
    tiles = evenly(rng, (t for _, image in read_images(source) for t in _cut(image)), MAX_TILES)
    if not tiles:
        raise FileError(f"{source}: no images found")
    held = min(16, len(tiles) // 10)
    tiles = [tiles[i] for i in rng.permutation(len(tiles))]
    tiles += [synthetic.picture(rng, SIDE) for _ in range(round(drawn * len(tiles)))]
    everything = torch.from_numpy(np.stack(tiles))
    return everything[held:], everything[: held or 1]


def as_images(pixels: Tensor) -> Tensor:
    """uint8 (b, h, w, 3) to what the networks take."""
    return (pixels.float() / 255 - 0.5).permute(0, 3, 1, 2)


def as_pixels(images: Tensor) -> Tensor:
    return ((images.permute(0, 2, 3, 1) + 0.5) * 255).round().clamp(0, 255).to(torch.uint8)


def draw(tiles: Tensor, count: int, size: int, vary: bool = False) -> Tensor:
    """Random crops, in a few operations on the device. `vary` also mirrors, turns, shrinks and recolours them."""
    rng = np.random.default_rng(int(torch.randint(2**62, ())))
    shrunk = count // 3 if vary else 0
    crops = _crops(rng, tiles, count - shrunk, size, vary)
    if shrunk:
        larger = _crops(rng, tiles, shrunk, int(rng.integers(size, min(2 * size, SIDE) + 1)), vary)
        smaller = F.interpolate(larger.movedim(3, 1), size, mode="bicubic", antialias=True)
        crops = torch.cat([crops, smaller.movedim(1, 3)])[rng.permutation(count)]
    if vary:
        mixes = np.array([_recolouring(rng) for _ in range(count)], np.float32)
        mixed = crops.flatten(1, 2) @ torch.from_numpy(mixes).to(tiles.device)
        crops = mixed.round().clamp(0, 255).view_as(crops)
    return as_images(crops)


def _crops(rng: np.random.Generator, tiles: Tensor, count: int, size: int, vary: bool) -> Tensor:
    lines = rng.integers(SIDE - size + 1, size=(2, count, 1)) + np.arange(size)
    turned = vary & (rng.random((count, 1)) < 0.15)
    backwards = vary & (rng.random((2, count, 1)) < 0.5) & np.stack([turned, turned | True])
    rows, columns = np.where(backwards, lines[..., ::-1], lines)
    places = np.where(turned, [columns, rows * SIDE], [rows * SIDE, columns])
    places[0] += rng.integers(len(tiles), size=(count, 1)) * SIDE**2
    down, across = torch.from_numpy(places).to(tiles.device)
    return tiles.view(-1, 3)[down[:, :, None] + across[:, None]].float()


def _recolouring(rng: np.random.Generator) -> NDArray[np.float64]:
    """One in eight is drastic, and a few more change the light."""
    same, grey = np.eye(3), np.full((3, 3), 1 / 3)
    if (chance := rng.random()) > 1 / 8:
        return same * rng.uniform(0.85, 1.1, 3) * rng.uniform(0.7, 1.1) if chance < 0.4 else same
    shuffle = same[rng.permutation(3)]
    mixes = (shuffle, shuffle, same * rng.uniform(0.1, 0.5), 2.5 * same - 1.5 * grey, grey)
    return mixes[rng.integers(len(mixes))]
