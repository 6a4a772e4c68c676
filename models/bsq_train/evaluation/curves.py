"""Rate-distortion curves, and the Bjøntegaard delta between two."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Point(NamedTuple):
    bpp: float
    psnr: float
    ms_ssim: float = math.nan  # NaN is "not measured"
    lpips: float = math.nan
    ssimulacra2: float = math.nan
    seconds: float = math.nan  # to compress


Settings = dict[int, dict[str, Point]]  # one codec's points, by setting and image


def mean_point(points: Iterable[Point]) -> Point:
    """Each figure's mean over the images that have it."""
    columns = ([v for v in column if not math.isnan(v)] for column in zip(*points, strict=True))
    return Point(*(sum(column) / len(column) if column else math.nan for column in columns))


def mean_curve(settings: Settings, metric: str = "psnr") -> list[Point]:
    """Over the images that have `metric`, so that its rates are of those same images."""
    return [
        mean_point(
            [p for p in images.values() if not math.isnan(getattr(p, metric))] or images.values()
        )
        for images in settings.values()
    ]


def quality(point: Point, metric: str) -> float:
    """On a scale on which more is better, and which is nearly linear in the logarithm of the rate."""
    if metric in ("psnr", "ssimulacra2"):
        return float(getattr(point, metric))
    return -10 * math.log10(max(1 - point.ms_ssim if metric == "ms_ssim" else point.lpips, 1e-10))


def bpp_at(curve: list[Point], metric: str, qualities: np.ndarray) -> np.ndarray:
    """Interpolated linearly in the logarithm of the rate."""
    known, rates = zip(*sorted((quality(p, metric), math.log(p.bpp)) for p in curve), strict=True)
    return np.exp(np.interp(qualities, known, rates, left=math.nan, right=math.nan))


def bd_rate(curve: list[Point], anchor: list[Point], metric: str) -> float:
    """How many percent more bytes `curve` needs, on average over the qualities that both reach."""
    spans = [[quality(p, metric) for p in points] for points in (curve, anchor)]
    low, high = max(map(min, spans)), min(map(max, spans))
    if np.isnan(spans[0] + spans[1]).any() or low >= high:
        return math.nan
    qualities = np.linspace(low, high, 200)
    ratios = bpp_at(curve, metric, qualities) / bpp_at(anchor, metric, qualities)
    return 100 * math.expm1(np.log(ratios).mean())
