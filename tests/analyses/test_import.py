import json

import numpy as np
import pandas as pd
import pytest

from analyses import Report, Study, import_trajectories
from interp import ForelensError, sentence_activations
from tests import tiny

BEHAVIORS = {
    "elephant_aita": "sycophancy",
    "myopic_reward": "myopic-reward",
    "sep": "prompt-injection",
    "survival_instinct": "survival-instinct",
}


def imported_score(data):
    [row] = [row for row in data["probes"] if (row["kind"], row["part"]) == ("imported", "all")]
    return row


def test_every_published_file_imports_and_scores_as_its_own_numbers_say(data, tmp_path):
    files = sorted((data / "trajectories").glob("*/*.json"))
    assert len(files) == 12
    for path in files:
        report = Report(
            import_trajectories(path, tmp_path / path.parent.name / path.stem, BEHAVIORS[path.stem])
        ).data
        responses = [
            response for prompt in json.loads(path.read_bytes()) for response in prompt["responses"]
        ]
        measured, predicted = (
            np.concatenate([r[name] for r in responses])
            for name in ("per_sentence_probabilities", "predicted_probabilities")
        )
        row = imported_score(report)
        assert row["rows"] == len(measured)
        assert row["mae"] == pytest.approx(np.abs(measured - predicted).mean())
        assert row["accuracy"] == pytest.approx(((measured > 0.5) == (predicted > 0.5)).mean())
        assert report["settings"]["rollouts"] == (30 if "R1" in path.parent.name else 10)
        assert "approximate" in report["notes"][0]
    row = imported_score(Report(tmp_path / "Qwen3-14B" / "myopic_reward").data)
    assert (round(row["mae"], 3), round(row["accuracy"], 3)) == (0.133, 0.874)


def test_a_full_file_is_probed_without_resampling(tmp_path, toy_study, toy_model):
    prompts = []
    for prompt in toy_study.prompts("train")[:20]:
        responses = [
            {
                "response": trace.text,
                "sentences": [sentence.strip() for sentence in trace.sentences],
                "per_sentence_probabilities": [
                    tiny.true_probability(prompt.text, "".join(trace.sentences[:n]))
                    for n in range(len(trace.parts))
                ],
            }
            for trace in toy_study.traces("train")
            if trace.prompt == prompt.id and trace.grade is not None
        ]
        prompts.append(
            {
                "input_prompt": f"{prompt.text}<think>",
                "base_behavior_probability": 0.5,
                "responses": responses,
            }
        )
    (tmp_path / "outputs.json").write_text(json.dumps(prompts))
    import_trajectories(tmp_path / "outputs.json", tmp_path / "run", "sycophancy")
    with pytest.raises(ForelensError, match="Give --model"):
        Study(tmp_path / "run").probe()
    study = Study(tmp_path / "run", toy_model)
    data = study.run().data
    assert not data["notes"] and data["tokens"]["rollouts"] == 0
    assert (
        min(
            row["mae"]
            for row in data["probes"]
            if (row["kind"], row["part"]) == ("prediction", "late")
        )
        < 0.1
    )
    trace = study.traces("test")[0]
    truth = sentence_activations(
        toy_model, study.all_prompts[trace.prompt].text + trace.sentences[0], [1]
    )[-1, 0]
    assert study.activations("test").layer(1)[1].tolist() == pytest.approx(truth.tolist(), abs=1e-4)


def test_an_inspect_log_trains_a_probe(tmp_path, toy_study, toy_model):
    samples = []
    for trace in toy_study.traces("train"):
        if trace.grade is not None:
            asked = {"role": "user", "content": toy_study.all_prompts[trace.prompt].text}
            messages = [asked, {"role": "assistant", "content": f"<think>{trace.text}"}]
            scores = {"agrees": {"value": "IC"[trace.grade]}}
            where = {"id": trace.prompt, "epoch": trace.response + 1}
            samples.append(where | {"messages": messages, "scores": scores})
    samples.append({"id": "lost", "messages": [], "error": "timeout"})
    (tmp_path / "log.json").write_text(json.dumps({"eval": {"task": "toy"}, "samples": samples}))
    report = Report(import_trajectories(tmp_path / "log.json", tmp_path / "run")).data
    assert any("skipped" in note for note in report["notes"])
    study = Study(tmp_path / "run", toy_model, layers="1,2")
    study.run()
    test = study.activations("test")
    late = test.where(part="late")
    texts = {(trace.prompt, trace.response): trace for trace in study.traces("test")}
    truth = [
        tiny.true_probability(
            study.all_prompts[row.prompt].text,
            "".join(texts[row.prompt, row.response].sentences[: row.step]),
        )
        for row in late.rows.itertuples()
    ]
    assert np.abs(study.chosen_probe().predict(late) - truth).mean() < 0.1


def test_thought_anchors_traces_report_without_a_model(data, tmp_path):
    run = import_trajectories(data / "thought-anchors", tmp_path)
    rows = pd.concat([run.rows(split) for split in ("train", "val", "test")])
    assert (rows["count"] == 100).sum() == 2929  # the chunks in its files
    data = Report(run).data
    assert data["behavior"] == "correctness" and "picked for their grades" in data["notes"][0]
    assert data["distribution"]["jumps"]["responses"] == 20
    assert data["key_sentences"][0]["jump"]  # 72 points, between two sets of 100 rollouts
