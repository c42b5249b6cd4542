"""Platt scaling: a line in log-odds that makes probabilities match the rates that follow them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import minimize
from scipy.special import expit, logit

_PRIOR_DEVIATION = 0.5  # of the slope about 1 and the shift about 0, so few responses change little
_SUREST = 1e-6


class Platt(NamedTuple):
    slope: float
    shift: float

    def __call__(self, probabilities: Float[np.ndarray, " row"]) -> Float[np.ndarray, " row"]:
        return expit(self.slope * _log_odds(probabilities) + self.shift)

    @staticmethod
    def fit(
        probabilities: Float[np.ndarray, " row"],
        rates: Float[np.ndarray, " row"],
        responses: Int[np.ndarray, " row"],
        least_slope: float = 0.0,
    ) -> "Platt":
        scores = _log_odds(probabilities)
        # The evidence is one outcome for each response. Rows still count alike: weighing one by
        # its response's final length would use what a live reading cannot know.
        weight = len(np.unique(responses)) / len(scores)

        def loss(line: np.ndarray) -> float:
            mapped = line[0] * scores + line[1]
            prior = np.square((line - (1, 0)) / _PRIOR_DEVIATION).sum() / 2
            return weight * (np.logaddexp(0, mapped) - rates * mapped).sum() + prior

        fitted = minimize(loss, (1, 0), bounds=[(least_slope, None), (None, None)])
        # Rounded, because a probe that differed by rounding would make its steered arms new ones.
        return Platt(*fitted.x.round(2).tolist())


def _log_odds(probabilities: np.ndarray) -> np.ndarray:
    return logit(probabilities.clip(_SUREST, 1 - _SUREST))
