import json

import numpy as np
import pandas as pd
import pytest

from analyses.report.findings import about_behavior
from analyses.sentences.distribution import behavior_distribution
from analyses.sentences.trajectories import trajectory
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


def test_only_a_response_resampled_at_every_step_jumps_or_commits():
    rows = trace_rows([[0, 0, 0, 30, 30, 30]] * 3, 30, 1).assign(drawn=30)
    rows.loc[(rows["prompt"] == 1) & (rows["step"] == 1), "count"] = 0  # all ungradable
    rows.loc[(rows["prompt"] == 2) & rows["step"].isin([2, 3]), ["count", "drawn"]] = 0
    found = trajectory(rows)
    assert found.query("jump")[["prompt", "step"]].values.tolist() == [[0, 3], [1, 3]]
    np.testing.assert_equal(found["commit_step"][::6].tolist(), [3, 3, np.nan])
    np.testing.assert_equal(found["probability"][-6:].tolist(), [0, 0, np.nan, np.nan, 1, 1])
    jumps = behavior_distribution(rows)["jumps"]
    assert (jumps["responses"], jumps["share"]) == (2, 1)


def test_a_mean_of_odds_is_told_from_the_share_graded_1():
    rows = trace_rows(np.zeros((4, 2)), 0).assign(outcome=0.55, grade=np.repeat([1, 0, 0, 1], 2))
    found = behavior_distribution(rows)
    assert (found["rate"], found["ones"], found["graded"]) == pytest.approx((0.55, 2, 4))
    assert found["from_odds"]
    assert not behavior_distribution(rows.assign(outcome=rows["grade"]))["from_odds"]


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


@pytest.mark.parametrize(
    ("odds", "said"),
    [
        (None, "in 2 of 4 graded responses (50%). The rate, 67%, gives each prompt the same"),
        (0.55, "in 2 of 4 graded responses (50%). The rate, 55%, is the mean of its odds"),
    ],
)
def test_the_finding_says_what_each_number_is(odds, said):
    rows = trace_rows(np.full((4, 3), 5), 10)
    place = pd.factorize(rows["prompt"])[0]
    grades, prompts = np.array([1.0, 0, 0, 1])[place], np.array(list("aaab"))[place]
    rows = rows.assign(prompt=prompts, group=prompts, response=place, grade=grades)
    found = behavior_distribution(rows.assign(outcome=odds or grades))
    assert said in about_behavior({"meaning": "agrees", "distribution": found})
