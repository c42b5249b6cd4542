"""Platt scaling: a line in log-odds that makes probabilities match the rates that follow them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import minimize
from scipy.special import expit, logit

Probabilities = Float[np.ndarray, " row"]

# How far a line's numbers are expected to lie from those that change nothing.
FITTED = 0.5  # for readings that were fitted to these rates, so few responses change little
RAW = 5.0  # for readings that were not, such as forced answers
_SUREST = 1e-6


class Platt(NamedTuple):
    slope: float
    shift: float

    def __call__(self, probabilities: Probabilities) -> Probabilities:
        return expit(self.slope * log_odds(probabilities) + self.shift)

    @staticmethod
    def fit(
        probabilities: Probabilities,
        rates: Probabilities,
        responses: Int[np.ndarray, " row"],
        least_slope: float = 0.0,
        deviation: float = FITTED,
    ) -> "Platt":
        scores = log_odds(probabilities)[:, None]
        return Platt(*_line(scores, rates, responses, (1, 0), deviation, least_slope))


class Joined(NamedTuple):
    """A line through two readings. It starts from the first, and the second can only add."""

    first: float
    second: float
    shift: float

    def __call__(self, first: Probabilities, second: Probabilities) -> Probabilities:
        return expit(self.first * log_odds(first) + self.second * log_odds(second) + self.shift)

    @staticmethod
    def fit(
        first: Probabilities,
        second: Probabilities,
        rates: Probabilities,
        responses: Int[np.ndarray, " row"],
    ) -> "Joined":
        """`first` is calibrated already."""
        scores = np.column_stack([log_odds(first), log_odds(second)])
        level = scores.mean(axis=0) * (0, 1)  # so that adding the second moves no mean
        deviations = np.array([FITTED, 2 * FITTED, FITTED])
        ours, theirs, shift = _line(scores - level, rates, responses, (1, 0, 0), deviations)
        return Joined(ours, theirs, shift - theirs * float(level[1]))


def _line(
    scores: Float[np.ndarray, "row reading"],
    rates: Probabilities,
    responses: Int[np.ndarray, " row"],
    expected: tuple[float, ...],
    deviations: float | np.ndarray,
    least_slope: float = 0.0,
) -> list[float]:
    """The likeliest slopes, and then the shift."""
    # The evidence is one outcome for each response. Rows still count alike: weighing one by
    # its response's final length would use what a live reading cannot know.
    weight = len(np.unique(responses)) / len(scores)
    inputs = np.column_stack([scores, np.ones(len(scores))])

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        mapped, strain = inputs @ line, (line - expected) / deviations
        value = weight * (np.logaddexp(0, mapped) - rates * mapped).sum() + strain @ strain / 2
        return value, weight * (expit(mapped) - rates) @ inputs + strain / deviations

    bounds = [*[(least_slope, None)] * scores.shape[1], (None, None)]
    return minimize(loss, expected, jac=True, bounds=bounds).x.tolist()


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    return logit(probabilities.clip(_SUREST, 1 - _SUREST))
