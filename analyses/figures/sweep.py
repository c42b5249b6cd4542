"""A frame of scores by layer, such as `sweep` gives."""

from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analyses.figures.reading import by_layer
from analyses.figures.style import COLUMN_WIDTH, GREY, PAPER, StyledFigure, alone, legend
from analyses.probes.baselines import RIVALS
from analyses.report.probe_findings import title
from interp.arguments import checked
from interp.errors import ForelensError, unknown

_ERRORS = ("mae", "brier", "calibration", "outcome_brier")  # in the others, higher is better
_DASHES = ("--", "-.", (0, (8, 2)), (0, (4, 1, 1, 1, 1, 1)), (0, (2, 3)))
_NAMES = {"auroc": "AUROC", "mae": "MAE"}


@checked
def plot(
    frame: pd.DataFrame, metric: str = "auroc", part: str | None = None, ax: Axes | None = None
) -> Figure:
    """A panel for each part, with its strongest rival. One `part`, or `ax`, gives a single one."""
    if not len(frame) or not {"kind", "layer", "part"} <= set(frame):
        raise ForelensError("plot() draws the rows of a sweep, with their kind, layer and part.")
    if f"{metric}_low" not in frame:
        raise unknown("metric", metric, [name[:-4] for name in frame if name.endswith("_low")])
    parts = list(frame["part"].unique())
    if part not in (None, *parts):
        raise unknown("part", str(part), parts)

    def draw(ax: Axes, part: str) -> None:
        rows: list[Any] = frame[frame["part"] == part].sort_values("layer").to_dict("records")
        by_layer(ax, rows, metric)
        _rival(ax, getattr(frame, "rivals", None), part, metric)
        if metric == "auroc":
            ax.axhline(0.5, color=GREY, ls=":", lw=1, label="chance")
        ax.set(xlabel="layer", ylabel=f"held-out {_NAMES.get(metric, metric.replace('_', ' '))}")

    if part or ax or len(parts) == 1:
        return alone(lambda ax: draw(ax, part or parts[0]), ax)
    with matplotlib.rc_context(PAPER):
        made = StyledFigure(figsize=(COLUMN_WIDTH * len(parts), 2.8), layout="constrained")
        axes = list(made.subplots(1, len(parts), sharey=True))
        for own, name in zip(axes, parts, strict=True):
            draw(own, name)
            own.set_title(name)
            own.label_outer()
        legend(made, axes, 3)
    return made


def _rival(ax: Axes, rivals: pd.DataFrame | None, part: str, metric: str) -> None:
    if rivals is None:
        return
    scores = rivals[(rivals["part"] == part) & rivals["baseline"].isin(RIVALS)]
    if len(scores := scores.set_index("baseline")[metric].dropna()):
        best = scores.idxmin() if metric in _ERRORS else scores.idxmax()
        line = _DASHES[list(RIVALS).index(best) % len(_DASHES)]
        ax.axhline(scores[best], color="black", ls=line, lw=0.8, label=f"best rival: {title(best)}")
