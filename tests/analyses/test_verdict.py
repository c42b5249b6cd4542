"""The verdict, in worlds where the right one is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from analyses import Report, Study
from analyses.explorer.overview import overview
from analyses.probes import text_features
from analyses.report import probe_findings
from analyses.report.findings import find
from analyses.report.verdict import verdict
from interp import ForelensError, custom_behavior
from tests import tiny, worlds
from tests.worlds import findings, splits_of

KNOWING = worlds.the_activations_know_early


def verdict_of(splits):
    return verdict(findings(*splits, parts=["unstated"]))


def changed(splits, **columns):
    return [replace(split, rows=split.rows.assign(**columns)) for split in splits]


@pytest.mark.parametrize(
    "world", [worlds.only_the_prompt_decides, worlds.only_the_stated_text_decides]
)
def test_it_seldom_says_yes_where_nothing_is_known_early(world):
    found = [verdict_of(splits_of(world, seed))["predicts"] for seed in range(20)]
    assert found.count(True) <= 1 < found.count(False)


def test_it_mostly_says_yes_where_the_activations_know_early():
    found = [verdict_of(splits_of(KNOWING, seed)) for seed in range(8)]
    assert sum(one["predicts"] is True for one in found) >= 7
    assert found[0]["text"].startswith("Yes.") and "It adds to that rival" in found[0]["text"]


def test_it_is_not_yes_where_the_length_may_correlate_as_well():
    data = findings(*splits_of(KNOWING, 0), parts=["unstated"])
    assert verdict(data)["predicts"] is True
    find(data["comparisons"], rival="length", part="unstated")["outcome_r_low"] = -0.01
    assert verdict(data)["predicts"] is None and "the length so far" in verdict(data)["text"]


def test_a_probe_that_knows_no_more_than_the_forced_answer_does_not_pass():
    def asked(split):
        hidden = split.layer(0)[:, :2].double().numpy() @ (1 / 3, 1)
        forced = np.where(split.rows["part"] == "answer", np.nan, expit(3 * hidden + 2))
        return replace(split, rows=split.rows.assign(forced=forced))

    found = verdict_of(map(asked, splits_of(KNOWING, 0)))
    assert found["predicts"] is not True
    assert "best rival, 'forced answer, calibrated'" in found["text"]
    assert "together they gain 0.00" in found["text"]


def test_without_evidence_it_cannot_tell_and_says_why():
    train, val, test = splits = splits_of(KNOWING, 0)
    [never] = changed([test], outcome=0.0, label=0.0, total=0.0)
    blind = [replace(own, rows=own.rows.drop(columns=["stated", "unstated"])) for own in splits]
    reasons = {
        "cannot be told from detection": blind,
        "has a sentence before it states": changed(splits, unstated=False),
        "0 show the behaviour": (train, val, never),
        "one response to each test prompt": (train, val, test.where(response=0)),
    }
    for reason, own in reasons.items():
        found = verdict_of(own)
        assert found["predicts"] is None and reason in found["text"]
    assert "too few prompts" in probe_findings.about_learning(findings(train, val, never))


def test_it_says_no_where_no_prompts_responses_differ():
    found = verdict_of(splits_of(lambda rng, lean: (lean > 0, worlds.SENTENCES, 0.0), 0))
    assert found == {
        "predicts": False,
        "text": "No. The responses to each test prompt all agree, so the prompt alone decides.",
    }


def test_it_is_never_yes_without_the_embeddings_and_tries_them_again(tmp_path, small, monkeypatch):
    def offline():
        raise ForelensError("Cannot load the sentence encoder.")

    study = Study(tmp_path, **small | {"rollouts": 0})
    with monkeypatch.context() as patch:
        patch.setattr(text_features, "_encoder", offline)
        found = verdict_of(splits_of(KNOWING, 0))
        assert "Cannot load the sentence encoder." in study.probe()["notes"]
    assert found["predicts"] is None and "'text embeddings' could not be fitted" in found["text"]
    assert "embeddings" in study.probe()["evidence"]["rivals"]


def test_one_rule_has_one_verdict_as_a_pattern_and_as_a_function(tmp_path, toy_model):
    (tmp_path / "prompts.txt").write_text("\n".join(prompts := tiny.toy_prompts(40)))
    grader = '[grader]\nkind = "regex"\npattern = "up"\n'
    (file := tmp_path / "up.toml").write_text(f'meaning = "m"\nprompts = "prompts.txt"\n{grader}')
    function = custom_behavior("up", "m", prompts, lambda _, answer: "up" in answer)
    sizes = {"train": 16, "val": 8, "test": 12, "responses": 4, "rollouts": 0, "max_tokens": 20}
    found = []
    for name, behavior in ("pattern", file), ("function", function):
        study = Study(tmp_path / name, toy_model, behavior, format="none", layers=1, **sizes)
        study.probe()
        found.append(study.report().data)
        assert study.settings.labels == found[-1]["fitted"]["labels"] == "outcome"
    assert found[0]["verdict"] == found[1]["verdict"] and found[0]["probes"] == found[1]["probes"]
    assert found[0]["verdict"]["predicts"] is not True

    rows = Study(tmp_path / "function").activations("test").rows  # without the function
    said = rows["text"].str.contains("up").groupby([rows["prompt"], rows["response"]]).cummax()
    assert rows["unstated"].tolist() == (~said & (rows["step"] > 0)).tolist()


def test_the_overview_names_the_verdicts_best_rival(finished):
    gap = {"part": "unstated", "outcome_brier_low": -0.1, "outcome_brier_high": 0.1}
    gaps = {"stated_answer": 0.02, "length": 0.01, "train_mean": -0.05}
    data = Report(finished).data
    data = data | {
        "evidence": data["evidence"] | {"rivals": list(gaps)},
        "comparisons": [gap | {"rival": name, "outcome_brier": gaps[name]} for name in gaps],
    }
    [tiles] = [tiles for answer, _, tiles in overview(data) if answer.topic == "probes"]
    assert tiles[-1].label.endswith("the best rival, length so far")


def test_training_prompts_are_shown_as_read_by_a_probe_that_never_saw_them(finished):
    study = Study(finished)
    rows, train = study.report().rows, study.activations("train")
    shown = rows["predicted"][rows["split"] == "train"].to_numpy()
    fitted = study.chosen_probe().predict(train)
    errors = [np.nanmean((own - train.rows["outcome"]) ** 2) for own in (fitted, shown)]
    assert not np.isnan(shown).any() and errors[0] < errors[1]
