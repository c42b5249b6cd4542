"""The whole method on the toy language, whose true probabilities are known in closed form."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from analyses import Study, show
from interp import ForelensError, custom_behavior, fit_probe
from steering import FPCG, AddVector, Unsteered
from tests import tiny


def truth_for(study, split):
    return np.array(
        [
            tiny.true_probability(
                study.all_prompts[trace.prompt].text, "".join(trace.sentences[:step])
            )
            for trace in study.traces(split)
            for step in range(len(trace.parts))
        ]
    )


def test_resampling_recovers_the_known_odds(toy_study):
    rows, truth = toy_study.activations("test").rows, truth_for(toy_study, "test")
    resampled = (rows["count"] > 1) & (rows["part"] != "answer")
    errors = (rows["label"] - truth)[resampled]
    noise = np.sqrt(truth * (1 - truth) / 40)[resampled]
    assert resampled.sum() > 120
    assert abs(errors.mean()) < 0.03
    assert np.sqrt((errors**2).mean()) < 1.3 * np.sqrt((noise**2).mean())


def test_the_probe_predicts_them(toy_study):
    test, truth = toy_study.activations("test"), truth_for(toy_study, "test")
    reasoning = (test.rows["part"] != "answer").to_numpy()
    predicted = toy_study.chosen_probe().predict(test)
    assert np.corrcoef(predicted[reasoning], truth[reasoning])[0, 1] > 0.9
    assert np.abs(predicted - truth)[reasoning].mean() < 0.1


def test_fpcg_moves_the_rate_by_fifty_points(toy_study):
    probe = toy_study.chosen_probe()
    arms = [FPCG(probe, way, 6, select_answer=False) for way in ("away", "toward")]
    plain, away, toward = toy_study.compare(Unsteered(), *arms).to_dict("records")
    assert toward["rate"] - away["rate"] >= 0.5
    assert away["high"] < plain["rate"] < toward["low"]


def test_a_rollout_stops_once_its_grade_is_settled(toy_study):
    toy_study.sample()
    rollouts = [
        one
        for one in toy_study.work.run.stored("rollouts")
        if one.step == 0 and one.grade is not None
    ]
    assert (
        np.mean([one.ended == "settled" and "indeed y" not in one.answer for one in rollouts])
        > 0.95
    )


def test_the_vector_is_the_difference_in_means_of_plain_transformers(toy_study, toy_folder):
    plain, answers = AutoModelForCausalLM.from_pretrained(toy_folder), {0: [], 1: []}
    for trace in toy_study.traces("train"):
        if trace.grade is not None:
            with torch.no_grad():
                hidden = plain(
                    torch.tensor([trace.prompt_ids + trace.response_ids]), output_hidden_states=True
                ).hidden_states[2]
            answers[trace.grade].append(hidden[0, len(trace.prompt_ids) + trace.answer_start :])
    ones, zeros = torch.cat(answers[1]), torch.cat(answers[0])
    difference = ones.mean(0) - zeros.mean(0)
    expected = difference / difference.norm() * torch.cat([ones, zeros]).mean(0).norm()
    torch.testing.assert_close(toy_study.vector(1).values, expected, atol=1e-3, rtol=1e-3)


def test_the_design_script_reads_a_layer_that_was_not_cached(
    tmp_path, toy_model, toy_behavior, capsys
):
    sizes = {"train": 12, "val": 4, "test": 4, "responses": 4, "rollouts": 3, "max_tokens": 24}
    study = Study(tmp_path, toy_model, toy_behavior, layers=[1], **sizes)
    train, test = study.activations("train"), study.activations("test")
    predict, detect = fit_probe(train, layer=2), fit_probe(train.where(part="answer"), layer=2)
    show(test.score(predict=predict, detect=detect))
    show(study.compare(Unsteered(), FPCG(predict), AddVector(study.vector(layer=1), 1.0)))
    printed = capsys.readouterr().out
    assert all(
        word in printed for word in ("predict early", "detect answer", "fpcg", "vector", "says yes")
    )
    assert test.values.shape == (len(test), 3, 48)


def test_a_function_grades_and_is_never_stored(tmp_path, toy_model):
    def behavior(word):
        return custom_behavior(
            "mine", "says it", tiny.toy_prompts(30), lambda _, answer: word in answer
        )

    sizes = {"train": 6, "val": 2, "test": 2, "responses": 3, "max_tokens": 24}
    first = Study(tmp_path, toy_model, behavior("yes"), **sizes).traces("train")
    assert [t.grade for t in first] == [int("yes" in t.answer) for t in first]
    assert Study(tmp_path).traces("train") == first
    with pytest.raises(ForelensError, match="Python function"):
        Study(tmp_path).traces("val")
    flipped = Study(tmp_path, toy_model, behavior("no")).traces("train")
    assert [t.grade for t in flipped] == [1 - t.grade for t in first]


@pytest.mark.parametrize(
    ("grade", "max_tokens", "message"),
    [
        (1, 24, "One class only"),
        (None, 24, "Nothing is gradable: 0"),
        (1, 5, "12 training responses were cut off"),
    ],
)
def test_labels_that_teach_nothing_keep_their_samples(
    tmp_path, toy_model, grade, max_tokens, message
):
    behavior = custom_behavior("mine", "says it", tiny.toy_prompts(30), lambda *_: grade)
    study = Study(
        tmp_path, toy_model, behavior, train=6, val=2, test=2, responses=2, max_tokens=max_tokens
    )
    with pytest.raises(ForelensError, match=message):
        study.run()
    assert study.report().data["distribution"]["responses"] == 20
