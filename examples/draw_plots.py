"""Draw random scientific plots: a narrow kind of image to try `bsq-train fit` on.

python examples/draw_plots.py plots 200
python examples/draw_plots.py other-plots 12 --first 1000
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

WORDS = ("time", "loss", "voltage", "depth", "control", "sample", "rate", "error", "dose", "yield")


def draw(rng: np.random.Generator) -> Figure:
    figure = Figure((6.4, 4.8))
    axes, kind = figure.subplots(), rng.integers(4)
    for index in range(rng.integers(1, 5)):
        walk, label = rng.normal(size=rng.integers(10, 120)).cumsum(), rng.choice(WORDS)
        if kind == 0:
            axes.scatter(rng.normal(index, 1, len(walk)), walk, s=14, label=label)
        elif kind == 1:
            axes.bar(np.arange(6) + index / 5, np.abs(walk[:6]), 0.2, label=label)
        else:
            axes.plot(walk, rng.choice(["-", "--", ".-"]), label=label)
    axes.set(
        title=" ".join(rng.choice(WORDS, 3)), xlabel=rng.choice(WORDS), ylabel=rng.choice(WORDS)
    )
    axes.grid(bool(rng.integers(2)))
    axes.legend(loc="upper left")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first plot's seed")
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    for seed in range(arguments.first, arguments.first + arguments.count):
        draw(np.random.default_rng(seed)).savefig(arguments.folder / f"{seed}.png")
