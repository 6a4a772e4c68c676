"""Drawn pictures of what photographs under-represent: text, flat colour, patterns and noise."""

import string
from functools import cache, lru_cache

import numpy as np
from matplotlib import font_manager
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, ...]
_LETTERS = list(
    string.ascii_lowercase
    + "eeeettttaaaooiiinnnssshrrldcu" * 3
    + " " * 24
    + string.ascii_uppercase[::2]
    + "0123456789.,:/()-"
)


@cache
def _font_files() -> list[str]:
    """The machine's fonts and matplotlib's. Upright ones of normal weight count four times."""
    return sorted(
        font.fname
        for font in font_manager.fontManager.ttflist
        if font.size == "scalable" and font_manager.get_font(font.fname).get_char_index(ord("e"))
        for _ in range(4 if (font.style, font.weight) == ("normal", 400) else 1)
    )


_font = lru_cache(maxsize=256)(ImageFont.truetype)


def _colour(rng: np.random.Generator) -> Colour:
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


def _draw_text(rng: np.random.Generator, image: Image.Image, ink: Colour | None) -> None:
    """Paragraphs in `ink` with a few coloured lines, or all in random colours."""
    zoom = int(rng.choice([1, 3]))  # hinted as on Windows, or true to shape as on macOS
    top, files = -int(rng.integers(20)), _font_files()
    while top < image.height:
        size, pitch = int(rng.triangular(10, 22, 46)), rng.uniform(1.2, 1.9)
        font, colour = _font(files[rng.integers(len(files))], size * zoom), ink or _colour(rng)
        left = int(rng.integers(-100, 60))
        for _ in range(rng.integers(1, 8)):
            line = Image.new("L", ((image.width + 100) * zoom, 2 * size * zoom))
            words = "".join(rng.choice(_LETTERS, rng.integers(4, 90)))
            ImageDraw.Draw(line).text((0, 0), words, 255, font)
            image.paste(
                colour if rng.random() < 0.9 else _colour(rng), (left, top), line.reduce(zoom)
            )
            top += int(size * pitch)
        top += int(rng.integers(60))


def _page(rng: np.random.Generator, size: int) -> Image.Image:
    """One ink on plain paper, light or dark, with faint panels and rules."""
    light, dark = (
        rng.integers(2) * (rng.integers(most) + rng.integers(6, size=3)) for most in (20, 50)
    )
    paper, ink = (dark, 255 - light) if rng.random() < 0.25 else (255 - light, dark)
    draw = ImageDraw.Draw(image := Image.new("RGB", (size, size), tuple(paper.tolist())))
    for _ in range(rng.integers(3)):
        box = np.sort(rng.integers(-size // 2, 3 * size // 2, (2, 2)), 0).ravel().tolist()
        fill, edge = (
            tuple(int(v) for v in paper + (ink - paper) * rng.uniform(0, most))
            for most in (0.08, 0.4)
        )
        draw.rounded_rectangle(box, int(rng.integers(12)), fill, edge, int(rng.integers(3)))
    _draw_text(rng, image, tuple(ink.tolist()))
    return image


def _two_tone(rng: np.random.Generator, size: int) -> Image.Image:
    """Detail at full contrast, down to single pixels: a fax, dithering, hatching or a barcode."""
    if (kind := rng.integers(4)) == 0:
        mask = _page(rng, size).convert("1", dither=Image.Dither.NONE)
    elif kind == 1:
        mask = _draw_shapes(rng, _gradient(rng, size)).convert("1")
    else:
        period = rng.integers(1, 5, 2) + rng.permutation(2) if kind == 2 else (size, size)
        cells = np.tile(rng.random(period) < 0.5, (size // period[0] + 1, size // period[1] + 1))
        side = size // int(rng.choice([1, 1, 2, 3, 5]))
        mask = Image.fromarray(cells[:side, :side]).resize((size, size))
    paper, ink = ("white", "black") if rng.random() < 0.7 else (_colour(rng), _colour(rng))
    (image := Image.new("RGB", (size, size), ink)).paste(paper, mask=mask)
    return image


def picture(rng: np.random.Generator, size: int) -> NDArray[np.uint8]:
    """One random (size, size, 3) picture."""
    if (kind := rng.random()) > 0.45:
        return np.asarray((_page if kind < 0.93 else _two_tone)(rng, size))
    image = (
        _gradient(rng, size)
        if rng.random() < 0.25
        else Image.new("RGB", (size, size), _colour(rng))
    )
    if kind < 0.03:
        noise = rng.normal(0, 100 ** rng.random(), (size, size, rng.choice([1, 3])))
        return np.clip(np.asarray(image) + noise, 0, 255).astype(np.uint8)
    if 0.09 < kind < 0.35:
        image = _draw_shapes(rng, image)
    if kind > 0.22:
        _draw_text(rng, image, None)
    return np.asarray(image)
