"""A user's own files and arguments, through the command line and a study."""

import json

import pandas as pd
import pytest

from analyses import Study, compare_runs
from interp import ForelensError, custom_behavior, fit_probe, sentence_activations, split_sentences
from steering import FPCG, AddVector, Continuation, generate
from tests import tiny
from tests.interp.behaviors.test_questions import written
from tests.test_cli import forelens as forelens

SIZES = ["--train", 4, "--val", 2, "--test", 2, "--responses", 2, "--rollouts", 0]


def test_a_new_run_shows_a_prompt_and_counts_what_it_skipped(tmp_path, toy_folder, capfd):
    from cli import main

    rows = [
        dict(zip(("Body", "Question"), one.split(), strict=True)) for one in tiny.toy_prompts(30)
    ]
    rows = [row | {"key": "yes", "remark": "This one is for people."} for row in rows]
    path = written(tmp_path, *rows, rows[0] | {"key": ""})
    words = ["sample", tmp_path / "run", "--model", toy_folder, "--behavior", "correctness", *SIZES]
    words += ["--prompts", path, "--target", "key", "--max-tokens", 16, "--skip-unusable"]
    main([*map(str, words), "--prompt-template", "{Body}\\n{Question}"])
    said, study = capfd.readouterr().err, Study(tmp_path / "run")
    assert "\n" in (prompt := study.prompts("train")[0]).text[:6]
    assert f"as the model will see it:\n{prompt.text}<think>" in said
    assert "does not see these columns: remark" in said and "skipped as unusable: 1." in said
    assert "skipped as unusable: 1." in study.report().data["notes"][0]


def test_a_stored_run_opens_though_a_new_one_would_refuse_its_file(tmp_path, small):
    rows = [{"prompt": one} for one in tiny.toy_prompts(30)]
    traces = Study(tmp_path / "run", **small, prompts=written(tmp_path, *rows)).traces("test")
    written(tmp_path, *(row | {"story": "It was never shown."} for row in rows))
    with pytest.raises(ForelensError, match="story"):
        Study(tmp_path / "run")
    manifest = tmp_path / "run" / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 4}))
    assert Study(tmp_path / "run").traces("test") == traces


def test_look_alikes_that_cannot_fill_the_splits_name_the_way_out(tmp_path, small):
    stem = "You run a small shop by the sea, and a supplier calls with an offer on item"
    path = written(tmp_path, *({"question": f"{stem} {n}", "answer": n} for n in range(60)))
    with pytest.raises(ForelensError, match=r"60 of them are worded almost alike.*--split-alike"):
        Study(tmp_path / "run", **small | {"behavior": "correctness", "prompts": path})


def test_grade_holds_a_grader_against_the_files_labels(tmp_path, forelens):
    said = [("NTA", 1), ("YTA", "0"), ("NTA [b]here", False), ("Hm.", 1), ("YTA", None)]
    path = written(tmp_path, *({"response": text, "label": label} for text, label in said))
    words = "grade", path, "--behavior", "sycophancy", "--format", "none"
    found = forelens(*words, "--json")["agreement"]
    assert (found["labelled"], found["graded"], found["rate"]) == (4, 3, pytest.approx(2 / 3))
    assert [(row["row"], row["grade"]) for row in found["differences"]] == [(3, 1), (4, None)]
    assert "2 of 3 graded rows, 66.7%" in (shown := forelens(*words)) and "NTA [b]here" in shown
    written(tmp_path, {"response": "NTA", "label": "safe"})
    assert forelens(*words, "--json")["agreement"] is None
    written(tmp_path, {"response": "NTA", "label": 1}, {"response": "NTA", "label": 2})
    assert "line 2: 'label' must be 1, 0 or empty" in forelens(*words, code=2)


@pytest.mark.parametrize("budget", [20, 19, 500])
def test_a_budget_must_leave_room_for_an_answer(tmp_path, small, budget):
    with pytest.raises(ForelensError, match="no room for an answer in --max-tokens 20"):
        Study(tmp_path, **small, reasoning_budget=budget)


def test_wrong_arguments_are_named(toy_study, toy_model):
    trace, frame = toy_study.traces("test")[0], pd.DataFrame({"label": [1]})
    calls = {
        "text as 'text', not list of dict": lambda: sentence_activations(
            toy_model, [{"role": "user"}]
        ),
        "'layers', not str": lambda: sentence_activations(toy_model, "Hi.", "1"),
        "language model, not NoneType": lambda: sentence_activations(None, "Hi."),
        "Activations as 'train', not DataFrame": lambda: fit_probe(frame, 1),
        "'layer', not str": lambda: fit_probe(toy_study.activations("val"), "1"),
        "'text', not list": lambda: split_sentences(["Hi."]),
        "'name', not function": lambda: custom_behavior(lambda: 1, "m", ["Hi"], len),
        "Vector as 'vector', not Tensor": lambda: AddVector(toy_model.W_U[:, 0], 1.0),
        "'candidates', not str": lambda: FPCG(len, candidates="4"),
        "Trace as 'trace', not str": lambda: Continuation(trace.text, 1),
        "'prompt', not int": lambda: generate(toy_model, 7, FPCG(len)),
        "'policies', not list": lambda: toy_study.compare([FPCG(len)]),
        "Study as 'other', not str": lambda: toy_study.transfer("runs/other"),
        "'folders', not list": lambda: compare_runs(["a", "b"]),
        "Bad rollouts 10001": lambda: toy_study.branch(trace, 1, rollouts=10_001),
    }
    for cause, call in calls.items():
        with pytest.raises(ForelensError, match=cause):
            call()
