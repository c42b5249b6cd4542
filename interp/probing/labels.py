"""The ways to turn outcomes, forced answers and rollouts into each row's label and weight."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from interp.errors import ForelensError, unknown
from interp.stats.platt import RAW, Platt
from interp.stats.rows import final_answer_rows, forced_answers, last_rows, response_ids

if TYPE_CHECKING:  # a report labels rows, and imports no torch
    from interp.activations import Activations

WAYS = ("forced", "outcome", "smoothed", "resampled")
# Of a forced label, the share that comes from the next sentence's. At 1 it is the outcome.
CARRIES = (1.0, 0.9, 0.7, 0.5)
# Evenly spaced in arcsine, so equal mass on each point is Jeffreys' prior.
_GRID = np.sin((np.arange(48) + 0.5) / 48 * np.pi / 2) ** 2
_JUMP_RATES = (0.01, 0.03, 0.1, 0.3)


def with_labels(activations: "Activations", way: str) -> "Activations":
    """The same activations, with `label` and `weight` filled in.

    Under `forced` they are the outcomes, until `fit_probe` chooses a blend by held-out outcomes.
    """
    return replace(activations, rows=label_rows(activations.rows, way), labels=way)


def label_rows(rows: pd.DataFrame, way: str, carry: float = 1.0) -> pd.DataFrame:
    """`with_labels` for a rows frame alone."""
    if way not in WAYS:
        raise unknown("way of labelling", way, WAYS)
    total, count, outcome = (rows[name].to_numpy(float) for name in ("total", "count", "outcome"))
    if not ((count == 0) | ((total >= 0) & (total <= count + 1e-6))).all():
        raise ForelensError("A row's total of grades must lie between 0 and its count of rollouts.")
    mean = np.divide(total, count, out=np.full(len(rows), np.nan), where=count > 0).clip(0, 1)

    if way == "resampled" or rows.empty:
        label, weight = mean, count
    elif way == "outcome":
        label, weight = outcome, np.ones(len(rows))
    elif way == "forced":
        label, weight = forced_returns(rows, carry), np.ones(len(rows))
    else:
        label, weight = _smoothed(rows, mean)

    if way in ("resampled", "smoothed"):
        # A prompt's responses all repeat its step 0 and its rollouts, so they share one weight.
        repeated = (rows["step"].to_numpy() == 0) & (count > 0)
        prompts = pd.factorize(rows["prompt"])[0]
        repeats = np.bincount(prompts, repeated)[prompts]
        weight = weight / np.where(repeated, repeats, 1)

    # Once the answer is written, its grade is a fact.
    settled = final_answer_rows(rows) & (count > 0)
    label, weight = np.where(settled, mean, label), np.where(settled, count, weight)
    return rows.assign(label=label, weight=np.where(np.isnan(label), 0.0, weight))


def forced_calibration(rows: pd.DataFrame) -> Platt | None:
    """What turns these rows' forced answers into the rates of their outcomes."""
    forced, outcome = forced_answers(rows), rows["outcome"].to_numpy(float)
    known = ~np.isnan(forced + outcome)
    if not known.any():
        return None
    return Platt.fit(forced[known], outcome[known], response_ids(rows)[known], deviation=RAW)


def forced_returns(rows: pd.DataFrame, carry: float) -> Float[np.ndarray, " row"]:
    """Each row's forced answer, blended with those after it and at last with the outcome.

    An outcome is unbiased but noisy, and a forced answer the reverse. This is the lambda-return
    of temporal-difference learning. A row with no forced answer takes the next row's label.
    """
    label = rows["outcome"].to_numpy(float, copy=True)
    if carry == 1 or (calibration := forced_calibration(rows)) is None:
        return label
    forced, last = calibration(forced_answers(rows)), last_rows(rows)
    following = np.nan
    for row in np.lexsort((rows["step"], response_ids(rows)))[::-1]:
        following = label[row] if last[row] else following
        if not np.isnan(forced[row]):
            following += (1 - carry) * (forced[row] - following)
        label[row] = following
    return label


def _smoothed(rows: pd.DataFrame, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    responses, steps = response_ids(rows), rows["step"].to_numpy()
    outcome = rows["outcome"].to_numpy(float)
    count = np.where(final_answer_rows(rows), 0.0, rows["count"].to_numpy(float))
    resampled = np.bincount(responses, count * (steps > 0))[responses] > 0

    ends = last_rows(rows) & ~np.isnan(outcome)
    total = np.nan_to_num(mean) * count + np.where(ends, outcome, 0)
    seen = count + ends
    order = np.lexsort((steps, responses))
    posterior = np.empty(len(rows))
    posterior[order] = smooth(total[order], seen[order], responses[order])

    # With the outcome as its only observation, a posterior mean would be mostly prior, and a
    # probe would learn that pull toward 0.5. The outcome itself is unbiased.
    label = np.where(resampled, posterior, np.where(count > 0, mean, outcome))
    # Smoothing spreads a response's rollouts over its rows; it adds none.
    per_row = (np.bincount(responses, seen) / np.bincount(responses))[responses]
    return label, np.maximum(np.where(resampled, per_row, count), 1)


def smooth(
    total: Float[np.ndarray, " row"],
    count: Float[np.ndarray, " row"],
    responses: Int[np.ndarray, " row"],
) -> Float[np.ndarray, " row"]:
    """Posterior means of a probability that stays level and sometimes jumps.

    Rows are sorted by response and step. The rate of jumps is the likeliest of a few.
    """
    log_likelihood = np.outer(total, np.log(_GRID)) + np.outer(count - total, np.log1p(-_GRID))
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    # Wave t holds the t-th row of every response, so all responses advance together.
    positions = np.arange(len(total)) - np.searchsorted(responses, responses)
    waves = np.split(np.argsort(positions, kind="stable"), np.cumsum(np.bincount(positions))[:-1])

    def forward(rate: float) -> tuple[float, float, np.ndarray]:
        belief, evidence = np.empty_like(likelihood), 0.0
        for position, wave in enumerate(waves):
            before = belief[wave - 1] if position else 1 / len(_GRID)
            joint = ((1 - rate) * before + rate / len(_GRID)) * likelihood[wave]
            mass = joint.sum(axis=1, keepdims=True)
            belief[wave] = joint / mass
            evidence += np.log(mass).sum()
        return evidence, rate, belief

    _, rate, belief = max(map(forward, _JUMP_RATES), key=lambda fit: fit[0])
    future = np.ones_like(likelihood)
    for wave in reversed(waves[1:]):
        message = future[wave] * likelihood[wave]
        future[wave - 1] = (1 - rate) * message / message.mean(axis=1, keepdims=True) + rate
    posterior = belief * future
    return posterior @ _GRID / posterior.sum(axis=1)
