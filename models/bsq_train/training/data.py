"""Training images: read once into fixed-size tiles on the device, then cropped at random."""

import tarfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bsq_runtime.media.colour import as_viewed
from bsq_runtime.errors import Error, FileError, one_line
from bsq_runtime.media.reading import is_image_name, read_picture
from bsq_train.training import synthetic

TILE = 384
MAX_TILES = 8000  # 3.5 GB; a larger set is sampled evenly
Pixels = NDArray[np.uint8]


def _files(source: Path) -> Iterator[tuple[str, bytes]]:
    if not source.exists():
        raise FileError(f"{source}: no such file or folder")
    for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
        if path.suffix == ".tar":
            with tarfile.open(path) as tar:
                for member in tar:
                    if is_image_name(member.name) and (file := tar.extractfile(member)):
                        yield member.name, file.read()
        elif is_image_name(path.name) and path.is_file():
            yield str(path), path.read_bytes()


def read_images(source: Path) -> Iterator[tuple[str, Pixels]]:
    """Each image in a folder tree or its tar shards, as a viewer sees it. Bad ones are named."""
    for name, data in _files(source):
        try:
            yield name, np.array(as_viewed(read_picture(data)).whole())
        except Error as error:
            print(one_line(f"skipping {name}: {error}"))


def _cut(image: Pixels) -> Iterator[Pixels]:
    padding = [(0, max(0, TILE - side)) for side in image.shape[:2]]
    image = np.pad(image, [*padding, (0, 0)], "symmetric")
    tops, lefts = (
        np.linspace(0, n - TILE, round(n / TILE + 0.25), dtype=int) for n in image.shape[:2]
    )
    return (image[top : top + TILE, left : left + TILE].copy() for top in tops for left in lefts)


def load_tiles(source: Path, drawn: float) -> tuple[Tensor, Tensor]:
    """Training and validation tiles, (n, TILE, TILE, 3). `drawn` adds that share of synthetic ones."""
    rng, tiles = np.random.default_rng(0), list[Pixels]()
    for count, tile in enumerate(t for _, image in read_images(source) for t in _cut(image)):
        if count < MAX_TILES:
            tiles.append(tile)
        elif (place := rng.integers(count + 1)) < MAX_TILES:
            tiles[place] = tile
    if not tiles:
        raise FileError(f"{source}: no images found")
    held = min(16, len(tiles) // 10)
    tiles = [tiles[i] for i in rng.permutation(len(tiles))]
    tiles += [synthetic.picture(rng, TILE) for _ in range(round(drawn * len(tiles)))]
    everything = torch.from_numpy(np.stack(tiles))
    return everything[held:], everything[: held or 1]


def as_images(pixels: Tensor) -> Tensor:
    """uint8 (b, h, w, 3) to what the networks take."""
    return (pixels.float() / 255 - 0.5).permute(0, 3, 1, 2)


def as_pixels(images: Tensor) -> Tensor:
    return ((images.permute(0, 2, 3, 1) + 0.5) * 255).round().clamp(0, 255).to(torch.uint8)


def draw(tiles: Tensor, count: int, size: int, vary: bool = False) -> Tensor:
    """Random crops. `vary` also mirrors and turns them, and recolours one in eight."""
    rng, crops = np.random.default_rng(int(torch.randint(2**62, ()))), []
    for index in rng.integers(len(tiles), size=count):
        top, left = rng.integers(TILE - size + 1, size=2)
        crop = tiles[index, top : top + size, left : left + size]
        crops.append(_vary(crop, rng) if vary else crop)
    return as_images(torch.stack(crops))


def _vary(crop: Tensor, rng: np.random.Generator) -> Tensor:
    if rng.random() < 0.5:
        crop = crop.flip(1)
    if rng.random() < 0.2:
        crop = crop.rot90(int(rng.integers(4)))
    if rng.random() > 1 / 8:
        return crop
    shuffle, grey = np.eye(3)[rng.permutation(3)], np.full((3, 3), 1 / 3)
    mixes = (
        shuffle,
        shuffle,
        np.eye(3) * rng.uniform(0.1, 0.5),
        2.5 * np.eye(3) - 1.5 * grey,
        grey,
    )
    mix = torch.tensor(mixes[rng.integers(len(mixes))], dtype=torch.float32, device=crop.device)
    return (crop.float() @ mix).round().clamp(0, 255).to(torch.uint8)
