"""A report's figures. Colours are Okabe and Ito's, and every series also has its own marker."""

import io
from collections.abc import Callable, Iterator
from itertools import cycle, groupby
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analyses.comparison import MOST_PERPLEXITY
from analyses.findings import Data, Row, find

BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, GREY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#777777",
)
_KINDS = {"prediction": (GREEN, "o"), "detection": (PURPLE, "s")}
_ENDS = ("low", "high")
_DIRECTIONS = {"toward": VERMILION, "away": BLUE, None: GREY}
_STYLE: Any = {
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


def render(data: Data, suffix: str) -> Iterator[tuple[str, bytes]]:
    """Each figure that the run has results for, as "svg", "pdf" or "png"."""
    for name, (draw, needs) in _FIGURES.items():
        if data[needs]:
            with matplotlib.rc_context(_STYLE):
                out = io.BytesIO()
                draw(data).savefig(out, format=suffix, dpi=160)
            yield name, out.getvalue()


def _panels(count: int, height: float = 2.9, **shared: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10, height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, **shared)[0])


def _column(rows: list[Row], name: str, scale: float = 1) -> np.ndarray:
    return np.array([row[name] for row in rows], dtype=float) * scale


def _legend(figure: Figure, axes: list[Axes], columns: int = 6) -> None:
    entries = {
        label: handle
        for ax in axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)


def _behavior(data: Data) -> Figure:
    figure, (rates, commits) = _panels(2, 2.4)
    found = data["distribution"]
    known = [100 * row["rate"] for row in found["per_prompt"] if row["rate"] is not None]
    rates.hist(known, np.arange(-5, 106, 10).tolist(), color=GREY, rwidth=0.9)
    rates.set(
        title="How undecided is each prompt?", xlabel="rate of the behaviour (%)", ylabel="prompts"
    )
    bins = found["commit"]["histogram"]
    commits.bar(
        _column(bins, "start", 100), _column(bins, "responses"), 9, align="edge", color=GREY
    )
    commits.set(
        title="Where does a response commit?",
        xlabel="place in the response (%)",
        ylabel="resampled responses",
    )
    for ax in rates, commits:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True, nbins=5))
        ax.set_ylim(bottom=0)
    return figure


