"""Drawn pictures of what photographs under-represent: text, flat colour, gradients and noise."""

import string
from functools import lru_cache
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

_FONTS = sorted(
    path
    for pattern in (
        "DejaVuSans.ttf",
        "DejaVuSans-B*",
        "DejaVuSansMono*",
        "DejaVuSerif.ttf",
        "STIXGeneral.ttf",
    )
    for path in Path(matplotlib.get_data_path(), "fonts", "ttf").glob(pattern)
)
_LETTERS = list(
    string.ascii_lowercase
    + "eeettaaooinnsshr" * 2
    + " " * 12
    + string.ascii_uppercase[::2]
    + "0123456789.,:/()-"
)


@lru_cache(maxsize=256)
def _font(index: int, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return (
        ImageFont.truetype(_FONTS[index], size)
        if index < len(_FONTS)
        else ImageFont.load_default(size)
    )


def _colour(rng: np.random.Generator) -> tuple[int, ...]:
    choices = (
        rng.integers(256, size=3),
        255 * rng.integers(2, size=3),
        np.full(3, 255 * rng.integers(2)),
        rng.integers(225, 256) - rng.integers(6, size=3),
        rng.integers(45) + rng.integers(12, size=3),
    )
    return tuple(int(v) for v in choices[rng.integers(len(choices))])


def _gradient(rng: np.random.Generator, size: int) -> Image.Image:
    corners = np.array([_colour(rng) for _ in range(4)], np.uint8).reshape(2, 2, 3)
    return Image.fromarray(corners[:, : rng.integers(1, 3)]).resize(
        (size, size), Image.Resampling.BICUBIC
    )


def _draw_shapes(rng: np.random.Generator, image: Image.Image) -> Image.Image:
    zoom = int(rng.integers(1, 3))  # drawn at twice the size, edges come out anti-aliased
    canvas = image.resize((image.width * zoom, image.height * zoom))
    draw = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(1, 12)):
        box = np.sort(rng.integers(-40, canvas.width + 40, (2, 2)), 0).ravel().tolist()
        width = int(rng.integers(1, 4)) * zoom
        if (kind := int(rng.integers(5))) == 0:
            draw.line(box, _colour(rng), width)
        else:
            shape = draw.ellipse if kind == 1 else draw.rectangle
            shape(
                box, _colour(rng) if rng.random() < 0.6 else None, _colour(rng), width * (kind % 2)
            )
    return canvas.reduce(zoom)


def _draw_text(rng: np.random.Generator, image: Image.Image, ink: tuple[int, ...] | None) -> None:
    draw, top = ImageDraw.Draw(image), 0
    while top < image.height:
        size = int(10 * 4 ** rng.random())
        font, colour = _font(int(rng.integers(len(_FONTS) + 1)), size), ink or _colour(rng)
        for _ in range(rng.integers(1, 6)):
            words = "".join(rng.choice(_LETTERS, rng.integers(4, 70)))
            draw.text((int(rng.integers(-20, 120)), top), words, colour, font)
            top += int(size * rng.uniform(1.2, 2))
        top += int(rng.integers(60))


def picture(rng: np.random.Generator, size: int) -> NDArray[np.uint8]:
    """One random (size, size, 3) picture."""
    image = (
        _gradient(rng, size)
        if rng.random() < 0.25
        else Image.new("RGB", (size, size), _colour(rng))
    )
    kind = rng.random()
    if kind < 0.05:
        noise = rng.normal(0, 100 ** rng.random(), (size, size, rng.choice([1, 3])))
        return np.clip(np.asarray(image) + noise, 0, 255).astype(np.uint8)
    if 0.12 < kind < 0.55:
        image = _draw_shapes(rng, image)
    if kind > 0.65:  # a page: one ink, on plain paper
        paper, ink = (
            255 - int(rng.integers(3) * rng.integers(8)),
            int(rng.integers(3) * rng.integers(25)),
        )
        paper, ink = (ink, paper) if rng.random() < 0.25 else (paper, ink)
        _draw_text(rng, image := Image.new("RGB", image.size, (paper,) * 3), (ink,) * 3)
    elif kind > 0.25:
        _draw_text(rng, image, None)
    return np.asarray(image)
