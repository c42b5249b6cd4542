"""What follows from a change to a response, held against what follows without it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from analyses.run.records import Steered
from interp.stats.intervals import binomial_interval, mean_interval, paired_difference
from interp.trace import Trace


@dataclass(frozen=True)
class Branched:
    """Intervals are 95%, over rollouts. Ungradable rollouts are left out of every figure."""

    rate: float | None
    low: float | None
    high: float | None
    difference: float | None  # from the untouched prefix, rollout by rollout
    difference_low: float | None
    difference_high: float | None
    ungradable: int
    cut_off: int  # of those
    responses: list[Trace] = field(repr=False)

    @staticmethod
    def of(responses: Sequence[Trace], untouched: Sequence[Trace]) -> "Branched":
        """Rollouts of one number had the same random draws, and are paired."""
        values, others = (np.array([t.value for t in own], float) for own in (responses, untouched))
        numbers, theirs = ([t.response for t in own] for own in (responses, untouched))
        graded = values[~np.isnan(values)]
        if any(trace.odds is not None for trace in responses):
            rate = mean_interval(values, numbers, rate=True)
        else:
            rate = binomial_interval(graded.sum(), len(graded))
        difference: tuple[float | None, float | None, float | None] = 0.0, 0.0, 0.0
        if responses is not untouched:
            difference = paired_difference(values, numbers, others, theirs, rate=True)[:3]
        lost = len(values) - len(graded), sum(trace.is_cut_off for trace in responses)
        return Branched(*rate[:3], *difference, *lost, list(responses))


def branch_rows(steered: Iterable[Steered], traces: Collection[str]) -> list[dict[str, Any]]:
    """Each stored branch from one of these traces, given by their keys."""
    drawn: dict[str, list[Steered]] = defaultdict(list)
    origins: dict[str, dict[str, Any]] = {}
    for one in sorted(steered, key=lambda one: one.response):
        if one.origin and one.origin["trace"] in traces and not one.pending:
            drawn[one.arm].append(one)
            origins[one.arm] = one.origin
    untouched = {
        (origin["trace"], origin["step"]): drawn[arm]
        for arm, origin in origins.items()
        if not (origin["text"] or origin["replaced"] or origin["hooks"])
    }
    rows = []
    for arm, origin in origins.items():
        own = drawn[arm]
        figures = vars(Branched.of(own, untouched.get((origin["trace"], origin["step"]), [])))
        rows.append(
            {"arm": arm, "prompt": own[0].prompt, **origin, "rollouts": len(own)}
            | {name: value for name, value in figures.items() if name != "responses"}
        )
    return sorted(rows, key=lambda row: (row["prompt"], row["response"], row["step"], row["arm"]))
