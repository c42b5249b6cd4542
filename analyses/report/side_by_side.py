"""Runs side by side: two seeds, behaviours, models or fine-tunes."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from analyses.report.findings import Row
from analyses.report.probe_findings import best_prediction
from analyses.report.report import ReportData
from analyses.report.steering_findings import spread
from analyses.sentences.distribution import in_round
from interp.arguments import checked
from interp.errors import ForelensError
from interp.stats.intervals import paired_difference


@checked
def compare_runs(*folders: str | Path) -> pd.DataFrame:
    """One row for each run. `difference` is from the first, on the prompts that the two share."""
    return pd.DataFrame(side_by_side(folders))


def side_by_side(folders: Sequence[str | Path]) -> list[Row]:
    if len(folders) < 2:
        raise ForelensError("Name at least two runs to compare.")
    reports = [ReportData(folder) for folder in folders]
    return [
        {"run": str(folder), **_summary(report), **_difference(report, reports[0])}
        for folder, report in zip(folders, reports, strict=True)
    ]


def _summary(report: ReportData) -> Row:
    data = report.data
    behavior, probe = data["distribution"] or {}, best_prediction(data) or {}
    # A report may show steering from before the probe changed, with a note. One row has none.
    states = {tuple(one.changed) for one in map(report.found.get, ("probes", "steering")) if one}
    steering = data if len(states) < 2 else data | {"steering": [], "steering_spreads": []}
    return {
        **{name: data[name] for name in ("model", "behavior", "meaning")},
        "seed": data["settings"]["seed"],
        **{name: behavior.get(name) for name in ("prompts", "rate", "rate_low", "rate_high")},
        "cut_off": data["counts"]["responses"]["cut_off"],
        "from_odds": behavior.get("from_odds"),
        "reasoning_length": (data["reasoning"] or {}).get("length"),
        "layer": probe.get("layer"),
        **{name: probe.get(name) for name in ("mae", "mae_low", "mae_high")},
        **{f"{method}_spread": spread(steering, method) for method in ("fpcg", "vector")},
    }


def _difference(report: ReportData, first: ReportData) -> Row:
    ours, theirs = _outcomes(report), _outcomes(first)
    shared = set(ours["prompt"]) & set(theirs["prompt"]) if report is not first else set()
    ours, theirs = (rows[rows["prompt"].isin(shared)] for rows in (ours, theirs))
    pair = ours["outcome"], ours["prompt"], theirs["outcome"], theirs["prompt"]
    found = paired_difference(*pair, ours["group"], rate=True)
    return {
        "shared_prompts": None if report is first else len(shared),
        **found.columns("difference"),
    }


def _outcomes(report: ReportData) -> pd.DataFrame:
    rows = report.rows[(report.rows["step"] == 0) & report.rows["outcome"].notna()]
    return rows[~in_round(rows, report.run.last_round)]
