"""Every reader's error and accuracy, by third of the reasoning and before the outcome is stated."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analyses.figures.style import GREEN, GREY, PURPLE, VIOLET, column
from analyses.report.findings import Data, Row, find
from analyses.report.probe_findings import title

_PARTS = ("early", "middle", "late", "unstated")
_LEFT_OUT = ("half", "shuffled", "matched_rows", "noise_floor")
_AGAINST_ROLLOUTS = {"mae": "MAE against rollouts", "accuracy": "accuracy against rollouts"}
_AGAINST_OUTCOMES = {"outcome_brier": "Brier against outcomes", "outcome_r": "r within prompts"}
_COLOURS = {
    "probe": GREEN,
    "activations": GREEN,
    "prediction": GREEN,
    "detection": PURPLE,
    "forced": VIOLET,
}


def readers(data: Data) -> Figure:
    rows = [row for row in _reader_rows(data) if row["part"] in _PARTS]
    resampled = any(row["mae"] is not None for row in rows)
    metrics = _AGAINST_ROLLOUTS if resampled else _AGAINST_OUTCOMES
    names = list(dict.fromkeys(row["name"] for row in rows))
    figure = Figure(figsize=(10, 1.4 + 0.42 * len(names)), layout="constrained")
    grid = figure.subplots(len(metrics), len(_PARTS), sharex="row", sharey=True)
    for axes, (metric, label) in zip(grid, metrics.items(), strict=True):
        for ax, part in zip(axes, _PARTS, strict=True):
            for place, name in enumerate(names):
                if row := find(rows, name=name, part=part):
                    _interval(ax, row, metric, place)
            floor = find(data["baselines"], baseline="noise_floor", part=part) or {}
            if floor.get(metric) is not None:
                ax.axvline(floor[metric], color=GREY, ls=":", lw=1)
                label = f"{metrics[metric]}\n(dotted: the labels' own noise)"
            ax.set(title=part, xlabel=label)
    grid[0, 0].set_yticks(range(len(names)), names)
    grid[0, 0].invert_yaxis()
    return figure


def _reader_rows(data: Data) -> Iterator[Row]:
    """The SAE is the one nearest to the probe's layer."""
    layer, repeats = data["best_layer"]["prediction"], not data["fitted"]["forced_answers"]
    names = {kind: f"{kind}, layer {n}" for kind, n in data["best_layer"].items()}
    names["probe"] = names["prediction"]
    for row in data["baselines"]:
        if (reader := row["baseline"]) not in (*_LEFT_OUT, *["activations"] * repeats):
            yield row | {"reader": reader, "name": names.get(reader, title(reader))}
    for sae in sorted(data["features"], key=lambda one: abs(one["layer"] - layer))[:1]:
        for row in sae.get("same_place", []):
            if row["reader"].startswith("sae"):
                yield row | {"name": f"{title(row['reader'])}, layer {sae['layer']}"}


def _interval(ax: Axes, row: Row, metric: str, place: int) -> None:
    words = row["reader"].split("_")
    colour = next((_COLOURS[word] for word in words if word in _COLOURS), GREY)
    value, low, high = np.ravel([column([row], metric + end) for end in ("", "_low", "_high")])
    ax.plot([low, high], [place, place], color=colour, lw=1)
    ax.plot(value, place, "o", color=colour, mfc="white" if "sae" in words else colour)
