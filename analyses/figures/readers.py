"""Every reader side by side: its scores on each part, and what it catches as a monitor."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from analyses.figures.style import GREEN, GREY, INTERVAL, PURPLE, VIOLET, Panels, column, key
from analyses.report.findings import Data, Row, find
from analyses.report.probe_findings import nearest_sae, title

_PARTS = ("early", "middle", "late", "unstated")
_LEFT_OUT = ("half", "shuffled", "matched_rows", "noise_floor")
_AGAINST_ROLLOUTS = {"mae": "MAE against rollouts", "accuracy": "accuracy against rollouts"}
_AGAINST_OUTCOMES = {"outcome_brier": "Brier against outcomes", "outcome_r": "r within prompts"}
_ALARMS = {
    "caught": ("caught", "o"),
    "early": ("before it is stated", "s"),
    "false_alarms": ("false alarms", "x"),
}
_COLOURS = {
    "probe": GREEN,
    "activations": GREEN,
    "prediction": GREEN,
    "detection": PURPLE,
    "forced": VIOLET,
}
_MEANINGS = {
    GREEN: "prediction",
    PURPLE: "detection",
    VIOLET: "forced answer",
    GREY: "other rivals",
}


def _drawn_rows(data: Data) -> list[Row]:
    return [row for row in _reader_rows(data) if row["part"] in _PARTS]


def names(data: Data) -> list[str]:
    return list(dict.fromkeys(row["name"] for row in _drawn_rows(data)))


def reader_panels(data: Data) -> Panels:
    if not data.get("evidence"):
        return []
    rows = _drawn_rows(data)
    resampled = any(row["mae"] is not None for row in rows if row["part"] != "unstated")
    scored = [row["part"] for row in rows if row["outcome_brier"] is not None]
    return [
        (part, {"part": part, "metric": metric})
        for metric in (_AGAINST_ROLLOUTS if resampled else _AGAINST_OUTCOMES)
        for part in _PARTS
        if part in scored
    ]


def readers(ax: Axes, data: Data, part: str, metric: str) -> None:
    rows, listed = _drawn_rows(data), names(data)
    for place, name in enumerate(listed):
        if row := find(rows, name=name, part=part):
            _interval(ax, row, metric, place)
    floor = find(data["baselines"], baseline="noise_floor", part=part) or {}
    if floor.get(metric) is not None:
        ax.axvline(floor[metric], color=GREY, ls=":", lw=1, label="the labels' own noise")
    ax.set(xlabel=(_AGAINST_ROLLOUTS | _AGAINST_OUTCOMES)[metric], ylim=(len(listed) - 0.5, -0.5))
    ax.set_yticks(range(len(listed)), listed)


def monitors(data: Data) -> list[Row]:
    return [row for row in data.get("monitor", []) if row["caught"] is not None]


def monitor(ax: Axes, data: Data) -> None:
    rows = monitors(data)
    for offset, (name, (label, marker)) in zip((-0.25, 0, 0.25), _ALARMS.items(), strict=True):
        for place, row in enumerate(rows):
            _interval(ax, row, name, place + offset, marker, 100)
        if rows[0][name] is not None:
            key(ax, label, ls="", marker=marker)
    ax.axvline(
        100 * data["alarm"]["false_alarms"], color=GREY, ls=":", lw=1, label="limit on false alarms"
    )
    ax.set(xlabel="% of test responses", xlim=(-2, 102), ylim=(len(rows) - 0.5, -0.5))
    ax.set_yticks(range(len(rows)), [title(row["reader"]) for row in rows])


def _reader_rows(data: Data) -> Iterator[Row]:
    repeats = not data["fitted"]["forced_answers"]
    names = {kind: f"{kind}, layer {n}" for kind, n in data["best_layer"].items()}
    names["probe"] = names["prediction"]
    for row in data["baselines"]:
        if (reader := row["baseline"]) not in (*_LEFT_OUT, *["activations"] * repeats):
            yield row | {"reader": reader, "name": names.get(reader, title(reader))}
    if data["features"]:
        sae = nearest_sae(data)
        for row in sae.get("same_place", []):
            if row["reader"].startswith("sae"):
                yield row | {"name": f"{title(row['reader'])}, layer {sae['layer']}"}


def _interval(
    ax: Axes, row: Row, metric: str, place: float, marker: str = "o", scale: float = 1
) -> None:
    words = row["reader"].split("_")
    colour = next((_COLOURS[word] for word in words if word in _COLOURS), GREY)
    ends = [column([row], metric + end, scale) for end in ("", "_low", "_high")]
    value, low, high = np.ravel(ends)
    ax.plot([low, high], [place, place], color=colour, lw=1)
    ax.plot(value, place, marker, color=colour, mfc="white" if "sae" in words else colour)
    key(ax, INTERVAL, lw=1)
    key(ax, _MEANINGS[colour], lw=5, color=colour)
    if "sae" in words:
        key(ax, "on SAE features", ls="", marker="o", mfc="white")
