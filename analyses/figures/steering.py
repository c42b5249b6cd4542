"""Figures of what steering achieved, and at what price."""

from itertools import cycle, groupby
from textwrap import fill

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from analyses.arms.limits import LIMITS, past_limits
from analyses.arms.table import ARMS
from analyses.figures.style import (
    BLUE,
    GREEN,
    GREY,
    INTERVAL,
    VERMILION,
    VIOLET,
    Panels,
    column,
    key,
)
from analyses.report.findings import Data, Row, find, is_mean_of_odds
from analyses.sentences.early_exit import AGREEMENT

_DIRECTIONS = {"toward": (VERMILION, ">", -0.1), "away": (BLUE, "<", 0.1), None: (GREY, "o", 0)}
_MARKERS = dict(zip((arm.method for arm in ARMS), cycle("osD^vPX*phd<>H8"), strict=False))
_RULES = {"probe-then-ask": (GREEN, "o-"), "forced": (VIOLET, "D-"), "budget": (GREY, "^-")}
_COSTS = {  # each one's title, column, scale and label
    "perplexity": ("Effect against perplexity", "perplexity_ratio", 1, "perplexity ÷ unsteered"),
    "repetition": ("Against repetition", "repetition", 100, "% of four-word runs that repeat"),
    "tokens": ("Against cost", "tokens", 1, "tokens sampled for a response"),
}
_SWEEPS = {  # each one's title, setting, column, scale and label
    "vectors": ("Vectors on validation", "multiplier", "rate", 100, "rate (%)"),
    "damage": ("Their damage", "multiplier", "perplexity_ratio", 1, "perplexity ÷ unsteered"),
    "candidates": ("FPCG on validation", "candidates", "rate", 100, "rate (%)"),
}


def _point(ax: Axes, row: Row, x: float, y: float, marker: str, colour: str) -> None:
    ax.plot(x, y, marker, ms=7, color=colour, mfc="white" if past_limits(row) else colour)


def _explain_hollow(ax: Axes, rows: list[Row]) -> None:
    if any(map(past_limits, rows)):
        key(ax, "past a damage limit", ls="", marker="o", ms=7, mfc="white")


def _explain_directions(ax: Axes) -> None:
    for direction in "toward", "away":
        key(ax, direction, lw=5, color=_DIRECTIONS[direction][0])


def methods(data: Data) -> list[str]:
    return list(dict.fromkeys(row["method"] for row in data["steering"]))


def rates(ax: Axes, data: Data) -> None:
    rows, names = [row for row in data["steering"] if row["rate"] is not None], methods(data)
    for row in rows:
        colour, marker, offset = _DIRECTIONS[row["direction"]]
        place = names.index(row["method"]) + offset
        low, high = (column([row], end, 100) for end in ("low", "high"))
        ax.hlines(place, low, high, color=colour)
        _point(ax, row, 100 * row["rate"], place, marker, colour)
        key(ax, row["direction"], colour, ls="", marker=marker, ms=7)
        if row["method"] == "unsteered":
            ax.axvline(100 * row["rate"], color=GREY, ls=":", lw=1, label="unsteered")
    ax.set(
        yticks=range(len(names)), yticklabels=names, xlim=(-1, 101), ylim=(len(names) - 0.5, -0.5)
    )
    meaning = "".join(filter(str.isprintable, data["meaning"]))
    rate = "mean chance (%) that" if is_mean_of_odds(data) else "% of test responses in which"
    ax.set_xlabel(fill(f"{rate} the model {meaning}", 40))
    key(ax, INTERVAL)
    _explain_hollow(ax, rows)


def tradeoff_panels(data: Data) -> Panels:
    return [(title, {"against": name}) for name, (title, *_) in _COSTS.items() if data["steering"]]


