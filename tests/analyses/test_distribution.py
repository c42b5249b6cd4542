import json

import numpy as np
import pandas as pd
import pytest

from analyses.distribution import behavior_distribution
from analyses.trajectories import trajectory
from tests.planted import planted_rows, trace_rows


@pytest.mark.parametrize(("steps", "rollouts"), [(4, 10), (60, 10), (60, 30)])
def test_flat_trajectories_seldom_jump(steps, rollouts):
    totals = np.random.default_rng(0).binomial(rollouts, 0.5, (300, steps))
    assert trajectory(trace_rows(totals, rollouts)).groupby("prompt")["jump"].any().mean() <= 0.05


def test_a_lasting_shift_is_found_where_it_is():
    totals = np.random.default_rng(0).binomial(10, np.repeat([0.3, 0.8], 20), (50, 40))
    jumps = trajectory(trace_rows(totals, 10)).query("jump")
    assert jumps["prompt"].nunique() == 50 and (jumps["step"] == 20).mean() > 0.7


def test_a_spike_is_two_jumps():
    found = trajectory(trace_rows([1] * 30 + [29] + [1] * 30, 30))
    assert found.query("jump")["step"].tolist() == [30, 31]


@pytest.mark.parametrize(
    ("totals", "grade", "step"),
    [
        ([5, 5, 10, 10, 10, 8, 10], 1, 2),
        ([0, 0, 0], 0, 0),
        ([9.5, 9.6, 9.9], 1, 0),
        ([10] * 20 + [2, 10, 10], 1, 21),
        ([5, 6, 5], 1, np.nan),
        ([10, 10, 10], np.nan, np.nan),
    ],
)
def test_commit_step(totals, grade, step):
    np.testing.assert_equal(trajectory(trace_rows(totals, 10, grade))["commit_step"][0], step)


def test_an_undecided_response_commits_with_its_answer():
    rows = planted_rows(0, prompts=1, responses=2)
    rows.loc[rows["step"] < 4, "total"] = 5
    rows.loc[(rows["response"] == 1) & rows["step"].between(1, 3), ["total", "count"]] = 0
    found = trajectory(rows)
    assert found["low"][4] == found["high"][4] == found["grade"][4]
    commit = behavior_distribution(rows)["commit"]
    assert (commit["responses"], commit["position"]) == (1, 1)
    assert commit["by_part"][-1]["responses"] == commit["histogram"][-1]["responses"] == 1


def test_uncertain_prompts_are_those_whose_graded_responses_disagree():
    grades = {"a": [1, 0, 1], "b": [1, 1, np.nan], "c": [0, np.nan, np.nan], "d": [np.nan] * 3}
    rows = pd.concat(
        trace_rows([0, 0], 0, grade).assign(prompt=prompt, group=prompt, response=response)
        for prompt, drawn in grades.items()
        for response, grade in enumerate(drawn)
    )
    found = behavior_distribution(rows)
    assert [row["uncertain"] for row in found["per_prompt"]] == [True, False, None, None]
    assert (found["uncertain"], found["judged_prompts"], found["ungradable"]) == (0.5, 2, 0.5)
    assert found["rate"] == pytest.approx((2 / 3 + 1 + 0) / 3)
    assert json.loads(json.dumps(found, allow_nan=False)) == found
