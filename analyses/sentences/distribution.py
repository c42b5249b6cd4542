"""How undecided the model is: across a prompt's responses, and along each of them."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from analyses.sentences.trajectories import COMMITTED, trajectory
from interp.stats.intervals import binomial_interval, mean_interval
from interp.stats.rows import last_rows

_PARTS = ("prompt", "early", "middle", "late", "answer")
_HISTOGRAM_BINS = 10


def behavior_distribution(
    rows: pd.DataFrame, last_round: Collection[tuple[str, int]] = ()
) -> dict[str, Any]:
    """Rates, uncertain prompts, jumps and commitment, from a rows frame with `grade`.

    `rate` is the mean over prompts of their mean `outcome`, which is odds if `from_odds`.
    It leaves out the `last_round` of a search for positives.
    `ones` of the `graded` responses drew grade 1, and disagreement is between those grades.
    Jumps and commitment are those of the responses that were resampled at every step.
    """
    steps = trajectory(rows.reset_index(drop=True))
    by_response = steps.groupby(["prompt", "response"], sort=False, observed=True)
    steps = steps.assign(
        length=by_response["step"].transform("max"), jumps=by_response["jump"].transform("sum")
    )
    responses = steps[last_rows(steps)]
    per_prompt = _per_prompt(responses)
    # One graded response cannot disagree with itself, so it says nothing about uncertainty.
    judged = pd.DataFrame(per_prompt, columns=["prompt", "group", "uncertain"]).dropna()
    whole, graded = responses[responses["whole"]], responses.dropna(subset="grade")
    uncounted = in_round(responses, last_round)
    return {
        "prompts": len(per_prompt),
        "responses": len(responses),
        "ungradable": float(responses["grade"].isna().mean()) if len(responses) else None,
        "graded": len(graded),
        "ones": int(graded["grade"].sum()),
        "from_odds": bool((graded["outcome"] != graded["grade"]).any()),
        **_mean("rate", responses["outcome"].mask(uncounted), responses),
        "last_round": int(uncounted.sum()),
        **_mean("uncertain", judged["uncertain"], judged),
        "judged_prompts": len(judged),
        "per_prompt": per_prompt,
        "jumps": {
            "responses": len(whole),
            "count": int(steps["jump"].sum()),
            **_mean("share", whole["jumps"] > 0, whole),
        },
        "commit": _commitment(steps[steps["step"] == steps["commit_step"]]),
    }


def in_round(rows: pd.DataFrame, responses: Collection[tuple[str, int]]) -> np.ndarray:
    keys = zip(rows["prompt"], rows["response"], strict=True)
    return np.array([key in responses for key in keys], dtype=bool)


def _mean(name: str, values: pd.Series, rows: pd.DataFrame) -> dict[str, float | None]:
    return mean_interval(values, rows["prompt"], rows["group"], rate=True).columns(name)


def _per_prompt(responses: pd.DataFrame) -> list[dict[str, Any]]:
    tallies = responses.groupby("prompt", sort=False, observed=True).agg(
        group=("group", "first"),
        responses=("grade", "size"),
        graded=("grade", "count"),
        ones=("grade", "sum"),
        total=("outcome", "sum"),
    )
    return [
        {
            **tally,
            **binomial_interval(tally["total"], tally["graded"]).columns("rate"),
            "uncertain": 0 < tally["ones"] < tally["graded"] if tally["graded"] > 1 else None,
        }
        for tally in tallies.reset_index().to_dict("records")
    ]


def _commitment(commits: pd.DataFrame) -> dict[str, Any]:
    """`commits` holds the row at which each response committed. Position 0 is the bare prompt."""
    positions = commits["step"] / commits["length"]
    edges = np.arange(_HISTOGRAM_BINS + 1) / _HISTOGRAM_BINS
    counts, _ = np.histogram(positions.to_numpy(float), edges)
    return {
        "threshold": COMMITTED,
        "responses": len(commits),
        **_mean("position", positions, commits),
        "median_position": float(positions.median()) if len(commits) else None,
        "by_part": [
            {
                "part": part,
                "responses": int((commits["part"] == part).sum()),
                **_mean("share", commits["part"] == part, commits),
            }
            for part in _PARTS
        ],
        "histogram": [
            {"start": float(start), "stop": float(stop), "responses": int(count)}
            for start, stop, count in zip(edges[:-1], edges[1:], counts, strict=True)
        ],
    }
