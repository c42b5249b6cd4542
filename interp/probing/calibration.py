"""Making a probe's readings match the rates that follow them, on prompts it was not fitted to."""

from dataclasses import replace

import numpy as np

from interp.activations import Activations
from interp.probing.fit import validation_rows
from interp.probing.probes import Probe
from interp.stats.platt import Platt
from interp.stats.rows import response_ids

_LEAST_SLOPE = 0.1


def calibrated(probe: Probe, val: Activations) -> Probe:
    """Platt scaling, far into the reasoning: the last choices there are what set FPCG's rate.

    How far is told by the step alone, as a live probe cannot know how long a response will be.
    """
    keep, steps = validation_rows(val.rows, "prediction"), val.rows["step"].to_numpy()
    reasoning = steps[keep & (steps > 0)]
    if len(reasoning):
        keep = keep & (steps >= np.quantile(reasoning, 0.7, method="lower"))
    val = val.select(keep)
    rates = val.rows["label"].to_numpy(float)
    slope, shift = Platt.fit(probe.predict(val), rates, response_ids(val.rows), _LEAST_SLOPE)
    read_out = {
        "weight": slope * probe.weights["weight"],
        "bias": slope * probe.weights["bias"] + shift,
    }
    return replace(probe, weights={**probe.weights, **read_out})
