"""Bytes against the time to compress, for each codec at each of its speeds."""

from statistics import fmean
from typing import NamedTuple

from matplotlib.figure import Figure

from bsq_train.evaluation.curves import Settings, bd_rate, mean_curve

Results = dict[tuple[str, str], Settings]  # by codec and speed


class Trade(NamedTuple):
    seconds: float  # of CPU time for an image: the mean over the settings
    bd_rate: float  # in PSNR


def trades(results: Results, anchor: tuple[str, str]) -> dict[tuple[str, str], Trade]:
    curves = {key: mean_curve(settings) for key, settings in results.items()}
    return {
        key: Trade(fmean(point.seconds for point in curve), bd_rate(curve, curves[anchor], "psnr"))
        for key, curve in curves.items()
    }


def plot(measured: dict[tuple[str, str], Trade], anchor: tuple[str, str]) -> Figure:
    figure = Figure((8, 5.5), layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(codec for codec, _ in measured):
        own = {speed: trade for (codec, speed), trade in measured.items() if codec == name}
        axes.plot(*zip(*own.values(), strict=True), "o-", label=name, markersize=4)
        for speed, trade in own.items():
            axes.annotate(speed.split()[-1], trade, (3, 4), textcoords="offset points", size=8)
    axes.set(
        xscale="log",
        xlabel="seconds to compress an image, on one core (numbers are speeds or efforts)",
        ylabel=f"% more bytes at equal PSNR than {', '.join(anchor)}",
    )
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
