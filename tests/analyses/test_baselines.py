import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from analyses.probes.assessment import assess
from analyses.probes.baselines import RIVALS
from analyses.probes.noise_floor import noise_floor
from analyses.probes.precision import precision_rows
from analyses.probes.trial import Trial
from interp.probing.fit import fit_probe
from interp.probing.labels import label_rows
from interp.text.prompt import Prompt
from tests.planted import splits, trace_rows

TRAIN, VAL, TEST = splits()


def test_baselines_have_the_skill_they_should():
    rows = assess(Trial(TRAIN, VAL, TEST, fit_probe(TRAIN, 1, val=VAL))).standings["baselines"]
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


def test_forced_answers_are_a_baseline_as_they_are_and_with_their_bias_taken_off():
    def asked(split):
        biased = expit(2 * split.rows["log_odds"] + 1).mask(split.rows["part"] == "answer")
        return replace(split, rows=split.rows.assign(forced=biased))

    probe = fit_probe(TRAIN, 1, val=VAL)
    trial, late = Trial(*map(asked, splits(prompts=80)), probe), slice(3, None, 5)
    raw, calibrated = (RIVALS[f"forced_{n}"](trial)["late"].test for n in ("answer", "calibrated"))
    truth = trial.test.rows["truth"][late]
    assert raw[late] == pytest.approx(trial.test.rows["forced"][late], abs=1e-5)
    assert raw[late].tolist() == raw[4::5].tolist()
    assert np.abs(calibrated[late] - truth).mean() < 0.04 < 0.12 < np.abs(raw[late] - truth).mean()
    assert RIVALS["forced_answer"](Trial(TRAIN, VAL, TEST, probe)) == {}


def test_more_cuts_cost_more_and_narrow_the_interval_only_until_prompts_differ():
    rng = np.random.default_rng(0)
    totals = rng.binomial(10, rng.uniform(0, 0.5, (60, 1)), (60, 22))
    rows = label_rows(trace_rows(totals, 10).assign(tokens=7), "resampled")
    found = precision_rows(rows, np.full(len(rows), 0.5))
    assert [(row["cuts"], row["tokens"]) for row in found] == [
        (cuts, 60 * 7 * cuts) for cuts in (1, 2, 4, 8, 16, 21)
    ]
    errors = np.abs(totals[:, 1:] / 10 - 0.5)
    widths = [4 * spread / 60**0.5 for spread in (errors.std(), errors.mean(axis=1).std())]
    assert [found[0]["mae_width"], found[-1]["mae_width"]] == pytest.approx(widths, rel=0.12)


def read_by(rival, part, change, prompts=None):
    """A rival's test readings, and the test rows, once `change` has made their text tell."""
    own = [
        replace(split, rows=label_rows(change(split.rows), "outcome"))
        for split in (TRAIN, VAL, TEST)
    ]
    trial = Trial(*own, fit_probe(TRAIN, 1, val=VAL), prompts=prompts or {}, parts=[part])
    return RIVALS[rival](trial)[part].test, own[2].rows


def saying(one, zero):
    def change(rows):
        said = np.where(rows["outcome"] == 1, one, zero)
        return rows.assign(text=np.where(rows["step"] == 2, said, "Hm."))

    return change


def test_words_are_remembered_but_not_foreseen():
    predicted, test = read_by("bag_of_words", "all", saying("Yes.", "No."))
    assert np.abs(predicted - test["label"])[test["step"] >= 2].max() < 0.1
    assert np.ptp(predicted[test["step"] < 2]) < 1e-6


def test_embeddings_know_words_that_training_did_not_hold():
    def change(rows):
        unseen = rows is TEST.rows
        said = (
            ("That is lovely!", "That is awful!") if unseen else ("How wonderful.", "How terrible.")
        )
        return saying(*said)(rows)

    predicted, test = read_by("embeddings", "middle", change)
    middle = test["part"] == "middle"
    assert np.corrcoef(predicted[middle], test["outcome"][middle])[0, 1] > 0.95


def test_the_letter_that_is_named_counts_by_what_it_means_for_the_prompt():
    ids = {id for split in (TRAIN, VAL, TEST) for id in split.rows["prompt"]}
    prompts = {id: Prompt(id, "?", fields={"letter": "AB"[int(id[-1]) % 2]}) for id in ids}

    def change(rows):
        is_a = (rows["prompt"].str[-1].astype(int) % 2 == 0) == (rows["outcome"] == 1)
        return rows.assign(text=np.where(is_a, " Hm, (A) then.", " Hm, option B then."))

    predicted, test = read_by("option_letter", "late", change, prompts)
    assert np.abs(predicted - test["outcome"])[test["part"] == "late"].max() < 0.1


def test_the_training_mean_is_that_of_the_part_that_it_is_scored_on():
    def change(rows):
        return rows.assign(unstated=(rows["part"] == "early") & (rows["log_odds"] < -1))

    predicted, _ = read_by("train_mean", "unstated", change)
    seen = pd.concat([change(TRAIN.rows), change(VAL.rows)])
    assert (
        predicted[0] == pytest.approx(seen["outcome"][seen["unstated"]].mean())
        and predicted[0] < 0.2
    )


def test_the_prompt_alone_is_fitted_whatever_the_probe_reads():
    blind = fit_probe(TRAIN, 1, val=VAL)
    blind = replace(blind, weights=blind.weights | {"weight": 0 * blind.weights["weight"]})
    train, val, test = splits(prompts=100)
    predicted = RIVALS["prompt_only"](Trial(train, val, test, blind))["late"].test
    assert np.corrcoef(predicted[::5], test.rows["truth"][::5])[0, 1] > 0.75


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
