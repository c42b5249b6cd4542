"""A report's figures."""

import io
from collections.abc import Callable, Iterator

import matplotlib
from matplotlib.figure import Figure

from analyses.figures.readers import readers
from analyses.figures.reading import behavior, geometry, layers, learning
from analyses.figures.steering import early_exit, rates, sweeps, tradeoffs
from analyses.figures.style import STYLE
from analyses.report.findings import Data

_FIGURES: dict[str, tuple[Callable[[Data], Figure], str]] = {
    "behavior": (behavior, "distribution"),
    "layers": (layers, "best_layer"),
    "readers": (readers, "evidence"),
    "learning": (learning, "learning_curve"),
    "geometry": (geometry, "geometry"),
    "steering": (rates, "steering"),
    "tradeoffs": (tradeoffs, "steering"),
    "sweeps": (sweeps, "steering_sweeps"),
    "early_exit": (early_exit, "early_exit"),
}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}  # equal runs give equal files


def render(data: Data, suffix: str) -> Iterator[tuple[str, bytes]]:
    """Each figure that the run has results for, as "svg", "pdf" or "png"."""
    for name, (draw, needs) in _FIGURES.items():
        if data.get(needs):
            with matplotlib.rc_context(STYLE):
                out = io.BytesIO()
                draw(data).savefig(out, format=suffix, dpi=160, metadata=_UNDATED.get(suffix))
            yield name, out.getvalue()
