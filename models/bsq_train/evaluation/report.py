"""The tables, plots and crops that `bsq-train eval` writes."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from bsq_runtime.errors import one_line
from bsq_train.evaluation import speeds
from bsq_train.evaluation.curves import Point, Settings, bd_rate, mean_curve, quality
from bsq_train.training.data import Pixels

Results = dict[str, Settings]  # by codec
METRICS = {"psnr": "PSNR", "ms_ssim": "MS-SSIM", "ssimulacra2": "SSIMULACRA2", "lpips": "LPIPS"}
STYLES = {"bpp": ".3f", "psnr": ".2f", "ms_ssim": ".4f", "ssimulacra2": ".1f", "lpips": ".3f"}
TUNED_AVIF = ("AVIF tuned for PSNR", "speed 6")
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
    timed: speeds.Results,
    crops: list[dict[str, Pixels]],
    lossy: list[str],
    tokenizers: list[str],
) -> str:
    """Returns the Markdown. `lossy` names the codecs with a full curve, ours first."""
    curves = {m: {name: mean_curve(own, m) for name, own in results.items()} for m in METRICS}
    packs = [name for name in lossy if name.startswith("bsq")]
    peers = lossy[len(packs) :]
    pairs = [(ours, other) for at, ours in enumerate(packs) for other in (*peers, *packs[:at])]
    deltas = {
        f"{ours} against {other}": {m: bd_rate(of[ours], of[other], m) for m, of in curves.items()}
        for ours, other in pairs
    }
    document: dict[str, object] = {
        "bd_rate": deltas,
        "curves": {name: [p._asdict() for p in curve] for name, curve in curves["psnr"].items()},
    }
    sections = {
        "BD-rate of the mean curves (negative is fewer bytes)": table(
            ["", *METRICS.values()],
            ([pair, *map(_percent, row.values())] for pair, row in deltas.items()),
        )
    }
    if timed:
        anchor = TUNED_AVIF if TUNED_AVIF in timed else next(iter(timed))
        trades, images = speeds.trades(timed, anchor), ", ".join(_by_image(timed[anchor]))
        sections["Bytes against the time to compress"] = (
            table(
                ["codec", "speed", "ms", f"BD-rate in PSNR against {', '.join(anchor)}"],
                (
                    [*key, f"{1000 * time:,.0f}", _percent(rate)]
                    for key, (time, rate) in trades.items()
                ),
            )
            + "\n"
            + table(["on the images"], [[images]])
        )
        document["speeds"] = {", ".join(key): trade._asdict() for key, trade in trades.items()}
        speeds.plot(trades, anchor).savefig(folder / "speeds.png", dpi=90)
    sections["Means over the images that have each figure"] = table(
        ["codec", "setting", "bpp", *METRICS.values()],
        (
            [name, setting, *(_shown(getattr(point, key), style) for key, style in STYLES.items())]
            for name in (*tokenizers, *lossy)
            for setting, point in zip(results[name], curves["psnr"][name], strict=True)
        ),
    )
    if pairs:
        ours, other = pairs[0]
        mine, theirs = _by_image(results[ours]), _by_image(results[other])
        sections[f"BD-rate of each image, {ours} against {other}"] = table(
            ["image", *METRICS.values()],
            (
                [name, *(_percent(bd_rate(mine[name], theirs[name], m)) for m in METRICS)]
                for name in mine
            ),
        )
    text = "\n".join(f"## {title}\n\n{body}" for title, body in sections.items())
    (folder / "report.md").write_text(text)
    (folder / "results.json").write_text(json.dumps(document, indent=1).replace(": NaN", ": null"))
    _plot(curves, tokenizers).savefig(folder / "curves.png", dpi=90)
    _sheet(crops).save(folder / "crops.png")
    return text


def _percent(value: float) -> str:
    return _shown(value, "+.1f", "%")


def _by_image(settings: Settings) -> dict[str, list[Point]]:
    images = next(iter(settings.values()))
    return {image: [points[image] for points in settings.values()] for image in images}


def _plot(curves: dict[str, dict[str, list[Point]]], tokenizers: list[str]) -> Figure:
    figure = Figure((11, 8.5), layout="constrained")
    for axes, (metric, title) in zip(figure.subplots(2, 2).flat, METRICS.items(), strict=True):
        for name, curve in curves[metric].items():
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
            ylabel=title + {"lpips": " (lower is better)", "ssimulacra2": ""}.get(metric, ", dB"),
            xscale="log",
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
