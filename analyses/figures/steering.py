"""Figures of what steering achieved, and at what price."""

from itertools import cycle, groupby
from typing import Any

from matplotlib.figure import Figure

from analyses.comparison import MOST_PERPLEXITY
from analyses.figures.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    SKY,
    VERMILION,
    column,
    legend,
    panels,
)
from analyses.findings import Data, Row

_ENDS = ("low", "high")
_DIRECTIONS = {"toward": VERMILION, "away": BLUE, None: GREY}


def rates(data: Data) -> Figure:
    rows = data["steering"]
    methods = list(dict.fromkeys(row["method"] for row in rows))
    figure, [ax] = panels(1, 1.2 + 0.32 * len(methods))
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
    legend(figure, [ax])
    return figure


def tradeoffs(data: Data) -> Figure:
    figure, (damage, cost) = panels(2, 3.6, sharey=True)
    looks = zip(
        cycle([GREEN, PURPLE, ORANGE, SKY, BLUE, VERMILION, "#000000"]), cycle("osD^vPX*ph<>")
    )
    steered = [row for row in data["steering"] if row["method"] != "unsteered"]
    for (method, rows), (colour, marker) in zip(
        groupby(steered, lambda row: row["method"]), looks, strict=False
    ):
        own = list(rows)
        shifts = column(own, "difference", 100)
        faint: Any = {"color": colour, "alpha": 0.3, "lw": 1}
        least, most = (column(own, f"perplexity_ratio_{end}") for end in _ENDS)
        damage.hlines(shifts, least, most, **faint)
        low, high = (column(own, f"difference_{end}", 100) for end in _ENDS)
        cost.vlines(column(own, "tokens"), low, high, **faint)
        for ax, name in (damage, "perplexity_ratio"), (cost, "tokens"):
            ax.plot(
                column(own, name),
                column(own, "difference", 100),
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
    legend(figure, [damage], 7)
    return figure


def sweeps(data: Data) -> Figure:
    rows = data["steering_sweeps"]
    counted = [row for row in rows if row["candidates"]]
    figure, axes = panels(2 + bool(counted), 3.2)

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
                column(own, "multiplier"),
                column(own, name, scale),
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
            column(own, "candidates"),
            column(own, "rate", 100),
            ">-" if direction == "toward" else "<-",
            color=_DIRECTIONS[direction],
            label=f"FPCG {direction}",
        )
        axes[2].set(
            title="FPCG on validation",
            xlabel="candidates",
            ylabel="rate (%)",
            ylim=(-2, 102),
            xticks=column(own, "candidates"),
        )
    legend(figure, axes, 4)
    return figure
