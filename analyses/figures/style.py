"""A colour means one thing in every figure, and every series also has its own marker.

Blue is away and vermilion toward. Green is the prediction probe, purple the detection probe, and
violet forced answers.
"""

import base64
import io
from collections.abc import Callable
from typing import Any, cast

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analyses.report.findings import Row

BLUE, VERMILION, GREEN, PURPLE = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
ORANGE, SKY, GREY = "#E69F00", "#56B4E9", "#777777"
VIOLET = "#7B5CD6"
INTERVAL = "95% interval"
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
PAPER: Any = STYLE | {"font.size": 8, "legend.fontsize": 7, "lines.markersize": 3.5}
COLUMN_WIDTH = 3.3  # inches, in a paper of two columns
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}  # equal runs give equal files

Panels = list[tuple[str, dict[str, str]]]  # each one's title and options


class StyledFigure(Figure):
    """It is saved with fonts that publishers accept, and shows in a notebook without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context(STYLE):
            super().savefig(*arguments, **options)

    def as_bytes(self, suffix: str) -> bytes:
        self.savefig(out := io.BytesIO(), format=suffix, dpi=160, metadata=_UNDATED.get(suffix))
        return out.getvalue()

    def _repr_png_(self) -> bytes:
        return self.as_bytes("png")

    def _repr_html_(self) -> str:
        image, width = base64.b64encode(self._repr_png_()).decode(), 110 * self.get_figwidth()
        return f'<img src="data:image/png;base64,{image}" width="{width:.0f}">'


def alone(draw: Callable[[Axes], None], ax: Axes | None = None, lines: int = 0) -> Figure:
    """At a column's width and with no title, or else on `ax` and in its owner's style."""
    if ax is not None:
        with matplotlib.rc_context({"text.parse_math": False}):
            draw(ax)
            if entries := _entries([ax]):
                ax.legend(entries.values(), entries, fontsize="small", frameon=False)
        return cast(Figure, ax.figure)
    with matplotlib.rc_context(PAPER):
        made = StyledFigure(layout="constrained")
        draw(ax := made.add_subplot())
        ax.tick_params(labelsize=PAPER["font.size"])  # ticks are made only when it is saved
        legend(made, [ax], 2)
        below = 0.16 * -(-len(_entries([ax])) // 2)
        made.set_size_inches(COLUMN_WIDTH, (0.8 + 0.2 * lines if lines else 2.2) + below)
    return made


def key(ax: Axes, label: str, color: str = GREY, **style: Any) -> None:
    """An entry of the legend, for marks that are drawn one by one or in several colours."""
    ax.plot([], [], label=label, color=color, **style)


def column(rows: list[Row], name: str, scale: float = 1) -> np.ndarray:
    return np.array([row[name] for row in rows], dtype=float) * scale


def legend(figure: Figure, axes: list[Axes], columns: int) -> None:
    if entries := _entries(axes):
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)


def _entries(axes: list[Axes]) -> dict[str, Any]:
    pairs = (zip(*ax.get_legend_handles_labels(), strict=True) for ax in axes)
    return {label: handle for own in pairs for handle, label in own}
