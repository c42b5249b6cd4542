"""Figures of the behaviour, and of how well it can be read."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from analyses.figures.style import GREEN, GREY, INTERVAL, ORANGE, PURPLE, Panels, column
from analyses.report.findings import Data, Row, find
from analyses.report.probe_findings import judged_part, layer_metric, site_in_words, title
from interp.stats.rows import THIRDS

_KINDS = {"prediction": (GREEN, "o"), "detection": (PURPLE, "s")}


def behavior(ax: Axes, data: Data) -> None:
    rates = [row["rate"] for row in data["distribution"]["per_prompt"] if row["rate"] is not None]
    ax.hist(100 * np.array(rates), np.arange(-5, 106, 10).tolist(), color=GREY, rwidth=0.9)
    ax.set(xlabel="rate of the behaviour (%)", ylabel="prompts")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, nbins=5))


def commitment(ax: Axes, data: Data) -> None:
    bins = data["distribution"]["commit"]["histogram"]
    ax.bar(column(bins, "start", 100), column(bins, "responses"), 9, align="edge", color=GREY)
    ax.set(xlabel="place in the response (%)", ylabel="resampled responses")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, nbins=5))


def layer_panels(data: Data) -> Panels:
    if not data["best_layer"]:
        return []
    metric, _ = layer_metric(data)
    scored = [row for row in data["probes"] if row.get(metric) is not None]
    parts = dict.fromkeys([*THIRDS, judged_part(data), "answer"])
    found = [part for part in parts if find(scored, part=part)] or ["all"]
    return [(f"{part} reasoning" if part in THIRDS else part, {"part": part}) for part in found]


def layers(ax: Axes, data: Data, part: str) -> None:
    metric, metric_name = layer_metric(data)
    rows = [row for row in data["probes"] if row["part"] == part and row.get(metric) is not None]
    by_layer(ax, rows, metric)
    _baseline_lines(ax, data, part, metric)
    ax.set(xlabel=f"layer{site_in_words(data)}", ylabel=metric_name)
    ax.update_datalim([(0, 0)], updatex=False)  # include 0; set_ylim would freeze a shared axis
    ax.autoscale_view()


def by_layer(ax: Axes, rows: list[Row], metric: str) -> None:
    for kind, (colour, marker) in _KINDS.items():
        style: Row = {"color": colour, "marker": marker}
        dense = [row for row in rows if row["kind"] == kind]
        for shape, line in ("linear", "-"), ("mlp", "--"):
            if own := [row for row in dense if row.get("architecture", "linear") == shape]:
                label = kind + " (MLP)" * (shape == "mlp")
                _band(ax, own, "layer", metric, ls=line, label=label, **style)
        if own := [row for row in rows if row.get("target") == kind]:
            hollow: Row = {"ls": "", "ms": 8, "mfc": "white", "mew": 1.5, "label": f"SAE {kind}"}
            ax.plot(column(own, "layer"), column(own, metric), **hollow, **style)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))


def learning(ax: Axes, data: Data) -> None:
    curve, (colour, marker) = data["learning_curve"], _KINDS["prediction"]
    _band(ax, curve, "train_prompts", "outcome_brier", color=colour, marker=marker, label="probe")
    _baseline_lines(ax, data, curve[0]["part"], "outcome_brier")
    ax.set(xlabel="training prompts", ylabel="Brier against outcomes")


def precision(ax: Axes, data: Data) -> None:
    bought = data["precision"]
    across = "tokens" if bought[-1]["tokens"] else "cuts"  # published rollouts cost none
    ax.plot(column(bought, across), column(bought, "mae_width"), marker="o", color=GREY)
    ax.set(xlabel=across, ylabel="width of the MAE's interval")
    ax.set_ylim(bottom=0)


def _band(ax: Axes, rows: list[Row], across: str, metric: str, **style: Any) -> None:
    x, low, high = (column(rows, name) for name in (across, f"{metric}_low", f"{metric}_high"))
    ax.plot(x, column(rows, metric), **style)
    ax.fill_between(x, low, high, color=style["color"], alpha=0.13, lw=0)
    ax.fill_between([], [], color=GREY, alpha=0.25, lw=0, label=INTERVAL)


def _baseline_lines(ax: Axes, data: Data, part: str, metric: str) -> None:
    for name, line in ("train_mean", ":"), ("bag_of_words", "-."), ("forced_calibrated", "--"):
        row = find(data["baselines"], baseline=name, part=part) or {}
        if row.get(metric) is not None:
            ax.axhline(row[metric], color=GREY, ls=line, lw=1, label=title(name))


def geometry(ax: Axes, data: Data) -> None:
    rows = data["geometry"]
    for pair, colour, marker in (
        ("prediction_detection", ORANGE, "D"),
        ("prediction_vector", *_KINDS["prediction"]),
        ("detection_vector", *_KINDS["detection"]),
    ):
        style: Row = {"marker": marker, "color": colour, "label": pair.replace("_", " · ")}
        ax.plot(column(rows, "layer"), column(rows, pair), **style)
    chance = 2 * rows[0]["chance"]
    ax.axhspan(-chance, chance, color=GREY, alpha=0.15, lw=0, label="random directions")
    ax.set(xlabel=f"layer{site_in_words(data)}", ylabel="cosine")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def calibration(ax: Axes, data: Data) -> None:
    ax.plot([0, 1], [0, 1], ":", color=GREY, lw=1, label="perfect calibration")
    for kind, layer in data["best_layer"].items():
        wanted = {
            "kind": kind,
            "architecture": data["settings"]["architectures"][0],
            "layer": layer,
        }
        own = [row for row in data["calibration"] if wanted.items() <= row.items()]
        colour, marker = _KINDS[kind]
        style: Row = {"marker": marker, "color": colour, "label": f"{kind}, layer {layer}"}
        ax.plot(column(own, "predicted"), column(own, "observed"), **style)
    ax.set(xlabel="predicted", ylabel="measured")
