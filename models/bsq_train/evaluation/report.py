"""The tables, plots and crops that `bsq-train eval` writes."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from bsq_runtime.errors import one_line
from bsq_train.evaluation.curves import Point, bd_rate, mean_point, quality
from bsq_train.training.data import Pixels

Results = dict[str, dict[int, dict[str, Point]]]  # by codec, setting and image
METRICS = {"psnr": "PSNR", "ms_ssim": "MS-SSIM", "lpips": "LPIPS"}
CROP, CAPTION = 192, 14


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """In Markdown."""
    lines = [header, ["---"] * len(header), *rows]
    cells = (
        [re.sub(r"([|<>\[\]`*\\])", r"\\\1", one_line(cell)) for cell in line] for line in lines
    )
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def _shown(value: float, style: str, unit: str = "") -> str:
    return "-" if math.isnan(value) else format(value, style) + unit


def write(
    folder: Path,
    results: Results,
    lossy: list[str],
    tokenizers: list[str],
    crops: list[dict[str, Pixels]],
) -> str:
    """Returns the Markdown. `lossy` names the codecs with a full curve, ours first."""
    curves = {
        name: [mean_point(images.values()) for images in settings.values()]
        for name, settings in results.items()
    }
    packs = [name for name in lossy if name.startswith("bsq")]
    pairs = [
        (ours, other)
        for index, ours in enumerate(packs)
        for other in (*packs[:index], *lossy[len(packs) :])
    ]
    deltas = {
        f"{ours} against {other}": {m: bd_rate(curves[ours], curves[other], m) for m in METRICS}
        for ours, other in pairs
    }
    sections = {
        "BD-rate of the mean curves (negative is fewer bytes)": table(
            ["", *METRICS.values()],
            (
                [pair, *(_shown(v, "+.1f", "%") for v in row.values())]
                for pair, row in deltas.items()
            ),
        ),
        "Means over the images": table(
            ["codec", "setting", "bpp", *METRICS.values()],
            (
                [name, setting, *map(_shown, point, (".3f", ".2f", ".4f", ".3f"))]
                for name in (*tokenizers, *lossy)
                for setting, point in zip(results[name], curves[name], strict=True)
            ),
        ),
    }
    if pairs:
        ours, other = pairs[0]
        mine, theirs = _by_image(results[ours]), _by_image(results[other])
        each = {image: [bd_rate(mine[image], theirs[image], m) for m in METRICS] for image in mine}
        sections[f"BD-rate of each image, {ours} against {other}"] = table(
            ["image", *METRICS.values()],
            ([image, *(_shown(v, "+.1f", "%") for v in row)] for image, row in each.items()),
        )
    text = "\n".join(f"## {title}\n\n{body}" for title, body in sections.items())
    (folder / "report.md").write_text(text)
    document = {
        "bd_rate": deltas,
        "curves": {name: [point._asdict() for point in curve] for name, curve in curves.items()},
    }
    (folder / "results.json").write_text(json.dumps(document, indent=1).replace(": NaN", ": null"))
    _plot(curves, tokenizers).savefig(folder / "curves.png", dpi=90)
    _sheet(crops).save(folder / "crops.png")
    return text


def _by_image(settings: dict[int, dict[str, Point]]) -> dict[str, list[Point]]:
    images = next(iter(settings.values()))
    return {image: [points[image] for points in settings.values()] for image in images}


def _plot(curves: dict[str, list[Point]], tokenizers: list[str]) -> Figure:
    figure = Figure((13, 4.2), layout="constrained")
    for axes, (metric, title) in zip(figure.subplots(1, 3), METRICS.items(), strict=True):
        for name, curve in curves.items():
            heights = [
                point.lpips if metric == "lpips" else quality(point, metric) for point in curve
            ]
            style = "*" if name in tokenizers else "o-"
            axes.plot(
                [point.bpp for point in curve],
                heights,
                style,
                label=name,
                markersize=9 if style == "*" else 3,
                linewidth=2 if name.startswith("bsq") else 1,
            )
        axes.set(
            xlabel="bits per pixel",
            ylabel=title + (" (lower is better)" if metric == "lpips" else ", dB"),
            xlim=(0, None),
        )
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    return figure


def crop(pixels: Pixels) -> Pixels:
    top, left = (max(0, side - CROP) // 2 for side in pixels.shape[:2])
    return pixels[top : top + CROP, left : left + CROP].copy()


def _sheet(rows: list[dict[str, Pixels]]) -> Image.Image:
    sheet = Image.new("RGB", ((CROP + 4) * len(rows[0]), (CROP + CAPTION + 4) * len(rows)), "white")
    for y, row in enumerate(rows):
        for x, (caption, pixels) in enumerate(row.items()):
            left, top = x * (CROP + 4), y * (CROP + CAPTION + 4)
            ImageDraw.Draw(sheet).text((left + 2, top + 1), caption, "black")
            sheet.paste(Image.fromarray(pixels), (left, top + CAPTION))
    return sheet
