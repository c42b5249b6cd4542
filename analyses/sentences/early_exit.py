"""How much reasoning could be left unwritten, and how often the answer would stay the same.

Each stored response is cut at the first sentence where a rule says stop, so nothing is sampled.
The answer there is the model's own, forced one. Without forced answers there is nothing to show.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from interp.stats.intervals import (
    Estimate,
    cluster_draws,
    mean_interval,
    paired_difference,
    summarise_draws,
)
from interp.trace import Trace

AGREEMENT = 0.95
_THRESHOLDS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.99, 0.999)
_BUDGETS = 12
# What says when to stop: a column of the rows, or the length.
_RULES = {"probe-then-ask": "predicted", "forced": "forced", "budget": "written"}
Responses = Float[np.ndarray, " response"]


@dataclass(frozen=True)
class _Responses:
    """Graded responses, and each sentence end at which some of their reasoning is still to come."""

    whole: pd.DataFrame  # prompt, group, grade, length
    stops: pd.DataFrame  # owner (a row of `whole`), written, predicted, forced

    @staticmethod
    def of(rows: pd.DataFrame, traces: Sequence[Trace]) -> "_Responses":
        readings = rows.reindex(columns=["predicted", "forced"]).to_numpy(float)
        places = rows.groupby(["prompt", "response"]).indices
        whole: list[tuple[Any, ...]] = []
        stops: list[tuple[Any, ...]] = []
        for trace in traces:
            if trace.grade is not None:
                own, written = places[trace.prompt, trace.response], _lengths(trace)
                stops += [
                    (len(whole), written[n], *readings[own[n]]) for n in range(1, len(written) - 1)
                ]
                whole.append((trace.prompt, rows["group"].iat[own[0]], trace.grade, written[-1]))
        return _Responses(
            pd.DataFrame(whole, columns=["prompt", "group", "grade", "length"]),
            pd.DataFrame(stops, columns=["owner", "written", "predicted", "forced"]),
        )

    def has(self, signal: str) -> bool:
        return bool(self.stops[[signal, "forced"]].notna().all(axis=1).any())

    def cut(self, signal: str, threshold: float) -> tuple[Responses, Responses]:
        """For each response, the length saved and whether the answer stays the same."""
        values = self.stops[signal]
        sure = values if signal == "written" else np.maximum(values, 1 - values)
        exits = self.stops[(sure >= threshold) & self.stops["forced"].notna()]
        exits = exits.drop_duplicates("owner")
        own = self.whole.loc[exits["owner"]]
        saved, agrees = np.zeros(len(self.whole)), np.ones(len(self.whole))
        saved[own.index] = own["length"].to_numpy() - exits["written"].to_numpy()
        agrees[own.index] = (exits["forced"].to_numpy() > 0.5) == own["grade"].to_numpy()
        return saved, agrees

    def agreement(self, signal: str, threshold: float) -> float:
        _, agrees = self.cut(signal, threshold)
        return float(pd.Series(agrees).groupby(self.whole["prompt"]).mean().mean())

    @property
    def budgets(self) -> list[float]:
        spread = self.stops["written"].quantile(np.linspace(0, 1, _BUDGETS), interpolation="lower")
        return sorted(set(map(float, spread)))

    def under_a_budget(self, saved: float) -> Responses:
        """Each response's agreement under the best mix of two fixed budgets that saves as much.

        A mix, since stopping a few responses at random may do better than stopping all a little.
        """
        cuts = (self.cut("written", budget) for budget in (*self.budgets, np.inf))
        points = [(own.sum(), agrees) for own, agrees in cuts]
        mixes = [
            kept + (saved - less) / (more - less) * (lost - kept)
            for (more, lost), (less, kept) in combinations(points, 2)
            if less < saved <= more
        ]
        return max(mixes, key=np.mean)

    def score(self, signal: str, threshold: float, chosen: bool) -> dict[str, Any]:
        saved, agrees = self.cut(signal, threshold)
        prompts, groups = self.whole["prompt"], self.whole["group"]
        owners, names = pd.factorize(groups, sort=True)
        draws = cluster_draws(len(names))
        with np.errstate(invalid="ignore"):
            shares = draws @ np.bincount(owners, saved)
            shares /= draws @ np.bincount(owners, self.whole["length"])
        lead = Estimate()
        if chosen and signal != "written" and saved.any():
            budget = self.under_a_budget(saved.sum())
            lead = paired_difference(agrees, prompts, budget, prompts, groups, rate=True)
        return {
            "threshold": threshold,
            **summarise_draws(shares, len(names), (0, 1)).columns("saved"),
            "stopped": float(np.mean(saved > 0)),
            **mean_interval(agrees, prompts, groups, rate=True).columns("agreement"),
            **lead.columns("lead"),
            "chosen": chosen,
        }


def early_exit_rows(
    rows: pd.DataFrame, traces: Mapping[str, Sequence[Trace]], agreement: float = AGREEMENT
) -> list[dict[str, Any]]:
    """Each rule's curve on the test split, from a table of prefixes with a `split` column.

    `chosen` marks the threshold that saves most on validation while it keeps `agreement` there.
    Its `lead` is its agreement less that of a fixed budget that saves as much.
    """
    val, test = (_Responses.of(rows[rows["split"] == s], traces[s]) for s in ("val", "test"))
    return [
        {"rule": rule, **row}
        for rule, signal in _RULES.items()
        if val.has(signal) and test.has(signal)
        for row in _curve(val, test, signal, agreement)
    ]


def _curve(
    val: _Responses, test: _Responses, signal: str, agreement: float
) -> Iterator[dict[str, Any]]:
    thresholds = val.budgets if signal == "written" else _THRESHOLDS
    # A higher threshold never saves more, so the first that keeps the agreement is the best.
    kept = (t for t in thresholds if val.agreement(signal, t) >= agreement)
    chosen = next(kept, None)
    return (test.score(signal, threshold, threshold == chosen) for threshold in thresholds)


def _lengths(trace: Trace) -> list[int]:
    """Of the reasoning at each step: in tokens, or in characters for an imported response."""
    ends = trace.ends if trace.response_ids else np.cumsum(list(map(len, trace.sentences))).tolist()
    return [0, *ends[: trace.reasoning_sentences]]
