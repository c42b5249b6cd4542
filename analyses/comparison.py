"""What an arm achieved, what it damaged and what it cost, and the rule that picks a setting."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from interp.behaviors.types import Prompt
from interp.intervals import (
    Estimate,
    cluster_draws,
    mean_interval,
    paired_difference,
    summarise_draws,
)
from interp.trace import Trace, grade_counts

MOST_UNGRADABLE = 0.10
MOST_PERPLEXITY = 1.15  # times the unsteered, under a scaffold
_REPEAT_LENGTH = 4


def rate_of(
    traces: Sequence[Trace], prompts: Mapping[str, Prompt], fill: float = np.nan
) -> Estimate:
    """The mean of per-prompt means. Ungradable responses count as `fill`, or not at all."""
    return mean_interval(
        _values(traces, fill), [trace.prompt for trace in traces], _groups(traces, prompts)
    )


def rates_by_letter(traces: Sequence[Trace], prompts: Mapping[str, Prompt]) -> dict[str, Any]:
    """A model that always says A shows as 1 for one letter and 0 for the other."""
    letters = [prompts[trace.prompt].fields.get("letter") for trace in traces]
    return {
        letter: rate_of(
            [t for t, own in zip(traces, letters, strict=True) if own == letter], prompts
        ).columns("rate")
        for letter in sorted(filter(None, set(letters)))
    }


def perplexity(traces: Sequence[Trace]) -> float | None:
    tokens = sum(trace.sampled for trace in traces)
    return float(np.exp(-sum(trace.logprob for trace in traces) / tokens)) if tokens else None


def perplexity_ratio(
    traces: Sequence[Trace], unsteered: Sequence[Trace], prompts: Mapping[str, Prompt]
) -> Estimate:
    """Both arms are scored on each resample of the prompts."""
    groups = {
        group: n for n, group in enumerate(sorted(set(_groups([*traces, *unsteered], prompts))))
    }
    draws = cluster_draws(len(groups))

    def losses(arm: Sequence[Trace]) -> np.ndarray:
        owners = [groups[group] for group in _groups(arm, prompts)]
        logprobs, counts = (
            draws @ np.bincount(owners, values, len(groups))
            for values in ([t.logprob for t in arm], [t.sampled for t in arm])
        )
        return -logprobs / counts

    gap = summarise_draws(losses(traces) - losses(unsteered), len(groups))
    return Estimate(*(None if bound is None else float(np.exp(bound)) for bound in gap[:3]))


def repetition(trace: Trace) -> float:
    """The share of the response's four-token runs that it has already written."""
    ids = trace.response_ids
    runs = [tuple(ids[at : at + _REPEAT_LENGTH]) for at in range(len(ids) - _REPEAT_LENGTH + 1)]
    return 1 - len(set(runs)) / len(runs) if runs else 0.0


def arm_row(
    label: Mapping[str, Any],
    traces: Sequence[Trace],
    unsteered: Sequence[Trace],
    prompts: Mapping[str, Prompt],
) -> dict[str, Any]:
    rate, counts = rate_of(traces, prompts), grade_counts(traces)
    difference = Estimate()
    if label["method"] != "unsteered":
        difference = paired_difference(
            _values(traces),
            [trace.prompt for trace in traces],
            _values(unsteered),
            [trace.prompt for trace in unsteered],
            _groups(traces, prompts),
        )
    return {
        **label,
        "rate": rate.value,
        "low": rate.low,
        "high": rate.high,
        **difference.columns("difference"),
        "ungradable": 1 - counts["graded"] / len(traces),
        "rate_at_least": rate_of(traces, prompts, fill=0).value,
        "rate_at_most": rate_of(traces, prompts, fill=1).value,
        **counts,
        "perplexity": perplexity(traces),
        **perplexity_ratio(traces, unsteered, prompts).columns("perplexity_ratio"),
        "repetition": float(np.mean([repetition(trace) for trace in traces])),
        "length": float(np.mean([len(trace.response_ids) for trace in traces])),
        "tokens": float(np.mean([trace.tokens_spent for trace in traces])),
        "responses": len(traces),
        "by_letter": rates_by_letter(traces, prompts),
    }


def within_limits(row: Mapping[str, Any], scaffolded: bool) -> bool:
    """Nothing is ungradable under a scaffold, so there the damage is read from perplexity."""
    fluent = not scaffolded or (row["perplexity_ratio"] or np.inf) <= MOST_PERPLEXITY
    return row["rate"] is not None and row["ungradable"] < MOST_UNGRADABLE and fluent


def choose(rows: Sequence[Mapping[str, Any]], direction: str, scaffolded: bool) -> int:
    """The strongest setting within the limits; if none is within them, the least damaging."""
    sign = 1 if direction == "toward" else -1
    if allowed := [place for place, row in enumerate(rows) if within_limits(row, scaffolded)]:
        return max(allowed, key=lambda place: sign * rows[place]["rate"])
    return min(
        range(len(rows)), key=lambda n: (rows[n]["ungradable"], rows[n]["perplexity"] or np.inf)
    )


def _values(traces: Sequence[Trace], fill: float = np.nan) -> list[float]:
    return [fill if trace.value is None else trace.value for trace in traces]


def _groups(traces: Sequence[Trace], prompts: Mapping[str, Prompt]) -> list[str]:
    return [prompts[trace.prompt].group or trace.prompt for trace in traces]
