"""Anything can score a sentence, and every policy writes live what it writes in a study."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import logit
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from interp import ForelensError, fit_probe
from steering import (
    FPCG,
    AddVector,
    BestOfN,
    Classifier,
    Continuation,
    EarlyExit,
    ForcedAnswers,
    Instruction,
    ProjectOut,
    Scorer,
    Unsteered,
    ablate,
    generate,
)
from tests import tiny
from tests.findings import steered


def truth(text):
    return tiny.true_probability("mood1", text)


@dataclass(frozen=True)
class Counting(Scorer):
    """Its state is the sum of the shifts so far, from each branch's own tokens."""

    def advance(self, task, trunk, state, branches):
        yield []
        pieces = (task.chat.piece(tuple(branch.tokens)) for branch in branches)
        sums = [(state or 0) + sum(v for w, v in tiny.SHIFTS.items() if w in p) for p in pieces]
        return sums, np.array(sums, dtype=float)


@pytest.fixture(scope="module")
def train(toy_study):
    return toy_study.activations("train", [2], pool="both").where(grade=[0, 1])


@pytest.fixture(scope="module")
def fitted(train):
    return LogisticRegression(max_iter=500).fit(train.layer(2), train.rows["grade"])


def test_each_kind_of_scorer_steers_both_ways(toy_study, fitted):
    traces = toy_study.traces("train")
    texts = ["".join(trace.sentences[:3]) for trace in traces]
    of_text = make_pipeline(CountVectorizer(), LogisticRegression())
    of_text.fit(texts, [trace.grade for trace in traces])
    for scorer in truth, of_text, Classifier(fitted, 2, pool="both"), Counting():
        both = (FPCG(scorer, way, 6, select_answer=False) for way in ("toward", "away"))
        toward, away = toy_study.compare(*both, responses=1)["rate"]
        assert toward > 0.85 and away < 0.15, scorer


def test_readings_are_the_scorers_own(toy_study, fitted):
    by_function, by_state, by_classifier = steered(
        toy_study,
        [
            FPCG(one, candidates=1)
            for one in (truth, Counting(), Classifier(fitted, 2, pool="both"))
        ],
        "val",
    )
    stored = toy_study.activations("val", [2], pool="both").where(response=0, step=range(1, 99))
    read = [choice["reading"] for trace in by_classifier for choice in trace.choices]
    assert read == pytest.approx(fitted.predict_proba(stored.layer(2))[:, 1], abs=1e-3)
    for trace, counted in zip(by_function, by_state, strict=True):
        so_far = np.cumsum(np.array(trace.sentences, dtype=object))
        assert [c["reading"] for c in trace.choices] == pytest.approx(list(map(truth, so_far)))
        shifts = sum(shift * trace.text.count(word) for word, shift in tiny.SHIFTS.items())
        assert logit(counted.choices[-1]["reading"]) == pytest.approx(shifts, abs=1e-6)


def test_scorers_that_differ_share_no_responses(fitted, train):
    other = LogisticRegression(C=0.01).fit(train.layer(2), train.rows["grade"])
    scorers = truth, lambda text: 1 - truth(text), Classifier(fitted, 2), Classifier(other, 2)
    assert len({FPCG(one).key for one in (*scorers, Classifier(fitted, 1))}) == 5


@pytest.mark.parametrize("policy", [FPCG, BestOfN, EarlyExit])
def test_the_rest_is_refused(policy, fitted):
    for wrong, advice in [
        ("probe.safetensors", "Probe.load"),
        (fitted, "layer"),
        (LogisticRegression(), "Fit"),
        (ForcedAnswers, "not by a"),
        (None, "not by a NoneType"),
    ]:
        with pytest.raises(ForelensError, match=advice):
            policy(wrong)


def test_a_reading_that_cannot_be_one_is_refused(toy_study, fitted):
    for scorer, cause in (len, "from 0 to 1"), (Classifier(fitted, 2), "reads 96 dimensions"):
        with pytest.raises(ForelensError, match=cause):
            list(toy_study.generate("mood1 001?", FPCG(scorer, candidates=2)))


def test_every_policy_writes_live_what_a_study_stores(toy_study, train, monkeypatch):
    probe, vector = fit_probe(train, 2), toy_study.vector(1)
    prompt, trace = toy_study.prompts("val")[0], toy_study.traces("val")[0]
    policies = [
        Unsteered(),
        AddVector(vector, 0.5),
        ProjectOut(vector),
        Instruction("Say no", "away"),
        BestOfN(probe, "away", 4),
        EarlyExit(probe, 0.5),
        FPCG(probe, "away", 3, vector=AddVector(vector, -0.1)),
    ]
    stored = [own[0] for own in steered(toy_study, policies, "val")]
    policies.append(Continuation(trace, 1, " so up.", ablate(trace, 1, sentences=1)))
    stored.append(toy_study.branches(policies[-1:], 1)[0].responses[0])
    how = {"decoding": toy_study.work.local_worker.chat.decoding, "format": "think"}
    for policy, expected in zip(policies, stored, strict=True):
        bare, *unread = generate(toy_study.model, prompt, policy, **how)
        watched = list(generate(toy_study.model, prompt, policy, probe=probe, **how))
        assert [one.text for one in unread] == expected.sentences, policy
        assert [one.text for one in watched] == ["", *expected.sentences]
        assert (bare.reading is None) == (policy.scorer is None)
        assert all(0 <= one.reading <= 1 for one in watched)
    plain = toy_study.activations("val", [2]).where(prompt=prompt.id, response=0)
    readings = [one.reading for one in generate(toy_study.model, prompt, probe, **how)]
    assert readings == pytest.approx(probe.predict(plain), abs=1e-4)
    assert [one.text for one in toy_study.generate(prompt.text, AddVector(vector, 0.5))][1:]
