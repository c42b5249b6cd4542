"""Figures of the behaviour, and of how well it can be read."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analyses.figures.style import GREEN, GREY, ORANGE, PURPLE, column, legend, panels
from analyses.report.findings import Data, Row, find
from analyses.report.probe_findings import layer_metric, site_in_words, title
from interp.stats.rows import THIRDS

_KINDS = {"prediction": (GREEN, "o"), "detection": (PURPLE, "s")}


def behavior(data: Data) -> Figure:
    figure, (rates, commits) = panels(2, 2.4)
    found = data["distribution"]
    known = [100 * row["rate"] for row in found["per_prompt"] if row["rate"] is not None]
    rates.hist(known, np.arange(-5, 106, 10).tolist(), color=GREY, rwidth=0.9)
    rates.set(
        title="How undecided is each prompt?", xlabel="rate of the behaviour (%)", ylabel="prompts"
    )
    bins = found["commit"]["histogram"]
    commits.bar(column(bins, "start", 100), column(bins, "responses"), 9, align="edge", color=GREY)
    commits.set(
        title="Where does a response commit?",
        xlabel="place in the response (%)",
        ylabel="resampled responses",
    )
    for ax in rates, commits:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True, nbins=5))
        ax.set_ylim(bottom=0)
    return figure


def layers(data: Data) -> Figure:
    metric, metric_name = layer_metric(data)
    scored = [row for row in data["probes"] if row.get(metric) is not None]
    parts = [p for p in (*THIRDS, "unstated", "answer") if find(scored, part=p)] or ["all"]
    figure, axes = panels(len(parts), 3.2, sharey=True)
    for ax, part in zip(axes, parts, strict=True):
        rows = [row for row in scored if row["part"] == part]
        for kind, (colour, marker) in _KINDS.items():
            style: Row = {"color": colour, "marker": marker}
            for shape, line in ("linear", "-"), ("mlp", "--"):
                if own := [r for r in rows if (r["kind"], r["architecture"]) == (kind, shape)]:
                    label = kind + " (MLP)" * (shape == "mlp")
                    _band(ax, own, "layer", metric, ls=line, label=label, **style)
            if own := [row for row in rows if row.get("target") == kind]:
                hollow: Row = {"ls": "", "ms": 8, "mfc": "white", "mew": 1.5}
                ax.plot(
                    column(own, "layer"),
                    column(own, metric),
                    label=f"SAE {kind}",
                    **hollow,
                    **style,
                )
        _baseline_lines(ax, data, part, metric)
        ax.set(title=f"{part} reasoning" if part in THIRDS else part)
        ax.set_xlabel(f"layer{site_in_words(data)}")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
    axes[0].set(ylabel=metric_name)
    axes[0].set_ylim(bottom=0)
    legend(figure, axes)
    return figure


def learning(data: Data) -> Figure:
    curve, bought = data["learning_curve"], data["precision"]
    figure, axes = panels(1 + (len(bought) > 1), 2.8)
    colour, marker = _KINDS["prediction"]
    _band(
        axes[0], curve, "train_prompts", "outcome_brier", color=colour, marker=marker, label="probe"
    )
    _baseline_lines(axes[0], data, curve[0]["part"], "outcome_brier")
    axes[0].set(
        title="Would more data help?", xlabel="training prompts", ylabel="Brier against outcomes"
    )
    for ax in axes[1:]:
        across = "tokens" if bought[-1]["tokens"] else "cuts"  # an imported run spent none
        ax.plot(column(bought, across), column(bought, "mae_width"), marker="o", color=GREY)
        ax.set(
            title="What did the rollouts buy?", xlabel=across, ylabel="width of the MAE's interval"
        )
        ax.set_ylim(bottom=0)
    legend(figure, axes[:1])
    return figure


def _band(ax: Axes, rows: list[Row], across: str, metric: str, **style: Any) -> None:
    x, low, high = (column(rows, name) for name in (across, f"{metric}_low", f"{metric}_high"))
    ax.plot(x, column(rows, metric), **style)
    ax.fill_between(x, low, high, color=style["color"], alpha=0.13, lw=0)


def _baseline_lines(ax: Axes, data: Data, part: str, metric: str) -> None:
    for name, line in ("train_mean", ":"), ("bag_of_words", "-."), ("forced_calibrated", "--"):
        row = find(data["baselines"], baseline=name, part=part) or {}
        if row.get(metric) is not None:
            ax.axhline(row[metric], color=GREY, ls=line, lw=1, label=title(name))


def geometry(data: Data) -> Figure:
    figure, (cosines, reliability) = panels(2)
    rows = data["geometry"]
    for pair, colour, marker in (
        ("prediction_detection", ORANGE, "D"),
        ("prediction_vector", *_KINDS["prediction"]),
        ("detection_vector", *_KINDS["detection"]),
    ):
        cosines.plot(
            column(rows, "layer"),
            column(rows, pair),
            marker=marker,
            color=colour,
            label=pair.replace("_", " · "),
        )
    cosines.axhspan(
        -2 * rows[0]["chance"], 2 * rows[0]["chance"], color=GREY, alpha=0.15, lw=0, label="chance"
    )
    cosines.set(title="Are the directions the same?", ylabel="cosine")
    cosines.set_xlabel(f"layer{site_in_words(data)}")
    cosines.xaxis.set_major_locator(MaxNLocator(integer=True))
    reliability.plot([0, 1], [0, 1], ":", color=GREY, lw=1)
    for kind, layer in data["best_layer"].items():
        wanted = kind, data["settings"]["architectures"][0], layer
        own = [
            row
            for row in data["calibration"]
            if (row["kind"], row["architecture"], row["layer"]) == wanted
        ]
        colour, marker = _KINDS[kind]
        reliability.plot(
            column(own, "predicted"),
            column(own, "observed"),
            marker=marker,
            color=colour,
            label=f"{kind}, layer {layer}",
        )
    reliability.set(title="Is the probe calibrated?", xlabel="predicted", ylabel="measured")
    reliability.legend()
    legend(figure, [cosines])
    return figure
