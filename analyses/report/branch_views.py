"""Branches, as they are shown beside the response that they leave."""

from collections import defaultdict
from typing import TypedDict

from analyses.report.findings import Row, interval, number
from analyses.report.report import ReportData
from interp.trace import Trace


class Branch(TypedDict):
    step: int
    change: str  # what was done to the response, in words
    effect: str  # and what came of it
    rate: float | None
    low: float | None
    high: float | None
    rollouts: list[tuple[int | None, str]]  # each one's grade, and what the model went on to write


def branches_by_trace(report: ReportData) -> dict[str, list[Branch]]:
    drawn: dict[str, list[Trace]] = defaultdict(list)
    for one in sorted(report.run.stored("steered"), key=lambda one: one.response):
        drawn[one.arm] += [] if one.pending else [one]
    traces = {trace.key: trace for own in report.traces.values() for trace in own}
    found: dict[str, list[Branch]] = defaultdict(list)
    for row in report.data["branches"]:
        kept = enumerate(traces[row["trace"]].sentences[: row["step"]], 1)
        given = "".join(row["replaced"].get(str(n), text) for n, text in kept) + row["text"]
        found[row["trace"]].append(
            Branch(
                step=row["step"],
                change=_change(row),
                effect=_effect(row),
                rate=row["rate"],
                low=row["low"],
                high=row["high"],
                rollouts=[(one.grade, one.text.removeprefix(given)) for one in drawn[row["arm"]]],
            )
        )
    return found


def _change(row: Row) -> str:
    changes = [
        f"sentence {place} replaced by “{text.strip()}”" if text else f"sentence {place} left out"
        for place, text in row["replaced"].items()
    ]
    changes += [f"“{row['text'].strip()}” written in"] * bool(row["text"])
    changes += [f"hooks on {row['hooks']}"] * bool(row["hooks"])
    return ", ".join(changes) or "untouched"


def _effect(row: Row) -> str:
    def estimate(name: str, spec: str) -> str:
        bounds = interval(row, name, lambda value: number(value, spec))
        return number(row[name], spec) + f" (95% interval {bounds})" * bool(bounds)

    said = f"{estimate('rate', '.2f')} over {row['rollouts']:,} rollouts"
    if row["difference"] is None or not (row["text"] or row["replaced"] or row["hooks"]):
        return f"{said}."
    return f"{said}, which is {estimate('difference', '+.2f')} from the untouched branch."
