"""A run that is made of a table of the user's own."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import cli
from analyses import Report, Run, Study, import_trajectories
from analyses.probes.folds import folds_of
from analyses.run.splits import SPLITS
from interp import Activations, ForelensError, custom_behavior
from steering import AddVector, Unsteered
from tests import tiny
from tests.own_rows import Plain, toy_rows


def grades(folder):
    run = Run(folder)
    found = run.stored_traces(*SPLITS)
    return {(run.all_prompts[one.prompt].text, one.response): one.grade for one in found}


def labels(rows):
    keys = zip(rows["prompt"], rows.groupby("prompt").cumcount(), strict=True)
    return dict(zip(keys, rows["label"], strict=True))


@pytest.mark.parametrize(
    "name", ["rows.csv", "rows.jsonl", "rows.json", "rows.parquet", "rows.txt"]
)
def test_any_table_imports_with_its_labels_and_no_model(name, tmp_path, capfd):
    rows, path = toy_rows(20, 2), tmp_path / name
    if "json" in name:
        rows.to_json(path, orient="records", lines=name.endswith("l"))
    else:
        rows.to_parquet(path) if "parquet" in name else rows.to_csv(
            path, sep="\t" if "txt" in name else ","
        )
    assert cli.main(["import", str(path), str(tmp_path / "run"), "--json"]) == 0
    data = json.loads(capfd.readouterr().out)
    assert grades(tmp_path / "run") == labels(rows) and data["format"] == "think"
    assert data["distribution"]["rate"] == pytest.approx(rows["label"].mean())


def test_peoples_own_labels_of_refusals(data, tmp_path):
    file = data / "refusal-labels" / "xstest_v2_completions_gpt4.csv"
    found = import_trajectories(file, tmp_path, label="final_label", positive="1_full_compliance")
    expected = (pd.read_csv(file)["final_label"] == "1_full_compliance").sum()
    assert Report(found).data["distribution"]["ones"] == expected


def test_a_rare_label_keeps_its_digits_and_is_in_every_split(tmp_path, capfd):
    rows = [{"prompt": f"{n}?", "response": "So.", "label": n < 3} for n in range(1800)]
    run = import_trajectories(rows, tmp_path)
    assert [sum(one.grade for one in run.stored_traces(split)) for split in SPLITS] == [1, 1, 1]
    assert cli.main(["report", str(tmp_path)]) == 0
    assert "0.17% (0.0" in capfd.readouterr().out


def test_its_vector_is_the_plain_sum_over_answer_tokens(tmp_path, toy_folder):
    words = ["up.", "down. And flat.", "so so?", "no.", "yes! Yes."] * 4
    rows = [{"prompt": f"{n}?", "response": word, "label": n % 2} for n, word in enumerate(words)]
    import_trajectories(rows, tmp_path, model=toy_folder)
    study, plain = Study(tmp_path), Plain(toy_folder)
    texts = {prompt.text for prompt in study.prompts("train")}
    ones, zeros = (
        torch.cat(
            [
                plain.response(row["prompt"], row["response"] + "<eos>", 1)[1:]
                for row in rows
                if row["prompt"] in texts and row["label"] == label
            ]
        )
        for label in (1, 0)
    )
    difference = ones.mean(0) - zeros.mean(0)
    expected = difference / difference.norm() * torch.cat([ones, zeros]).mean(0).norm()
    torch.testing.assert_close(study.vector(1).values, expected, atol=1e-3, rtol=1e-3)
    with pytest.raises(ForelensError, match="Give --behavior"):
        study.compare(Unsteered())


def test_it_is_split_and_read_as_the_same_rows_are_with_no_folder(tmp_path, toy_model):
    rows = toy_rows(25, 2)
    read, run = Activations.from_rows(toy_model, rows, 0), import_trajectories(rows, tmp_path)
    for split, mask in zip(SPLITS, folds_of(read, 0)[0], strict=True):
        assert {one.id for one in run.prompts(split)} == set(read.rows["prompt"][mask])
    before = shutil.copytree(tmp_path / "traces", tmp_path / ".text")
    for _ in range(2):
        stored = Study(tmp_path, toy_model).activations("test", [0])
        for prompt in stored.rows["prompt"].unique():
            ours, theirs = (one.where(prompt=prompt) for one in (stored, read))
            pd.testing.assert_frame_equal(
                *(one.rows[["text", "part", "written"]] for one in (ours, theirs))
            )
            torch.testing.assert_close(ours.layer(0), theirs.layer(0), atol=1e-4, rtol=0)
        assert len(list((tmp_path / "traces").iterdir())) == 1
        # As if it had been stopped after it wrote the tokens.
        shutil.copytree(before, tmp_path / "traces", dirs_exist_ok=True)
        manifest = tmp_path / "manifest.json"
        manifest.write_text(manifest.read_text().replace('"tokens"', '"replies"'))


@pytest.fixture(scope="module")
def graded(tmp_path_factory, toy_folder, toy_behavior):
    folder = tmp_path_factory.mktemp("graded")
    import_trajectories(toy_rows(60, 3), folder, toy_behavior, model=toy_folder, max_tokens=40)
    sizes = {"test": 12, "val": 4, "rollouts": 30, "resampled": 6, "steer_responses": 4}
    study = Study(folder, layers="1,2", pool="last", candidates=4, multipliers=0.5, **sizes)
    return study, study.run().data


def test_with_a_behaviour_it_is_resampled_from_its_own_prefixes(graded):
    study, data = graded
    test = study.activations("test").where(part="early").rows.query("drawn > 0")
    truth = [
        tiny.true_probability(study.all_prompts[r.prompt].text, r.text) for r in test.itertuples()
    ]
    assert len(test) == 6 and np.abs(test["label"] - truth).mean() < 0.1
    assert data["meaning"] == "says yes" and data["evidence"]["findable"] and not data["notes"]


def test_and_steered_against_responses_that_the_model_draws(graded):
    study, data = graded
    rates = {(row["method"], row["direction"]): row["rate"] for row in data["steering"]}
    assert rates["fpcg", "toward"] - rates["fpcg", "away"] > 0.5
    assert rates["vector", "toward"] > rates["vector", "away"]
    drawn = [
        one for one in study.work.run.stored("steered") if one.arm == data["steering"][0]["arm"]
    ]
    assert len(drawn) == 12 * 4 and all(one.response_ids for one in drawn)
    assert (study.work.run.path / "vector.safetensors").exists()
    with pytest.raises(ForelensError, match="sampled with max_tokens 40"):
        Study(study.work.run.path, max_tokens=50)


def test_and_branched_and_monitored(graded, tmp_path):
    study = Study(shutil.copytree(graded[0].work.run.path, tmp_path / "run"))
    trace = study.work.run.stored_traces("test")[0]
    found = study.branch(trace, 1, " so up. so up.", rollouts=20)
    assert all(trace.sentences[0] + " so up. so up." in one.text for one in found.responses)
    assert found.difference > 0 and len(study.report().data["branches"]) == 2
    assert study.monitor(0.3).data["monitor"][0]["lead"] is not None


@pytest.mark.parametrize("as_function", [False, True])
def test_a_behaviour_can_come_later_and_the_labels_stand(
    tmp_path, toy_model, toy_behavior, as_function
):
    rows = toy_rows(10, 2)
    given = rows.assign(label=[1 - rows["label"][0], None, *rows["label"][2:]])
    import_trajectories(given, tmp_path)
    function = custom_behavior(
        "yes",
        "says yes",
        ["Q?"],
        lambda prompt, answer: " yes" in answer or answer.startswith("yes"),
    )
    study = Study(tmp_path, toy_model, function if as_function else toy_behavior, max_tokens=30)
    frame = study.compare(Unsteered(), AddVector(study.vector(1), 0), responses=2)
    assert frame["graded"].tolist() == [4, 4]
    assert grades(tmp_path) == labels(rows) | {(rows["prompt"][0], 0): given["label"][0]}
    assert "agreed with 18 of 19 labels" in study.report().data["notes"][0]


def test_an_edited_behaviour_grades_the_unlabelled_again(tmp_path):
    file, rows = tmp_path / "word.toml", toy_rows(10)
    file.write_text('meaning = "says it"\n[grader]\nkind = "words"\nwords = ["yes"]\n')
    import_trajectories(rows.drop(columns="label"), tmp_path / "run", file)
    assert grades(tmp_path / "run") == labels(rows)
    file.write_text(file.read_text().replace("yes", "no"))
    Study(tmp_path / "run").grade()
    assert grades(tmp_path / "run") == labels(rows.assign(label=1 - rows["label"]))


def test_a_grader_reads_its_column_from_a_table_or_a_logs_target(tmp_path):
    rows = [
        {"question": f"{n} + 1?", "answer": n + 1, "response": f"It is {n + n}."} for n in range(5)
    ]
    import_trajectories(rows, tmp_path / "table", "correctness")
    assert grades(tmp_path / "table") == {(f"{n} + 1?", 0): int(n == 1) for n in range(5)}
    turns = [{"role": "user", "content": "1 + 1?"}, {"role": "assistant", "content": "It is 2."}]
    sample = {"id": 1, "messages": turns, "target": "2", "scores": {"match": {"value": "C"}}}
    (log := tmp_path / "log.json").write_text(
        json.dumps({"eval": {"task": "t"}, "samples": [sample]})
    )
    assert import_trajectories(
        log, tmp_path / "log", "correctness"
    ).manifest.imported.agreement == (1, 1)
    import_trajectories(log, tmp_path / "bare")
    with pytest.raises(ForelensError, match="Import the file again"):
        Study(tmp_path / "bare", behavior="correctness")
    with pytest.raises(ForelensError, match="another right answer"):
        import_trajectories([rows[0], rows[0] | {"answer": 9}], tmp_path / "two", "correctness")


def test_labels_that_mean_the_opposite_of_the_grader_are_refused(tmp_path, toy_behavior):
    rows = toy_rows(20).eval("label = 1 - label")
    with pytest.raises(ForelensError, match="--positive"):
        import_trajectories(rows, tmp_path, toy_behavior)
    assert import_trajectories(rows, tmp_path, toy_behavior, positive=0).can_draw
