"""The error that no probe can get under, because its labels are means of a few rollouts."""

import numpy as np
import pandas as pd
from scipy.special import poch
from scipy.stats import binom

from interp.stats.rows import final_answer_rows, labelled
from interp.stats.scores import PARTS, Row, part_weights


def noise_floor(rows: pd.DataFrame) -> dict[str, Row]:
    """By part, the MAE and Brier score that the true probabilities would get on these labels.

    Empty unless the labels are plain means of several rollouts.
    """
    total, count, label = (rows[name].to_numpy(float) for name in ("total", "count", "label"))
    variance = rows["variance"].to_numpy(float)
    noisy = labelled(rows) & ~(final_answer_rows(rows) & (count == 1))
    coin_flips = np.allclose(total[noisy], total[noisy].round(), rtol=0, atol=1e-9)
    label_is_mean = np.allclose(label[noisy] * count[noisy], total[noisy])
    spread_is_known = coin_flips or not np.isnan(variance[noisy]).any()
    if not (label_is_mean and spread_is_known and np.any(count[noisy] > 1)):
        return {}
    floors = {}
    for part, weights in part_weights(rows).items():
        if part in PARTS and weights.any():
            own = noisy & (weights > 0)
            if coin_flips:
                errors = _noise_of_grades(total[own].round(), count[own])
            else:
                errors = _noise_of_odds(variance[own], count[own])
            means = errors @ weights[own] / weights.sum()
            floors[part] = dict(zip(("mae", "brier"), means.tolist(), strict=True))
    return floors


def _noise_of_odds(variance: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Each row's absolute and squared noise, taking the mean of a row's odds to be normal."""
    half = (count - 1) / 2
    # The root of an unbiased variance falls short of the deviation by this factor.
    deviation = np.sqrt(variance) / (poch(half, 0.5) / np.sqrt(half))
    return np.array([deviation * np.sqrt(2 / np.pi / count), variance / count])


def _noise_of_grades(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Each row's absolute and squared noise, under the spread of probabilities that EM finds."""
    if not len(total):
        return np.zeros((2, 0))
    tallies = np.stack([total, count], axis=1)
    pairs, which, repeats = np.unique(tallies, axis=0, return_inverse=True, return_counts=True)
    grid = np.linspace(0, 1, 101)
    likelihood = binom.pmf(pairs[:, :1], pairs[:, 1:], grid)
    prior = np.ones(len(grid))
    for _ in range(500):
        posterior = likelihood * prior
        posterior /= posterior.sum(axis=1, keepdims=True)
        prior = repeats @ posterior
    gaps = np.abs(pairs[:, :1] / pairs[:, 1:] - grid)
    return np.array([(posterior * gaps**power).sum(axis=1)[which] for power in (1, 2)])
