"""Making a probe's readings match the rates that follow them, on prompts it was not fitted to."""

import numpy as np
import torch

from interp.activations import Activations
from interp.probing.fit import validation_rows
from interp.probing.labels import forced_calibration
from interp.probing.probes import Probe
from interp.stats.platt import Joined, Platt
from interp.stats.rows import forced_answers, graded_in, response_ids

_LEAST_SLOPE = 0.1
_DIGITS = 2  # a probe that differed by rounding would make its steered arms new ones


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
    line = Platt.fit(probe.predict(val), rates, response_ids(val.rows), _LEAST_SLOPE)
    slope, shift = np.round(line, _DIGITS).tolist()
    read_out = {
        "weight": slope * probe.weights["weight"],
        "bias": slope * probe.weights["bias"] + shift,
    }
    if probe.uses_forced_answers:  # its second input is now scaled already
        forced, own, before = probe.weights["joined"].tolist()
        read_out["joined"] = torch.tensor([slope * forced, own, slope * before + shift * (1 - own)])
    return probe.with_weights({**probe.weights, **read_out})


def with_forced_answers(probe: Probe, train: Activations, val: Activations) -> Probe:
    """A probe that starts from the calibrated forced answer, and adds what validation bears out.

    It is returned as it is if there are no forced answers.
    """
    val = val.select(graded_in(val.rows, "reasoning") & ~np.isnan(forced_answers(val.rows)))
    if not len(val) or (first := forced_calibration(train.rows)) is None:
        return probe
    outcomes, responses = val.rows["outcome"].to_numpy(float), response_ids(val.rows)
    line = Joined.fit(first(forced_answers(val.rows)), probe.predict(val), outcomes, responses)
    joined = line.first * first.slope, line.second, line.first * first.shift + line.shift
    weights = torch.tensor(joined).round(decimals=_DIGITS)
    return probe.with_weights({**probe.weights, "joined": weights})