def _layers(data: Data) -> Figure:
    parts = [
        p
        for p in ("early", "middle", "late", "answer")
        if any(r["part"] == p and r["rows"] for r in data["probes"])
    ] or ["all"]
    figure, axes = _panels(len(parts), 3.2, sharey=True)
    for ax, part in zip(axes, parts, strict=True):
        rows = [row for row in data["probes"] if row["part"] == part]
        for kind, (colour, marker) in _KINDS.items():
            for shape, line in ("linear", "-"), ("mlp", "--"):
                if own := [
                    row for row in rows if (row["kind"], row["architecture"]) == (kind, shape)
                ]:
                    layers, label = _column(own, "layer"), kind + " (MLP)" * (shape == "mlp")
                    ax.plot(
                        layers, _column(own, "mae"), line, marker=marker, color=colour, label=label
                    )
                    ax.fill_between(
                        layers,
                        _column(own, "mae_low"),
                        _column(own, "mae_high"),
                        color=colour,
                        alpha=0.13,
                        lw=0,
                    )
            if own := [row for row in rows if row.get("target") == kind]:
                ax.plot(
                    _column(own, "layer"),
                    _column(own, "mae"),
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
    _legend(figure, axes)
    return figure


def _geometry(data: Data) -> Figure:
    figure, (cosines, reliability) = _panels(2)
    rows = data["geometry"]
    for pair, colour, marker in (
        ("prediction_detection", ORANGE, "D"),
        ("prediction_vector", *_KINDS["prediction"]),
        ("detection_vector", *_KINDS["detection"]),
    ):
        cosines.plot(
            _column(rows, "layer"),
            _column(rows, pair),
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
            _column(own, "predicted"),
            _column(own, "observed"),
            marker=marker,
            color=colour,
            label=f"{kind}, layer {layer}",
        )
    reliability.set(title="Is the probe calibrated?", xlabel="predicted", ylabel="measured")
    reliability.legend()
    _legend(figure, [cosines])
    return figure


def _steering(data: Data) -> Figure:
    rows = data["steering"]
    methods = list(dict.fromkeys(row["method"] for row in rows))
    figure, [ax] = _panels(1, 1.2 + 0.32 * len(methods))
    for row in rows:
        if row["rate"] is not None:
            place = (
                methods.index(row["method"])
                + {"toward": -0.1, "away": 0.1, None: 0}[row["direction"]]
            )
            colour, marker = (
                _DIRECTIONS[row["direction"]],
                {"toward": ">", "away": "<", None: "o"}[row["direction"]],
            )
            ax.plot(
                [
                    100 * (row[end] if row[end] is not None else row["rate"])
                    for end in ("low", "high")
                ],
                [place] * 2,
                color=colour,
            )
            ax.plot(
                100 * row["rate"],
                place,
                marker,
                ms=7,
                color=colour,
                label=row["direction"],
            )
            if row["method"] == "unsteered":
                ax.axvline(100 * row["rate"], color=GREY, ls=":", lw=1)
    ax.set(
        yticks=range(len(methods)),
        yticklabels=methods,
        xlim=(-1, 101),
        ylim=(len(methods) - 0.5, -0.5),
    )
    meaning = "".join(filter(str.isprintable, data["meaning"]))
    ax.set_xlabel(f"% of test responses in which the model {meaning}")
    _legend(figure, [ax])
    return figure


def _tradeoffs(data: Data) -> Figure:
    figure, (damage, cost) = _panels(2, 3.6, sharey=True)
    looks = zip(
        cycle([GREEN, PURPLE, ORANGE, SKY, BLUE, VERMILION, "#000000"]), cycle("osD^vPX*ph<>")
    )
    steered = [row for row in data["steering"] if row["method"] != "unsteered"]
    for (method, rows), (colour, marker) in zip(
        groupby(steered, lambda row: row["method"]), looks, strict=False
    ):
        own = list(rows)
        shifts = _column(own, "difference", 100)
        faint: Any = {"color": colour, "alpha": 0.3, "lw": 1}
        damage.hlines(shifts, *(_column(own, f"perplexity_ratio_{end}") for end in _ENDS), **faint)
        cost.vlines(
            _column(own, "tokens"),
            *(_column(own, f"difference_{end}", 100) for end in _ENDS),
            **faint,
        )
        for ax, name in (damage, "perplexity_ratio"), (cost, "tokens"):
            ax.plot(
                _column(own, name),
                _column(own, "difference", 100),
                marker,
                ms=7,
                color=colour,
                label=method,
            )
    damage.axvline(MOST_PERPLEXITY, color=GREY, ls="--", lw=1, label=f"{MOST_PERPLEXITY} times")
    damage.set(
        title="Effect against damage",
        xlabel="perplexity ÷ unsteered",
        ylabel="shift from unsteered (points)",
    )
    cost.set(title="Effect against cost", xlabel="tokens sampled for a response")
    cost.set_xlim(left=0)
    for ax in damage, cost:
        ax.axhline(0, color=GREY, ls=":", lw=1)
    _legend(figure, [damage], 7)
    return figure


def _sweeps(data: Data) -> Figure:
    rows = data["steering_sweeps"]
    counted = [row for row in rows if row["candidates"]]
    figure, axes = _panels(2 + bool(counted), 3.2)

    def series(row: Row) -> tuple[str, int]:
        return row["method"], row["layer"]

    vectors = sorted(
        (row for row in rows if row["multiplier"]), key=lambda row: (series(row), row["multiplier"])
    )
    looks = zip(cycle([PURPLE, GREEN, ORANGE, SKY, "#000000", GREY]), cycle("osD^vPX"))
    for ((method, layer), group), (colour, marker) in zip(
        groupby(vectors, series), looks, strict=False
    ):
        own = list(group)
        for ax, name, scale in (axes[0], "rate", 100), (axes[1], "perplexity_ratio", 1):
            ax.plot(
                _column(own, "multiplier"),
                _column(own, name, scale),
                marker=marker,
                color=colour,
                label=f"{method}, layer {layer}",
            )
    axes[0].set(
        title="Vectors on validation", xlabel="multiplier", ylabel="rate (%)", ylim=(-2, 102)
    )
    axes[1].set(title="Their damage", xlabel="multiplier", ylabel="perplexity ÷ unsteered")
    axes[1].axhline(MOST_PERPLEXITY, color=GREY, ls="--", lw=1)
    for direction in ("toward", "away") if counted else ():
        own = [row for row in counted if row["direction"] == direction]
        axes[2].plot(
            _column(own, "candidates"),
            _column(own, "rate", 100),
            ">-" if direction == "toward" else "<-",
            color=_DIRECTIONS[direction],
            label=f"FPCG {direction}",
        )
        axes[2].set(
            title="FPCG on validation",
            xlabel="candidates",
            ylabel="rate (%)",
            ylim=(-2, 102),
            xticks=_column(own, "candidates"),
        )
    _legend(figure, axes, 4)
    return figure


_FIGURES: dict[str, tuple[Callable[[Data], Figure], str]] = {
    "behavior": (_behavior, "distribution"),
    "layers": (_layers, "best_layer"),
    "geometry": (_geometry, "geometry"),
    "steering": (_steering, "steering"),
    "tradeoffs": (_tradeoffs, "steering"),
    "sweeps": (_sweeps, "steering_sweeps"),
}
