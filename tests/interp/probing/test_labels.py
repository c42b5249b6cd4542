from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from scipy.special import expit

from interp.probing import labels
from interp.probing.calibration import calibrated, with_forced_answers
from interp.probing.fit import fit_probe
from interp.probing.labels import WAYS, label_rows, smooth, with_labels
from tests.planted import from_tensors, planted_rows, trace_rows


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
    found = label_rows(rows, "forced", carry)["label"]
    assert found[:4].tolist() == pytest.approx(expected)
    assert found[7] == 0
    backwards = label_rows(rows[::-1], "forced", carry)["label"]
    assert backwards.to_dict() == pytest.approx(found.to_dict(), abs=1e-12)


def test_without_forced_answers_the_labels_are_the_outcomes():
    rows = planted_rows(0, prompts=3)
    assert label_rows(rows, "forced").equals(label_rows(rows, "outcome"))


def long_responses(seed, count, telling, noise=0.3, width=8):
    """Twenty sentences whose activations hold the truth. Forced answers do from step `telling`."""
    rng = np.random.default_rng(seed)
    odds = 1.5 * rng.normal(size=count)
    rows = trace_rows(np.zeros((count, 21)), count=0)
    own = odds[rows["prompt"]]
    rows = rows.assign(
        truth=expit(own),
        outcome=(rng.random(count) < expit(odds))[rows["prompt"]].astype(float),
        forced=expit(own * (rows["step"] >= telling)),
    )
    values = rng.normal(size=(count, width))[rows["prompt"]]
    values[:, 0] = own + noise * rng.normal(size=len(rows))
    return with_labels(from_tensors(rows, {0: torch.tensor(values).float()}), "forced")


def error_of(probe, test):
    return np.abs(probe.predict(test) - test.rows["truth"]).mean()


def test_held_out_outcomes_choose_the_blend():
    train, val, test = (long_responses(seed, 300, telling=20) for seed in range(3))
    chosen, even = fit_probe(train, 0, val=val), fit_probe(train, 0, val=val, carries=[0.5])
    assert chosen.settings["carry"] == 1 and error_of(chosen, test) < 0.08 < 0.15 < error_of(
        even, test
    )

    train, val, test = (long_responses(s, n, 0, width=40) for s, n in enumerate((80, 200, 200)))
    chosen, outcomes = fit_probe(train, 0, val=val), fit_probe(train, 0, val=val, carries=[1])
    assert chosen.settings["carry"] < 1 and error_of(chosen, test) < 0.7 * error_of(outcomes, test)


def test_a_users_own_labels_are_never_blended():
    train = long_responses(0, 50, telling=0)
    opposite = replace(train, rows=train.rows.assign(label=1 - train.rows["label"]))
    probe = fit_probe(opposite, 0)
    assert "carry" not in probe.settings and probe.direction[0] < 0


@pytest.mark.parametrize(("telling", "noise"), [(0, 30), (21, 0.3)])
def test_a_probe_that_starts_from_the_forced_answer_is_as_good_as_the_better_of_the_two(
    telling, noise
):
    train, val, test = (long_responses(seed, 300, telling, noise) for seed in range(3))
    joined = with_forced_answers(fit_probe(train, 0, val=val), train, val)
    assert error_of(joined, test) < 0.08

    rescaled = calibrated(joined, val)
    before, after = (np.log(p / (1 - p)) for p in (own.predict(test) for own in (joined, rescaled)))
    assert np.corrcoef(before, after)[0, 1] == pytest.approx(1)
