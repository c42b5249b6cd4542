"""Figures of what steering achieved, and at what price."""

from itertools import cycle, groupby

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, LogLocator, NullLocator

from analyses.arms.limits import LIMITS, past_limits
from analyses.arms.table import ARMS
from analyses.figures.style import (
    BLUE,
    GREEN,
    GREY,
    VERMILION,
    VIOLET,
    column,
    legend,
    panels,
)
from analyses.report.findings import Data, Row, find
from analyses.sentences.early_exit import AGREEMENT

_DIRECTIONS = {"toward": (VERMILION, ">", -0.1), "away": (BLUE, "<", 0.1), None: (GREY, "o", 0)}
_MARKERS = dict(zip((arm.method for arm in ARMS), cycle("osD^vPX*phd<>H8"), strict=False))
_RULES = {"probe-then-ask": (GREEN, "o-"), "forced": (VIOLET, "D-"), "budget": (GREY, "^-")}
_HOLLOW = "hollow: past a damage limit"


def _point(ax: Axes, row: Row, x: float, y: float, marker: str, colour: str) -> None:
    ax.plot(x, y, marker, ms=7, color=colour, mfc="white" if past_limits(row) else colour)


def _explain_hollow(ax: Axes, rows: list[Row]) -> None:
    if any(map(past_limits, rows)):
        ax.plot([], [], "o", ms=7, color=GREY, mfc="white", label=_HOLLOW)


def _explain_directions(ax: Axes) -> None:
    for direction in "toward", "away":
        ax.plot([], [], lw=5, color=_DIRECTIONS[direction][0], label=direction)


def rates(data: Data) -> Figure:
    rows = [row for row in data["steering"] if row["rate"] is not None]
    methods = list(dict.fromkeys(row["method"] for row in data["steering"]))
    figure, [ax] = panels(1, 1.2 + 0.32 * len(methods))
    for row in rows:
        colour, marker, offset = _DIRECTIONS[row["direction"]]
        place = methods.index(row["method"]) + offset
        low, high = (column([row], end, 100) for end in ("low", "high"))
        ax.hlines(place, low, high, color=colour)
        _point(ax, row, 100 * row["rate"], place, marker, colour)
        ax.plot([], [], marker, ms=7, color=colour, label=row["direction"])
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
    _explain_hollow(ax, rows)
    legend(figure, [ax])
    return figure


def tradeoffs(data: Data) -> Figure:
    """Each method's effect against its damage and its cost, with the settings passed over."""
    figure, axes = panels(3, 4, sharey=True)
    scales = {"perplexity_ratio": 1, "repetition": 100, "tokens": 1}
    steered = [row for row in data["steering"] if row["difference"] is not None]
    for ax, (name, scale) in zip(axes, scales.items(), strict=True):
        for row in steered:
            colour, marker = _DIRECTIONS[row["direction"]][0], _MARKERS[row["method"]]
            low, high = (column([row], f"difference_{end}", 100) for end in ("low", "high"))
            ax.vlines(column([row], name, scale), low, high, color=colour, alpha=0.3, lw=1)
            _point(ax, row, column([row], name, scale)[0], 100 * row["difference"], marker, colour)
            ax.plot([], [], marker, ms=7, color=GREY, label=row["method"])
        for (*_, direction), group in groupby(data["steering_sweeps"], _series):
            own, colour = list(group), _DIRECTIONS[direction][0]
            xs, ys = column(own, name, scale), column(own, "difference", 100)
            ax.plot(xs, ys, ".-", ms=3, lw=0.6, alpha=0.5, color=colour, zorder=1)
        ax.axhline(0, color=GREY, ls=":", lw=1)
    fluency, repetition, cost = axes
    fluency.set(title="Effect against perplexity", ylabel="shift from unsteered (points)")
    fluency.axvline(LIMITS["perplexity"].most, color=GREY, ls="--", lw=1, label="limit")
    fluency.set(xlabel="perplexity ÷ unsteered", xscale="log")
    _plain_log_ticks(fluency.xaxis, *fluency.get_xlim())
    repetition.set(title="Against repetition", xlabel="% of four-word runs that repeat")
    if plain := find(data["steering"], method="unsteered"):
        most = plain["repetition"] + LIMITS["repetition"].most
        repetition.axvline(100 * most, color=GREY, ls="--", lw=1)
    cost.set(title="Against cost", xlabel="tokens sampled for a response")
    cost.set_xlim(left=0)
    if data["steering_sweeps"]:
        cost.plot([], [], ".-", lw=0.6, color=GREY, label="settings tried on validation")
    _explain_directions(cost)
    _explain_hollow(cost, steered)
    legend(figure, axes, 5)
    return figure


