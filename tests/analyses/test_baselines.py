import json

import numpy as np
import pytest

from analyses.baselines import bag_of_words, baseline_rows
from analyses.noise_floor import noise_floor
from interp.labels import label_rows
from interp.probe_fit import fit_probe
from tests.planted import splits, trace_rows

TRAIN, VAL, TEST = splits()


def test_baselines_have_the_skill_they_should():
    rows = baseline_rows(TRAIN, VAL, TEST, 1, fit_probe(TRAIN, 1, val=VAL))
    early = {row["baseline"]: row for row in rows if row["part"] == "early"}
    reference = TEST.where(part="early").rows
    assert early["half"]["mae"] == pytest.approx((reference["label"] - 0.5).abs().mean())
    assert early["shuffled"]["mae"] == pytest.approx(early["train_mean"]["mae"], abs=0.015)
    assert early["bag_of_words"]["auroc"] == 0.5
    assert early["prompt_only"]["auroc"] > 0.6 and early["prompt_only"]["within_prompt_r"] is None
    assert early["matched_rows"]["auroc"] > 0.85
    real_floor = (reference["label"] - reference["truth"]).abs().mean()
    assert early["noise_floor"]["mae"] == pytest.approx(real_floor, abs=0.015)
    assert {tuple(row) for row in rows} == {tuple(rows[0])}
    assert json.loads(json.dumps(rows, allow_nan=False)) == rows


def test_words_are_remembered_but_not_foreseen():
    def told(rows):
        said = np.where(rows["outcome"] == 1, "Yes.", "No.")
        return label_rows(rows.assign(text=np.where(rows["step"] == 2, said, "Hm.")), "outcome")

    train, val, test = (told(split.rows) for split in (TRAIN, VAL, TEST))
    predicted = bag_of_words(train, val, test)
    assert np.abs(predicted - test["label"])[test["step"] >= 2].max() < 0.1
    assert np.ptp(predicted[test["step"] < 2]) < 1e-6


def test_the_noise_floor_at_even_odds():
    totals = np.random.default_rng(0).binomial(10, 0.5, (100, 100))
    floor = noise_floor(label_rows(trace_rows(totals, 10), "resampled"))["all"]
    assert floor == pytest.approx({"mae": 0.123, "brier": 0.025}, abs=0.004)


@pytest.mark.parametrize("rollouts", [3, 10])
def test_the_noise_floor_of_a_scaffolds_odds(rollouts):
    rng = np.random.default_rng(0)
    truth = rng.uniform(0.2, 0.8, (100, 50))
    odds = rng.beta(3 * truth, 3 * (1 - truth), (rollouts, *truth.shape))
    rows = trace_rows(odds.sum(0), rollouts).assign(variance=odds.var(0, ddof=1).ravel())
    noise = odds.mean(0) - truth
    assert noise_floor(label_rows(rows, "resampled"))["all"] == pytest.approx(
        {"mae": np.abs(noise).mean(), "brier": (noise**2).mean()}, rel=0.05
    )


def test_no_floor_where_the_noise_is_not_known():
    assert noise_floor(label_rows(trace_rows([4.2, 5.1], 10), "resampled")) == {}
    assert noise_floor(label_rows(TEST.rows, "smoothed")) == {}
    assert noise_floor(label_rows(TEST.rows, "outcome")) == {}
