"""What the shipped weights must achieve."""

from itertools import pairwise

import numpy as np
import pytest
from PIL import Image, ImageDraw

from support import photo, psnr, shared


def measure(client, image, **target):
    data = client.compress(image, **target)
    return len(data), psnr(client.decompress(data), image)


def test_every_step_of_quality_gives_more_bytes_and_more_fidelity(embedded):
    points = [measure(embedded, photo(256, 256), quality=quality) for quality in range(1, 101)]
    assert all(a[0] < b[0] and a[1] < b[1] for a, b in pairwise(points))


@pytest.mark.parametrize(
    ("target", "most_bpp", "least_psnr"),
    [
        ({"bits_per_token": 18}, 0.230, 27.4),
        ({"bits_per_token": 36}, 0.5, 29.5),
        ({"quality": 1}, 0.066, 25.9),
        ({"quality": 100}, 1.5, 38.7),
    ],
)
def test_kodak(embedded, target, most_bpp, least_psnr):
    points = [
        measure(embedded, Image.open(path), **target)
        for path in sorted(shared("kodak").glob("*.png"))
    ]
    size, fidelity = np.mean(points, 0)
    assert 8 * size / (768 * 512) <= most_bpp and fidelity >= least_psnr


def text():
    image = Image.new("RGB", (256, 128), (20, 20, 30))
    for row, colour in enumerate(["red", "lime", "white", "cyan", "yellow"]):
        ImageDraw.Draw(image).text(
            (4, 24 * row), "Sphinx of black quartz, 1234", colour, font_size=17
        )
    return np.asarray(image)


def gradient():
    y, x = np.mgrid[:256, :256].astype(np.uint8)
    return np.dstack([x, y, 255 - x])


FLAT = {
    colour: np.asarray(Image.new("RGB", (200, 136), colour))
    for colour in ("black", "white", "red", "lime", "blue", "gray")
}
NOISE = np.random.default_rng(0).integers(256, size=(128, 128, 3), dtype=np.uint8)
# With the least PSNR at quality 1, the default and 100, and at 18 bits.
UNUSUAL = {name: (image, (30, 42, 45, 30)) for name, image in FLAT.items()} | {
    "gradient": (gradient(), (30, 40, 44, 30)),
    "dark": (photo(256, 256) // 8, (30, 39, 42, 33)),
    "text": (text(), (17, 25.5, 26, 17)),  # AVIF at its default gives 22.7
    "noise": (NOISE, (10, 11, 11, 10)),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_pictures_unlike_photographs_have_no_blow_up_or_cast(embedded, name):
    image, floors = UNUSUAL[name]
    for target, floor in zip(
        ({"quality": 1}, {}, {"quality": 100}, {"bits_per_token": 18}), floors, strict=True
    ):
        decoded = np.asarray(embedded.decompress(embedded.compress(image, **target)))
        assert psnr(decoded, image) > floor, target
        cast = np.abs(decoded.mean((0, 1)) - image.mean((0, 1))).max()
        assert cast < (9 if floor == floors[0] or "bits_per_token" in target else 3), target


@pytest.mark.parametrize("dots", [np.indices((128, 128)).sum(0) % 2, NOISE[..., 0] // 128])
def test_black_and_white_pixel_patterns_sharpen_with_quality(embedded, dots):
    image = np.dstack([255 * dots] * 3).astype(np.uint8)
    low, middle, default = (measure(embedded, image, quality=q)[1] for q in (1, 40, 75))
    assert low < middle < default and default > 38
