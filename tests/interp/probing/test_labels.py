from itertools import product

import numpy as np
import pandas as pd
import pytest

from interp.probing import labels
from interp.probing.labels import WAYS, label_rows, smooth
from tests.planted import planted_rows, trace_rows


@pytest.mark.parametrize("way", ["resampled", "smoothed"])
def test_step_zero_weighs_no_more_for_being_repeated(way):
    rows = label_rows(planted_rows(0, prompts=1), way)
    assert rows.query("step == 0")["weight"].sum() == pytest.approx(rows["weight"][1])


@pytest.mark.parametrize("way", WAYS)
def test_the_last_answer_row_takes_the_drawn_grade_not_the_odds(way):
    rows = label_rows(planted_rows(0, prompts=2).assign(outcome=0.3), way).query("step == 4")
    assert rows["label"].tolist() == rows["grade"].tolist()


def test_a_response_without_rollouts():
    rows = trace_rows([0, 0, 0], count=0, outcome=0.8)
    assert label_rows(rows, "resampled")["label"].isna().all()
    for way in ("smoothed", "outcome"):
        assert label_rows(rows, way)["label"].tolist() == [0.8] * 3
        assert label_rows(rows.assign(outcome=np.nan), way)["weight"].tolist() == [0] * 3


def test_smoothing_equals_a_sum_over_every_path(monkeypatch):
    grid, total = np.array([0.1, 0.5, 0.9]), np.array([0, 1.5, 3, 2])
    monkeypatch.setattr(labels, "_GRID", grid)
    monkeypatch.setattr(labels, "_JUMP_RATES", (0.2,))
    paths = np.array(list(product(grid, repeat=4)))
    moves = np.where(np.diff(paths) == 0, 0.8, 0) + 0.2 / 3
    mass = moves.prod(axis=1) * (paths**total * (1 - paths) ** (3 - total)).prod(axis=1)
    found = smooth(np.append([3, 3], total), np.full(6, 3.0), np.array([0, 0, 1, 1, 1, 1]))
    np.testing.assert_allclose(found[2:], mass @ paths / mass.sum())


def test_smoothing_three_rollouts_beats_ten_raw_ones():
    rng = np.random.default_rng(0)
    truth = np.repeat(rng.random((40, 2)), 25, axis=1)
    smoothed = label_rows(trace_rows(rng.binomial(3, truth), 3), "smoothed")["label"]
    assert np.std(smoothed - truth.ravel()) < np.std(rng.binomial(10, truth) / 10 - truth)


def test_the_outcome_is_the_last_observation():
    ends = [label_rows(trace_rows([1, 1], 2, y), "smoothed")["label"][1] for y in (0, np.nan, 1)]
    assert ends[0] < ends[1] == pytest.approx(0.5) and ends[2] > 0.55


def test_forced_labels_are_the_lambda_return_of_the_calibrated_answers():
    rows = trace_rows([[0] * 4] * 2, count=0).assign(
        forced=[0.2, np.nan, 0.7, np.nan, 0.5, 0.4, 0.1, np.nan], outcome=[1.0] * 4 + [0.0] * 4
    )
    first, _, third, *_ = labels.forced_calibration(rows)(rows["forced"].to_numpy())
    carry = 0.5
    later = (1 - carry) * third + carry * 1
    expected = [(1 - carry) * first + carry * later, later, later, 1]
    found = label_rows(rows, "forced")["label"]
    assert found[:4].tolist() == pytest.approx(expected)
    assert found[7] == 0
    assert label_rows(rows[::-1], "forced")["label"].sort_index().equals(found)


def test_without_forced_answers_the_labels_are_the_outcomes():
    rows = planted_rows(0, prompts=3)
    assert label_rows(rows, "forced").equals(label_rows(rows, "outcome"))


def test_forced_labels_tend_to_the_outcomes_as_responses_grow():
    def first_label(responses):
        response, step = np.divmod(np.arange(3 * responses), 3)
        rows = pd.DataFrame({"prompt": "p", "response": response, "step": step})
        useless = rows.assign(forced=np.where(step < 2, 0.5, np.nan), outcome=response % 2)
        return labels.forced_returns(useless.assign(part="early"))[3]

    assert first_label(20) == pytest.approx(0.5 + 0.5 * 0.5**2, abs=0.01)
    assert first_label(2700) == pytest.approx(0.5 + 0.5 * 0.9**2, abs=0.01)
