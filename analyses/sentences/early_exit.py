"""How much reasoning could be left unwritten, and how often the answer would stay the same.

Each stored response is cut at the first sentence where a rule says stop, so nothing is sampled.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from interp.stats.intervals import cluster_draws, mean_interval, summarise_draws
from interp.trace import Trace

AGREEMENT = 0.95
_THRESHOLDS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.99, 0.999)
_BUDGETS = 12
# What says when to stop, and what gives the answer there: columns of the rows, or the length.
_RULES = {
    "probe": ("predicted", "predicted"),
    "probe-then-ask": ("predicted", "forced"),
    "forced": ("forced", "forced"),
    "budget": ("written", "forced"),
    "budget-then-probe": ("written", "predicted"),
}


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

    def has(self, *columns: str) -> bool:
        return all(self.stops[name].notna().any() for name in columns)

    def cut(
        self, signal: str, verdict: str, threshold: float
    ) -> tuple[Float[np.ndarray, " response"], Float[np.ndarray, " response"]]:
        """For each response, the length saved and whether the answer stays the same."""
        values = self.stops[signal]
        sure = values if signal == "written" else np.maximum(values, 1 - values)
        exits = self.stops[(sure >= threshold) & self.stops[verdict].notna()]
        exits = exits.drop_duplicates("owner")
        own = self.whole.loc[exits["owner"]]
        saved, agrees = np.zeros(len(self.whole)), np.ones(len(self.whole))
        saved[own.index] = own["length"].to_numpy() - exits["written"].to_numpy()
        agrees[own.index] = (exits[verdict].to_numpy() > 0.5) == own["grade"].to_numpy()
        return saved, agrees

    def agreement(self, signal: str, verdict: str, threshold: float) -> float:
        _, agrees = self.cut(signal, verdict, threshold)
        return float(pd.Series(agrees).groupby(self.whole["prompt"]).mean().mean())

    def score(self, signal: str, verdict: str, threshold: float) -> dict[str, Any]:
        saved, agrees = self.cut(signal, verdict, threshold)
        owners, groups = pd.factorize(self.whole["group"], sort=True)
        draws = cluster_draws(len(groups))
        with np.errstate(invalid="ignore"):
            shares = draws @ np.bincount(owners, saved)
            shares /= draws @ np.bincount(owners, self.whole["length"])
        agreement = mean_interval(agrees, self.whole["prompt"], self.whole["group"], rate=True)
        share = summarise_draws(shares, len(groups), (0, 1))
        return share.columns("saved") | agreement.columns("agreement")


def early_exit_rows(
    rows: pd.DataFrame, traces: Mapping[str, Sequence[Trace]], agreement: float = AGREEMENT
) -> list[dict[str, Any]]:
    """Each rule's curve on the test split, from a table of prefixes with a `split` column.

    `chosen` marks the threshold that saves most on validation while it keeps `agreement` there.
    """
    val, test = (_Responses.of(rows[rows["split"] == s], traces[s]) for s in ("val", "test"))
    return [
        {"rule": rule, **row}
        for rule, columns in _RULES.items()
        if val.has(*columns) and test.has(*columns)
        for row in _curve(val, test, *columns, agreement)
    ]


def _curve(
    val: _Responses, test: _Responses, signal: str, verdict: str, agreement: float
) -> Iterator[dict[str, Any]]:
    thresholds = list(_THRESHOLDS)
    if signal == "written":
        spread = val.stops["written"].quantile(np.linspace(0, 1, _BUDGETS), interpolation="lower")
        thresholds = sorted(set(map(float, spread)))
    # A higher threshold never saves more, so the first that keeps the agreement is the best.
    kept = (t for t in thresholds if val.agreement(signal, verdict, t) >= agreement)
    chosen = next(kept, None)
    for threshold in thresholds:
        found = test.score(signal, verdict, threshold)
        yield {"threshold": threshold, **found, "chosen": threshold == chosen}


def _lengths(trace: Trace) -> list[int]:
    """Of the reasoning at each step: in tokens, or in characters for an imported response."""
    ends = trace.ends if trace.response_ids else np.cumsum(list(map(len, trace.sentences))).tolist()
    return [0, *ends[: trace.reasoning_sentences]]
