"""What an arm achieved, what it damaged and what it cost, and which method went further."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any, TypedDict, cast

import numpy as np
import pandas as pd

from analyses.arms.limits import past_limits
from interp.behaviors import repetition
from interp.stats.intervals import (
    Estimate,
    cluster_draws,
    lead_interval,
    mean_interval,
    paired_difference,
    summarise_draws,
)
from interp.text.prompt import Prompt
from interp.text.reasoning import reasoning_of
from interp.trace import Trace, grade_counts

if TYPE_CHECKING:
    from steering import Policy

Prompts = Mapping[str, Prompt]


class Label(TypedDict):
    method: str
    direction: str | None
    setting: str
    layer: int | None
    multiplier: float | None
    candidates: int | None
    target: float | None
    arm: str


class ArmRow(Label):
    rate: float | None
    low: float | None
    high: float | None
    difference: float | None  # from the unsteered rate, paired by prompt
    difference_low: float | None
    difference_high: float | None
    ungradable: float
    rate_at_least: float  # if every ungradable response were graded 0
    rate_at_most: float
    graded: int
    unparseable: int
    cut_off: int
    truncated: int
    perplexity: float | None
    perplexity_ratio: float | None
    perplexity_ratio_low: float | None
    perplexity_ratio_high: float | None
    repetition: float
    repetition_rise: float
    reasoning_length: float | None  # these three are None where no reasoning is marked
    reasoning_empty: float | None
    reasoning_forced: float | None
    length: float
    tokens: float  # sampled for a response, rejected candidates included
    responses: int
    by_letter: dict[str, Any]
    within_limits: bool


@dataclass(frozen=True)
class Entry:
    """A policy, and the method that it stands for in the comparison."""

    method: str
    policy: "Policy"
    arm: str  # what its responses are stored under

    @property
    def label(self) -> Label:
        known = self.policy.describe() | {"method": self.method, "arm": self.arm}
        return cast(Label, {name: known.get(name) for name in Label.__annotations__})


@dataclass(frozen=True)
class Measured:
    policy: "Policy"
    traces: list[Trace]
    row: ArmRow


def arm_row(
    label: Mapping[str, Any],
    traces: Sequence[Trace],
    unsteered: Sequence[Trace],
    prompts: Prompts,
    format: str | None = None,
) -> ArmRow:
    rate, counts = rate_of(traces, prompts), grade_counts(traces)
    difference = Estimate() if traces is unsteered else shift(traces, unsteered, prompts)
    repeated = repeated_share(traces)
    row = {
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
        "repetition": repeated,
        "repetition_rise": repeated - repeated_share(unsteered),
        **_reasoning_columns(traces, format or "none"),
        "length": float(np.mean([len(trace.response_ids) for trace in traces])),
        "tokens": float(np.mean([trace.tokens_spent for trace in traces])),
        "responses": len(traces),
        "by_letter": rates_by_letter(traces, prompts),
    }
    return cast(ArmRow, row | {"within_limits": not past_limits(row)})


def rate_of(traces: Sequence[Trace], prompts: Prompts, fill: float = np.nan) -> Estimate:
    """The mean of per-prompt means. Ungradable responses count as `fill`, or not at all."""
    return mean_interval(*_values(traces, fill), _groups(traces, prompts), rate=True)


def shift(
    traces: Sequence[Trace], others: Sequence[Trace], prompts: Prompts, fill: float = np.nan
) -> Estimate:
    """One rate less another, paired by prompt."""
    groups = _groups(traces, prompts)
    return paired_difference(*_values(traces, fill), *_values(others, fill), groups, rate=True)


def rates_by_letter(traces: Sequence[Trace], prompts: Prompts) -> dict[str, Any]:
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
    traces: Sequence[Trace], unsteered: Sequence[Trace], prompts: Prompts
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


def repeated_share(traces: Sequence[Trace]) -> float:
    """Weighted by length, as perplexity is: a few long loops would otherwise lower that unseen."""
    weights = [len(trace.response_ids) for trace in traces]
    return float(np.average([repetition(trace.text) for trace in traces], weights=weights))


def _reasoning_columns(traces: Sequence[Trace], format: str) -> dict[str, float | None]:
    found = [own for trace in traces if (own := reasoning_of(trace, format))]
    columns: dict[str, list[float]] = {
        "reasoning_length": [own.tokens or 0 for own in found],
        "reasoning_empty": [own.empty for own in found],
        "reasoning_forced": [own.forced for own in found],
    }
    return {name: float(np.mean(own)) if own else None for name, own in columns.items()}


@dataclass(frozen=True)
class Reach:
    """A method's responses in each direction."""

    method: str
    toward: Sequence[Trace]
    away: Sequence[Trace]

    @cached_property
    def by_prompt(self) -> pd.Series:
        toward, away = (
            pd.Series(*_values(traces)).groupby(level=0).mean()
            for traces in (self.toward, self.away)
        )
        return toward - away


def spread_rows(methods: Sequence[Reach], prompts: Prompts) -> list[dict[str, Any]]:
    """A method's spread is its rate toward less its rate away."""
    return [
        {"method": one.method, **shift(one.toward, one.away, prompts).columns("spread")}
        for one in methods
    ]


def lead_rows(methods: Sequence[Reach], prompts: Prompts) -> list[dict[str, Any]]:
    """One method's spread less another's, on the prompts that all four arms have graded."""
    rows = []
    for one, other in combinations(methods, 2):
        leads = (one.by_prompt - other.by_prompt).dropna()
        lead = Estimate()
        if (one.toward, one.away) == (other.toward, other.away):  # one policy under two names
            lead = Estimate(0.0, 0.0, 0.0)
        elif len(leads):
            lead = lead_interval(leads, [prompts[p].group or p for p in leads.index])
        rows.append({"method": one.method, "against": other.method, **lead.columns("lead")})
    return rows


def _values(traces: Sequence[Trace], fill: float = np.nan) -> tuple[list[float], list[str]]:
    values = [fill if trace.value is None else trace.value for trace in traces]
    return values, [trace.prompt for trace in traces]


def _groups(traces: Sequence[Trace], prompts: Prompts) -> list[str]:
    return [prompts[trace.prompt].group or trace.prompt for trace in traces]
