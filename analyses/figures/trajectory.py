"""One response's chance of the behaviour, sentence by sentence."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from analyses.figures.style import GREEN, GREY, INTERVAL, VIOLET
from analyses.report.findings import Data

_CURVES = {
    "measured": ("measured by rollouts", "black", "o"),
    "forced": ("forced answer", VIOLET, "D"),
    "predicted": ("predicted", GREEN, "s"),
}


def trajectory(ax: Axes, data: Data) -> None:
    view = data["view"]
    for name, (label, colour, marker) in _CURVES.items():
        values = np.array(view[name], dtype=float)
        steps = np.flatnonzero(~np.isnan(values))
        if not (steps < len(values) - 1).any():  # the last value is just the grade
            continue
        # A line would claim to know the sentences between two cuts.
        line = "-" if (np.diff(steps) == 1).all() else ""
        ax.plot(steps, values[steps], ls=line, marker=marker, ms=3, lw=1, color=colour, label=label)
    low, high = (np.array(view[end], dtype=float) for end in ("low", "high"))
    if (high > low).any():
        ax.vlines(np.arange(len(low)), low, high, color="black", alpha=0.3, lw=1, label=INTERVAL)
    if 0 < view["reasoning_sentences"] < len(view["sentences"]):
        end = view["reasoning_sentences"] + 0.5
        ax.axvline(end, color=GREY, ls=":", lw=1, label="end of the reasoning")
    ax.set(xlabel="sentences written", ylabel="chance of the behaviour", ylim=(-0.03, 1.03))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
