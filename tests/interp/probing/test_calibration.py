from dataclasses import replace

import numpy as np
import pytest

from interp.probing.calibration import calibrated
from interp.probing.fit import fit_probe
from tests.planted import SIGNAL_LAYER, splits


@pytest.mark.parametrize("architecture", ["linear", "mlp"])
def test_a_timid_and_biased_probe_is_brought_back_to_the_truth(architecture):
    train, val, test = splits(prompts=60)
    probe = fit_probe(train, SIGNAL_LAYER, val=val, architecture=architecture)
    read_out = {"weight": probe.weights["weight"] * 0.6, "bias": probe.weights["bias"] - 0.7}
    timid, late = replace(probe, weights=probe.weights | read_out), test.where(part="late")

    def rate_where_it_reads_a_half(one):
        return late.rows["truth"][np.abs(one.predict(late) - 0.5) < 0.1].mean()

    assert rate_where_it_reads_a_half(timid) > 0.65
    assert rate_where_it_reads_a_half(calibrated(timid, val)) == pytest.approx(0.5, abs=0.05)


def test_calibration_does_not_know_how_long_a_response_will_be():
    train, val, _ = splits()
    probe = fit_probe(train, SIGNAL_LAYER, val=val)
    # The same prefixes, had every response gone on to be three times as long.
    longer = val.rows.assign(part=val.rows["part"].replace(["middle", "late"], "early"))
    assert calibrated(probe, replace(val, rows=longer)).digest == calibrated(probe, val).digest
