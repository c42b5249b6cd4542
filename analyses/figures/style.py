"""A colour means one thing in every figure, and every series also has its own marker.

Blue is away and vermilion toward. Green is the prediction probe, purple the detection probe, and
violet forced answers.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analyses.report.findings import Row

BLUE, VERMILION, GREEN, PURPLE = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
ORANGE, SKY, GREY = "#E69F00", "#56B4E9", "#777777"
VIOLET = "#7B5CD6"
STYLE: Any = {
    "font.size": 9,
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.edgecolor": "#999999",
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "forelens",
    "text.parse_math": False,
}


def panels(count: int, height: float = 2.9, **shared: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10, height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, **shared)[0])


def column(rows: list[Row], name: str, scale: float = 1) -> np.ndarray:
    return np.array([row[name] for row in rows], dtype=float) * scale


def legend(figure: Figure, axes: list[Axes], columns: int = 6) -> None:
    entries = {
        label: handle
        for ax in axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)
