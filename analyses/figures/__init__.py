"""A report's figures: each alone for a paper, and side by side for the page."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analyses.figures import readers, reading, steering
from analyses.figures.style import STYLE, Panels, StyledFigure, alone, legend
from analyses.figures.trajectory import trajectory
from analyses.report.findings import Data
from analyses.report.probe_findings import judged_part
from interp.errors import ForelensError, unknown


@dataclass(frozen=True)
class Plot:
    draw: Callable[..., None]  # on an axes, from the data and one panel's options
    panels: Callable[[Data], Panels]  # none if the run has no results for it
    lines: Callable[[Data], int] = lambda data: 0  # how many labelled rows it has, for its height


def _one(title: str, has_results: Callable[[Data], object]) -> Callable[[Data], Panels]:
    return lambda data: [(title, {})] if has_results(data) else []


FIGURES = {
    "behavior": Plot(
        reading.behavior, _one("How undecided is each prompt?", lambda data: data["distribution"])
    ),
    "commitment": Plot(
        reading.commitment,
        _one(
            "Where does a response commit?",
            lambda data: data["distribution"] and data["distribution"]["commit"]["responses"],
        ),
    ),
    "trajectory": Plot(trajectory, _one("", lambda data: data.get("view"))),
    "layers": Plot(reading.layers, reading.layer_panels),
    "readers": Plot(readers.readers, readers.reader_panels, lambda data: len(readers.names(data))),
    "learning": Plot(
        reading.learning, _one("Would more data help?", lambda data: data["learning_curve"])
    ),
    "precision": Plot(
        reading.precision, _one("What did the rollouts buy?", lambda data: data["precision"][1:])
    ),
    "geometry": Plot(
        reading.geometry, _one("Are the directions the same?", lambda data: data["geometry"])
    ),
    "calibration": Plot(
        reading.calibration, _one("Is the probe calibrated?", lambda data: data["calibration"])
    ),
    "monitor": Plot(
        readers.monitor,
        _one("", readers.monitors),
        lambda data: 3 * len(readers.monitors(data)) // 2,
    ),
    "steering": Plot(
        steering.rates,
        _one("", lambda data: data["steering"]),
        lambda data: len(steering.methods(data)),
    ),
    "tradeoffs": Plot(steering.tradeoffs, steering.tradeoff_panels),
    "sweeps": Plot(steering.sweeps, steering.sweep_panels),
    "early_exit": Plot(steering.early_exit, _one("", lambda data: data["early_exit"])),
}
# On the page, each of these pairs shares a sheet.
_BESIDE = {"behavior": "commitment", "learning": "precision", "geometry": "calibration"}


def figure(data: Data, name: str, ax: Axes | None = None, **options: Any) -> Figure:
    """One panel, chosen by its options. The default is the part that the verdict rests on."""
    if name not in FIGURES:
        raise unknown("figure", name, FIGURES)
    if not (offered := [own for _, own in FIGURES[name].panels(data)]):
        raise ForelensError(f"This run has no results for the figure {name!r} yet.")
    for option, value in options.items():
        if option not in offered[0]:
            raise ForelensError(f"The figure {name!r} takes no option {option!r}.")
        if value not in (values := [*dict.fromkeys(own[option] for own in offered)]):
            raise unknown(option, str(value), values)
    matching = [own for own in offered if options.items() <= own.items()]
    chosen = max(matching, key=lambda own: own.get("part") == judged_part(data))
    plot = FIGURES[name]
    return alone(lambda ax: plot.draw(ax, data, **chosen), ax, plot.lines(data))


def for_a_paper(data: Data) -> Iterator[tuple[str, StyledFigure]]:
    """Each figure that the run has results for, and then each of its panels if it has several."""
    for name, plot in FIGURES.items():
        panels = [options for _, options in plot.panels(data)]
        default: list[dict[str, Any]] = [{}] if panels else []
        for options in default + panels * (len(panels) > 1):
            yield (
                "-".join([name, *options.values()]),
                cast(StyledFigure, figure(data, name, **options)),
            )


def sheet(data: Data, name: str) -> StyledFigure | None:
    """A figure's panels side by side, with their titles."""
    plots = [FIGURES[own] for own in (name, _BESIDE.get(name)) if own]
    if not (panels := [(plot, *own) for plot in plots for own in plot.panels(data)]):
        return None
    rows = len({options.get("metric") for *_, options in panels})
    lines, shares_y = plots[0].lines(data), name in ("layers", "readers", "tradeoffs")
    with matplotlib.rc_context(STYLE):
        size = 10, rows * (1 + 0.3 * lines if lines else 3.3)
        made = StyledFigure(figsize=size, layout="constrained")
        shared: Any = {"sharey": shares_y, "sharex": "row" if lines else False}
        axes = list(made.subplots(rows, len(panels) // rows, squeeze=False, **shared).flat)
        for ax, (plot, title, options) in zip(axes, panels, strict=True):
            plot.draw(ax, data, **options)
            ax.set_title(title)
            if shares_y and not ax.get_subplotspec().is_first_col():
                ax.set_ylabel("")
        legend(made, axes, 5)
    return made


def render(data: Data, suffix: str) -> Iterator[tuple[str, bytes]]:
    """Each sheet that the run has results for, as "svg", "pdf" or "png"."""
    for name in (name for name in FIGURES if name not in _BESIDE.values()):
        if made := sheet(data, name):
            yield name, made.as_bytes(suffix)
