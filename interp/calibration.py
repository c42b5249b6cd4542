"""Making a probe's readings match the rates that follow them, on prompts it was not fitted to."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import logit

from interp.activations import Activations
from interp.labels import response_ids
from interp.probe_fit import validation_rows
from interp.probes import Probe

_PRIOR_DEVIATION = 0.5  # of the slope about 1 and the shift about 0, so few prompts change little
_LEAST_SLOPE = 0.1


def calibrated(probe: Probe, val: Activations) -> Probe:
    """Platt scaling, late in the reasoning: the last choices there are what set FPCG's rate."""
    keep = validation_rows(val.rows, "prediction")
    late = keep & (val.rows["part"] == "late").to_numpy()
    val = val.select(late if late.any() else keep)
    scores, labels = logit(probe.predict(val).clip(1e-6, 1 - 1e-6)), val.rows["label"].to_numpy()
    responses = response_ids(val.rows)
    weights = 1 / np.bincount(responses)[responses]  # a response counts once, however long

    def loss(line: np.ndarray) -> float:
        mapped = line[0] * scores + line[1]
        prior = np.square((line - (1, 0)) / _PRIOR_DEVIATION).sum() / 2
        return weights @ (np.logaddexp(0, mapped) - labels * mapped) + prior

    # Rounded, because a probe that differed by rounding would make its steered arms new ones.
    fitted = minimize(loss, (1, 0), bounds=[(_LEAST_SLOPE, None), (None, None)])
    slope, shift = fitted.x.round(2).tolist()
    read_out = {
        "weight": slope * probe.weights["weight"],
        "bias": slope * probe.weights["bias"] + shift,
    }
    return replace(probe, weights={**probe.weights, **read_out})