def tradeoffs(ax: Axes, data: Data, against: str) -> None:
    """Each method's effect against its damage or its cost, and the other settings tried."""
    _, name, scale, label = _COSTS[against]
    steered = [row for row in data["steering"] if row["difference"] is not None]
    for row in steered:
        colour, marker = _DIRECTIONS[row["direction"]][0], _MARKERS[row["method"]]
        low, high = (column([row], f"difference_{end}", 100) for end in ("low", "high"))
        ax.vlines(column([row], name, scale), low, high, color=colour, alpha=0.3, lw=1)
        _point(ax, row, column([row], name, scale)[0], 100 * row["difference"], marker, colour)
        key(ax, row["method"], ls="", marker=marker, ms=7)
    for (*_, direction), group in groupby(data["steering_sweeps"], _series):
        own, colour = list(group), _DIRECTIONS[direction][0]
        xs, ys = column(own, name, scale), column(own, "difference", 100)
        ax.plot(xs, ys, ".-", ms=3, lw=0.6, alpha=0.5, color=colour, zorder=1)
        key(ax, "tried on validation", marker=".", lw=0.6)
    key(ax, INTERVAL, alpha=0.3, lw=1)
    ax.axhline(0, color=GREY, ls=":", lw=1, label="no shift")
    ax.set(xlabel=label, ylabel="shift from unsteered (points)")
    if against == "perplexity":
        ax.axvline(LIMITS["perplexity"].most, color=GREY, ls="--", lw=1, label="limit")
        ax.set_xscale("log")
        _plain_log_ticks(ax.xaxis, *ax.get_xlim())
    elif against == "tokens":
        ax.set_xlim(left=0)
    elif plain := find(data["steering"], method="unsteered"):
        most = plain["repetition"] + LIMITS["repetition"].most
        ax.axvline(100 * most, color=GREY, ls="--", lw=1, label="limit")
    _explain_directions(ax)
    _explain_hollow(ax, steered)


def _series(row: Row) -> tuple[str, int | None, str]:
    return row["method"], row["layer"], row["direction"]


def _plain_log_ticks(axis: Axis, low: float, high: float) -> None:
    """Perplexity is on a log axis, since a broken setting's can be a hundred times the rest's."""
    axis.set_major_locator(MaxNLocator(5) if high / low < 4 else LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def sweep_panels(data: Data) -> Panels:
    return [
        (title, {"of": name})
        for name, (title, setting, *_) in _SWEEPS.items()
        if any(row[setting] for row in data["steering_sweeps"])
    ]


def sweeps(ax: Axes, data: Data, of: str) -> None:
    _, setting, name, scale, label = _SWEEPS[of]
    rows = [row for row in data["steering_sweeps"] if row[setting]]
    _draw_sweeps(ax, rows, setting, name, scale)
    ax.set_ylabel(label)
    if of == "damage":
        ax.axhline(LIMITS["perplexity"].most, color=GREY, ls="--", lw=1, label="limit")
        ax.set_yscale("log")
        _plain_log_ticks(ax.yaxis, *ax.get_ylim())
    else:
        ax.set_ylim(-2, 102)
    if of == "candidates":
        ax.set_xticks(sorted({row["candidates"] for row in rows}))
    _explain_directions(ax)
    _explain_hollow(ax, rows)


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
        key(ax, label, ls=line, marker=_MARKERS[method])
    ax.set_xlabel(setting)


def early_exit(ax: Axes, data: Data) -> None:
    for rule, group in groupby(data["early_exit"], lambda row: row["rule"]):
        rows, (colour, line) = list(group), _RULES[rule]
        saved, agreement = (column(rows, name, 100) for name in ("saved", "agreement"))
        chosen = [row["chosen"] for row in rows]
        ax.plot(saved, agreement, line, color=colour, label=rule)
        ax.plot(saved[chosen], agreement[chosen], "o", ms=11, mfc="none", color=colour)
    ax.axhline(100 * AGREEMENT, color=GREY, ls=":", lw=1, label="agreement to keep")
    key(ax, "chosen on validation", ls="", marker="o", ms=11, mfc="none")
    ax.set(xlabel="% of the reasoning saved", ylabel="% of answers unchanged", xlim=(-1, 101))
