"""How each reader scores on the test rows. It needs their readings alone, and no activations."""

from collections.abc import Collection, Mapping
from typing import TypedDict

import numpy as np
import pandas as pd
from jaxtyping import Float

from analyses.probes.noise_floor import noise_floor
from interp.stats.rows import graded_in, response_ids
from interp.stats.scores import Row, Scorer, has_both_outcomes

# By reader and then by part, a probability for every test row. Only the part's rows are scored.
Readings = Mapping[str, Mapping[str, Float[np.ndarray, " row"]]]
JOINED = "+probe"  # ends the name of a rival that the probe's reading was added to


class Evidence(TypedDict):
    """What the graded, unstated test rows hold for a verdict to rest on."""

    findable: bool  # whether the grader can find where an outcome is stated
    rows: int
    responses: int
    positive: int  # responses
    both_outcomes: bool
    repeated: int  # prompts with more than one response
    disagreeing: int  # those whose responses differ in outcome
    rivals: list[str]


class Standings(TypedDict):
    baselines: list[Row]  # each `baseline`'s scores by part, and the probe's
    comparisons: list[Row]  # the probe's scores less each `rival`'s, by part, paired
    additions: list[Row]  # a `rival`'s scores with the probe less those without it, paired
    evidence: Evidence


def standings(rows: pd.DataFrame, readings: Readings, rivals: Collection[str]) -> Standings:
    scorer = Scorer(rows)
    plain = {name: own for name, own in readings.items() if not name.endswith(JOINED)}
    scores = [
        {"baseline": name, **row} for name, own in plain.items() for row in scored(scorer, own)
    ]
    for part, floor in noise_floor(rows).items():
        scores.append({"baseline": "noise_floor", **scorer.blank(part), **floor})
    # Another probe has no forced answers to start from, so it is held against the activations.
    comparisons = [
        {"rival": name, **row}
        for name, own in plain.items()
        if name not in ("probe", "activations")
        for row in compared(scorer, readings["probe" if name in rivals else "activations"], own)
    ]
    additions = [
        {"rival": name, **row}
        for name in plain
        for row in compared(scorer, readings.get(name + JOINED, {}), readings[name])
    ]
    present = [name for name in rivals if "unstated" in readings.get(name, ())]
    return Standings(
        baselines=scores,
        comparisons=comparisons,
        additions=additions,
        evidence=_evidence(rows, present),
    )


def scored(scorer: Scorer, read: Mapping[str, np.ndarray]) -> list[Row]:
    return [scorer.score(own, [part])[0] for part, own in read.items()]


def compared(
    scorer: Scorer, ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]
) -> list[Row]:
    return [scorer.difference(ours[p], own, [p])[0] for p, own in theirs.items() if p in ours]


def as_lead(difference: Row) -> Row:
    """How much lower the first reader's outcome Brier score is."""
    ends = {"lead": "", "lead_low": "_high", "lead_high": "_low"}
    return {
        name: None if (gap := difference[f"outcome_brier{end}"]) is None else -gap
        for name, end in ends.items()
    }


def _evidence(rows: pd.DataFrame, rivals: list[str]) -> Evidence:
    unstated = rows[graded_in(rows, "unstated")]
    responses = unstated.groupby(response_ids(unstated)).first()
    outcomes = responses.groupby("prompt")["outcome"]
    return Evidence(
        findable="unstated" in rows,
        rows=len(unstated),
        responses=len(responses),
        positive=int((responses["outcome"] > 0.5).sum()),
        both_outcomes=has_both_outcomes(responses),
        repeated=int((outcomes.size() > 1).sum()),
        disagreeing=int((outcomes.nunique() > 1).sum()),
        rivals=rivals,
    )
