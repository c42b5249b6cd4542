import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from interp.errors import ForelensError
from interp.probing.labels import label_rows
from interp.stats import scores
from interp.stats.scores import Scorer, score_predictions, within_prompt_correlation
from tests.planted import planted_rows, trace_rows

ROWS = label_rows(planted_rows(0), "resampled")
NOISE = np.random.default_rng(0).normal(0, 0.2, len(ROWS))
PREDICTED = (ROWS["truth"] + NOISE).clip(0, 1).round(1)  # rounded, to make ties


def test_metrics_match_scikit_learn_and_pandas():
    for row in score_predictions(ROWS.assign(unstated=ROWS["step"].isin([1, 2])), PREDICTED):
        steps = {
            "unstated": (1, 2),
            "early": 1,
            "middle": 2,
            "late": 3,
            "reasoning": (1, 3),
            "answer": 4,
            "all": (0, 4),
        }
        part = ROWS.assign(p=PREDICTED)[
            ROWS["step"].between(*np.broadcast_to(steps[row["part"]], 2))
        ]
        columns = ["p", "label", "outcome"]
        centred = part[columns] - part.groupby("prompt")[columns].transform("mean")
        gaps = (part["p"] - part["label"]).groupby((part["p"] * 10).astype(int).clip(upper=9)).sum()
        expected = {
            "mae": metrics.mean_absolute_error(part["label"], part["p"]),
            "brier": metrics.mean_squared_error(part["label"], part["p"]),
            "accuracy": metrics.accuracy_score(part["label"] > 0.5, part["p"] > 0.5),
            "auroc": metrics.roc_auc_score(part["label"] > 0.5, part["p"]),
            "calibration": gaps.abs().sum() / len(part),
            "within_prompt_r": centred["p"].corr(centred["label"]),
            "outcome_brier": metrics.brier_score_loss(part["outcome"], part["p"]),
            "outcome_r": centred["p"].corr(centred["outcome"]),
        }
        assert row["rows"] == len(part)
        for name, value in expected.items():
            assert row[name] == pytest.approx(value)
            assert row[f"{name}_low"] <= row[name] <= row[f"{name}_high"]


def test_repeating_responses_does_not_narrow_an_interval():
    doubled = pd.concat([ROWS, ROWS.assign(response=ROWS["response"] + 100)])
    once, twice = score_predictions(ROWS, PREDICTED), score_predictions(doubled, [*PREDICTED] * 2)
    assert twice[-1] == pytest.approx(once[-1] | {"rows": 2 * len(ROWS)})


def test_all_covers_only_resampled_responses_and_outcome_r_covers_every_one():
    rows = planted_rows(0)
    rows.loc[(rows["response"] > 0) & rows["step"].between(1, 3), ["total", "count"]] = 0
    found = score_predictions(label_rows(rows, "resampled"), PREDICTED)
    assert [row["rows"] for row in found] == [30, 30, 30, 90, 0, 180, 150]
    assert found[0]["within_prompt_r"] is None
    assert found[0]["outcome_r"] == score_predictions(ROWS, PREDICTED)[0]["outcome_r"]


@pytest.mark.parametrize("cuts", [[2, 7], [1, 2, 3, 4, 9]])
def test_a_few_cuts_score_as_all_the_steps_that_they_stand_for(cuts):
    rng = np.random.default_rng(0)
    # Labels and predictions are level within a part, so any cut of it tells all.
    totals, predicted = (rng.integers(0, 11, (8, 3)).repeat([1, 4, 6], axis=1) for _ in range(2))
    rows, predicted = trace_rows(totals, 10), predicted.ravel() / 10
    rows.loc[rows["step"] > 4, "part"] = "late"
    uncut = (rows["prompt"] > 0) & ~rows["step"].isin([0, *cuts])  # one response stays whole
    few = rows.assign(count=rows["count"].mask(uncut, 0))
    whole, cut = (score_predictions(label_rows(r, "resampled"), predicted) for r in (rows, few))
    assert cut[-1] == pytest.approx(whole[-1] | {"rows": (~uncut).sum()})


def test_what_is_undefined_is_none():
    early = ROWS[ROWS["part"] == "early"]
    found = score_predictions(early, np.full(len(early), 0.3))
    assert (found[0]["auroc"], found[0]["within_prompt_r"]) == (0.5, None)
    assert (found[4]["rows"], found[4]["mae"], found[4]["mae_low"]) == (0, None, None)


def test_a_correlation_has_an_interval_only_where_it_holds_the_truth():
    rng = np.random.default_rng(0)

    def correlation(disagreeing, prompts):
        prompt, response = np.divmod(np.arange(2 * prompts), 2)
        label = response * (prompt < disagreeing)
        rows = pd.DataFrame({"prompt": prompt, "group": prompt, "label": label})
        return within_prompt_correlation(rows, 0.6 * label + rng.normal(0, 0.3, len(rows)))

    few = correlation(2, 20)
    assert few.value is not None and (few.low, few.high) == (None, None)
    truth, found = correlation(400, 2000).value, [correlation(4, 20) for _ in range(200)]
    assert np.mean([one.low <= truth <= one.high for one in found]) > 0.9


def test_a_paired_difference_is_tighter_than_either_score():
    scorer = Scorer(ROWS)
    first, second = scorer.score(PREDICTED)[-1], scorer.score(PREDICTED * 0.98)[-1]
    gap = scorer.difference(PREDICTED, PREDICTED * 0.98)[-1]
    assert gap["mae"] == pytest.approx(first["mae"] - second["mae"])
    assert gap["mae_high"] - gap["mae_low"] < (first["mae_high"] - first["mae_low"]) / 3


def test_the_truth_is_reliable():
    curve = Scorer(ROWS).reliability(ROWS["truth"])
    assert sum(row["rows"] for row in curve) == len(ROWS)
    assert max(abs(row["predicted"] - row["observed"]) for row in curve) < 0.08


@pytest.mark.parametrize("bad", [PREDICTED[1:], PREDICTED + 1, PREDICTED * np.nan])
def test_bad_predictions_are_refused(bad):
    with pytest.raises(ForelensError, match="rediction"):
        score_predictions(ROWS, bad)


def test_scoring_needs_no_torch():
    code = "import sys, analyses.report.report; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_an_auroc_over_thousands_of_prompts_is_the_same_by_either_way(monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=1500).astype(float)
    predicted = (0.3 * labels + 0.7 * rng.random(1500)).round(1)
    rows = trace_rows(labels.reshape(750, 2), 1).assign(label=labels, weight=1.0)
    [found] = Scorer(rows).score(predicted, ["all"])
    assert found["auroc"] == pytest.approx(metrics.roc_auc_score(labels, predicted))
    monkeypatch.setattr(scores._Sample, "_wins_by_rank", scores._Sample._wins_by_group)
    assert Scorer(rows).score(predicted, ["all"]) == [pytest.approx(found)]
