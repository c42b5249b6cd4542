"""Rare behaviours: their digits, and sampling until there are enough of them."""

from itertools import product
from math import prod
from types import SimpleNamespace

import numpy as np
import pytest

from analyses import Study, compare_runs
from analyses.report.findings import about_behavior, percent, points, share
from analyses.run.rounds import rounds_for
from analyses.run.splits import SPLITS


def test_a_small_rate_has_its_digits():
    assert share({"rate": 0.0017, "low": 0.00034, "high": 0.0121}, "rate") == "0.17% (0.034 to 1.2)"
    assert share({"rate": 0.0, "low": 0.0, "high": 0.0018}, "rate") == "0% (0 to 0.18)"
    assert share({"rate": 0.73, "low": 0.004, "high": 0.9935}, "rate") == "73% (0 to 99)"
    assert (
        points({"gap": -0.002, "gap_low": -0.006, "gap_high": 0.03}, "gap")
        == "-0.2 points (-0.6 to +3)"
    )
    assert list(map(percent, [0.9983, 0.01, 1, 0.5, 1e-12])) == ["99.83", "1", "100", "50", "0"]


@pytest.mark.parametrize("positives", [1, 2, 3])
def test_the_rate_without_the_last_round_is_unbiased_exactly(positives):
    chances, planned, most = {"a": 0.1, "b": 0.3}, {"a": 1, "b": 2}, 5
    cells = [(id, n) for id in chances for n in range(planned[id] + most - 2)]
    ours = naive = 0.0
    for grades in product((0, 1), repeat=len(cells)):
        drawn = dict(zip(cells, grades, strict=True))
        weight = prod(chances[id] if one else 1 - chances[id] for (id, _), one in drawn.items())
        stored = {key: SimpleNamespace(grade=one, pending=False) for key, one in drawn.items()}
        extra = rounds_for(positives, most, planned, stored).extra
        without, whole = (
            np.mean([np.mean([drawn[id, n] for n in range(planned[id] + more)]) for id in chances])
            for more in (max(0, extra - 1), extra)
        )
        ours, naive = ours + weight * without, naive + weight * whole
    assert ours == pytest.approx(0.2) and naive > 0.21


def test_sampling_goes_on_until_it_has_them_and_can_be_undone(tmp_path, small):
    study = Study(tmp_path, **small | {"responses": 1, "rollouts": 0, "positives": 60})
    study.sample()
    traces, data = study.work.run.stored_traces(*SPLITS), study.report().data
    last = max(trace.response for trace in traces)
    earlier = [trace.grade for trace in traces if trace.response < last]
    assert len(traces) == 21 * (last + 1) and sum(earlier) < 60 <= data["distribution"]["ones"]
    assert data["distribution"]["rate"] == pytest.approx(np.mean(earlier))
    assert "leaves out each prompt's last response" in about_behavior(data) and not data["notes"]
    assert compare_runs(tmp_path, tmp_path)["difference"][1] == 0

    limited = Study(tmp_path, positives=10**4, most_responses=last + 2)
    limited.sample()
    assert "of the 10,000 positives were found" in limited.report().data["notes"][0]
    assert Study(tmp_path, positives="default").report().data["distribution"]["responses"] == 21
