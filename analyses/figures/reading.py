"""Figures of the behaviour, and of how well it can be read."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analyses.figures.style import GREEN, GREY, ORANGE, PURPLE, column, legend, panels
from analyses.findings import Data, find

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
    parts = [
        p
        for p in ("early", "middle", "late", "answer")
        if any(r["part"] == p and r["rows"] for r in data["probes"])
    ] or ["all"]
    figure, axes = panels(len(parts), 3.2, sharey=True)
    for ax, part in zip(axes, parts, strict=True):
        rows = [row for row in data["probes"] if row["part"] == part]
        for kind, (colour, marker) in _KINDS.items():
            for shape, line in ("linear", "-"), ("mlp", "--"):
                if own := [
                    row for row in rows if (row["kind"], row["architecture"]) == (kind, shape)
                ]:
                    layers, label = column(own, "layer"), kind + " (MLP)" * (shape == "mlp")
                    ax.plot(
                        layers, column(own, "mae"), line, marker=marker, color=colour, label=label
                    )
                    ax.fill_between(
                        layers,
                        column(own, "mae_low"),
                        column(own, "mae_high"),
                        color=colour,
                        alpha=0.13,
                        lw=0,
                    )
            if own := [row for row in rows if row.get("target") == kind]:
                ax.plot(
                    column(own, "layer"),
                    column(own, "mae"),
                    marker,
                    ms=8,
                    mfc="white",
                    mew=1.5,
                    color=colour,
                    label=f"SAE {kind}",
                )
        for name, label, line in (
            ("train_mean", "training mean", ":"),
            ("bag_of_words", "bag of words", "-."),
        ):
            if (baseline := find(data["baselines"], baseline=name, part=part)) and baseline[
                "mae"
            ] is not None:
                ax.axhline(baseline["mae"], color=GREY, ls=line, lw=1, label=label)
        ax.set(title=part if part in ("answer", "all") else f"{part} reasoning", xlabel="layer")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
    axes[0].set(ylabel="test MAE")
    axes[0].set_ylim(bottom=0)
    legend(figure, axes)
    return figure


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
    cosines.set(title="Are the directions the same?", xlabel="layer", ylabel="cosine")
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