def _series(row: Row) -> tuple[str, int | None, str]:
    return row["method"], row["layer"], row["direction"]


def _plain_log_ticks(axis: Axis, low: float, high: float) -> None:
    """One broken setting may have a hundred times the perplexity of the rest."""
    axis.set_major_locator(AutoLocator() if high / low < 4 else LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def sweeps(data: Data) -> Figure:
    vectors = [row for row in data["steering_sweeps"] if row["multiplier"]]
    counted = [row for row in data["steering_sweeps"] if row["candidates"]]
    figure, axes = panels(2 * bool(vectors) + bool(counted), 3.2)
    if vectors:
        effect, damage = axes[:2]
        _draw_sweeps(effect, vectors, "multiplier", "rate", 100)
        effect.set(title="Vectors on validation", ylabel="rate (%)", ylim=(-2, 102))
        _draw_sweeps(damage, vectors, "multiplier", "perplexity_ratio", 1)
        damage.axhline(LIMITS["perplexity"].most, color=GREY, ls="--", lw=1, label="limit")
        damage.set(title="Their damage", ylabel="perplexity ÷ unsteered", yscale="log")
        _plain_log_ticks(damage.yaxis, *damage.get_ylim())
    if counted:
        _draw_sweeps(axes[-1], counted, "candidates", "rate", 100)
        axes[-1].set(title="FPCG on validation", ylabel="rate (%)", ylim=(-2, 102))
        axes[-1].set_xticks(sorted({row["candidates"] for row in counted}))
    _explain_directions(axes[-1])
    _explain_hollow(axes[-1], vectors + counted)
    legend(figure, axes, 4)
    return figure


def _draw_sweeps(ax: Axes, rows: list[Row], setting: str, name: str, scale: float) -> None:
    layers = list(dict.fromkeys(row["layer"] for row in rows))
    for (method, layer, direction), group in groupby(rows, _series):
        own, colour = list(group), _DIRECTIONS[direction][0]
        line = ("-", "--", ":", "-.")[layers.index(layer) % 4]
        xs, ys = column(own, setting), column(own, name, scale)
        ax.plot(xs, ys, line, lw=1, color=colour)
        for row, x, y in zip(own, xs, ys, strict=True):
            _point(ax, row, x, y, _MARKERS[method], colour)
        label = method if layer is None else f"{method}, layer {layer}"
        ax.plot([], [], _MARKERS[method] + line, color=GREY, label=label)
    ax.set_xlabel(setting)


def early_exit(data: Data) -> Figure:
    figure, [ax] = panels(1, 3.6)
    for rule, group in groupby(data["early_exit"], lambda row: row["rule"]):
        rows, (colour, line) = list(group), _RULES[rule]
        saved, agreement = (column(rows, name, 100) for name in ("saved", "agreement"))
        chosen = [row["chosen"] for row in rows]
        ax.plot(saved, agreement, line, color=colour, label=rule)
        ax.plot(saved[chosen], agreement[chosen], "o", ms=11, mfc="none", color=colour)
    ax.axhline(100 * AGREEMENT, color=GREY, ls=":", lw=1)
    ax.plot([], [], "o", ms=11, color=GREY, mfc="none", label="chosen on validation")
    ax.set(xlabel="% of the reasoning saved", ylabel="% of answers unchanged", xlim=(-1, 101))
    legend(figure, [ax])
    return figure
