"""Three ways to turn rollouts and outcomes into the label and weight of each row."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from interp.errors import ForelensError, unknown

if TYPE_CHECKING:
    from interp.activations import Activations

WAYS = ("resampled", "smoothed", "outcome")
# Evenly spaced in arcsine, so equal mass on each point is Jeffreys' prior.
_GRID = np.sin((np.arange(48) + 0.5) / 48 * np.pi / 2) ** 2
_JUMP_RATES = (0.01, 0.03, 0.1, 0.3)


def with_labels(activations: "Activations", way: str) -> "Activations":
    """The same activations, with `label` and `weight` filled in."""
    return replace(activations, rows=label_rows(activations.rows, way))


def label_rows(rows: pd.DataFrame, way: str) -> pd.DataFrame:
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
    else:
        label, weight = _smoothed(rows, mean)

    if way != "outcome":
        # A prompt's responses all repeat its step 0 and its rollouts, so they share one weight.
        repeated = (rows["step"].to_numpy() == 0) & (count > 0)
        prompts = pd.factorize(rows["prompt"])[0]
        repeats = np.bincount(prompts, repeated)[prompts]
        weight = weight / np.where(repeated, repeats, 1)

    # Once the answer is written, its grade is a fact.
    settled = final_answer_rows(rows) & (count > 0)
    label, weight = np.where(settled, mean, label), np.where(settled, count, weight)
    return rows.assign(label=label, weight=np.where(np.isnan(label), 0.0, weight))


def labelled(rows: pd.DataFrame) -> Bool[np.ndarray, " row"]:
    """The rows that can be fitted to or scored against."""
    if "label" not in rows or "weight" not in rows:
        raise ForelensError("These rows have no labels yet; fill them in with with_labels.")
    label = rows["label"].to_numpy(float)
    usable = ~np.isnan(label) & (rows["weight"].to_numpy(float) > 0)
    if ((label[usable] < 0) | (label[usable] > 1)).any():
        raise ForelensError("A label is a probability, so it must lie between 0 and 1.")
    return usable


def response_ids(rows: pd.DataFrame) -> Int[np.ndarray, " row"]:
    """Numbers each (prompt, response) from zero, in order of appearance."""
    return rows.groupby(["prompt", "response"], sort=False, observed=True).ngroup().to_numpy()


def last_rows(rows: pd.DataFrame) -> Bool[np.ndarray, " row"]:
    steps = rows["step"]
    return (steps == steps.groupby(response_ids(rows)).transform("max")).to_numpy()


def final_answer_rows(rows: pd.DataFrame) -> Bool[np.ndarray, " row"]:
    """The rows that end an answer. They hold the response's drawn grade, not rollouts."""
    return last_rows(rows) & (rows["part"] == "answer").to_numpy()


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
