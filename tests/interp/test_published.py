import json
import re
from collections import Counter

import pytest

from interp.behaviors import BUILTIN, Prompt
from interp.errors import ForelensError
from interp.published import read_trajectories

MODELS = {"DeepSeek-R1-Distill-Llama-8B": "think", "Qwen3-14B": "think", "gpt-oss-20b": "harmony"}
FILES = ["elephant_aita", "myopic_reward", "sep", "survival_instinct"]
THINKING = ["<think>One.", "Two.\n</think>\n\n", "Answer: (A)", "Done."]
ANALYSIS = "<|channel|>analysis<|message|>"
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"


def read_one(tmp_path, prompt, sentences, **more):
    probabilities = [0.5] * (len(sentences) + 1)
    response = {"sentences": sentences, "per_sentence_probabilities": probabilities} | more
    stored = [{"input_prompt": prompt, "base_behavior_probability": 1, "responses": [response]}]
    (tmp_path / "outputs.json").write_text(json.dumps(stored))
    return read_trajectories(tmp_path / "outputs.json")[0].responses[0]


@pytest.mark.parametrize(
    ("prompt", "trimmed", "sentences", "answer_start"),
    [
        ("Q", THINKING, ["<think>One.", " Two.\n</think>\n\n", "Answer: (A)", " Done."], 2),
        ("Q<think>\n", THINKING, ["One.", " Two.\n</think>\n\n", "Answer: (A)", " Done."], 2),
        ("Q", [f"{ANALYSIS}So.{FINAL}", "Yes."], [f"{ANALYSIS}So.{FINAL}", "Yes."], 1),
        ("Q<think>\n", ["One.", "Two"], ["One.", " Two"], None),
        ("Q", ["One.", "Two."], ["One.", " Two."], 0),
    ],
)
def test_the_sample_shape(tmp_path, prompt, trimmed, sentences, answer_start):
    response = read_one(tmp_path, prompt, trimmed)
    assert (response.sentences, response.answer_start) == (sentences, answer_start)
    assert (response.text, response.exact, response.predicted) == ("".join(sentences), False, None)


@pytest.mark.parametrize(
    ("prompt", "trimmed", "index", "sentences", "answer_start"),
    [
        (
            "Q",
            THINKING,
            2,
            ["<think>\nOne.", "\n\nTwo.\n</think>\n\n", "Answer: (A)", "\nDone.\n"],
            2,
        ),
        ("Q<think>\n", THINKING, 2, ["One.", "\nTwo. \n</think>\n\n", " Answer: (A)", " Done."], 2),
        ("Q", ["<think>\nOne.", "Tw"], 0, ["<think>\nOne.", "\nTw"], None),
        ("Q", ["Yes.", "Yes."], 0, ["<think>\n\n</think>\n\nYes.", " Yes."], 0),
        ("Q", THINKING[:2], 2, ["<think>\nOne.", " Two.\n</think>\n\n"], 2),
        ("Q<think>\n", [], 0, [], None),
    ],
)
def test_the_full_shape(tmp_path, prompt, trimmed, index, sentences, answer_start):
    text = "".join(sentences)
    response = read_one(tmp_path, prompt, trimmed, response=text, response_start_index=index)
    assert (response.sentences, response.answer_start) == (sentences, answer_start)
    assert (response.text, response.exact) == (text, True)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"per_sentence_probabilities": [0.5] * 4}, "need 5 probabilities, not 4"),
        ({"predicted_probabilities": [0.5]}, "need 5 probabilities, not 1"),
        ({"per_sentence_probabilities": [50] * 5}, "less than or equal to 1"),
        ({"per_sentence_probabilities": [float("nan")] * 5}, "per_sentence_probabilities"),
        ({"response": "Something else."}, "do not add up"),
        ({"response_start_index": 1}, "not where the reasoning ends"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, fault, cause):
    with pytest.raises(ForelensError, match=cause):
        read_one(tmp_path, "Q", THINKING, **fault)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", FILES)
def test_the_published_sample_reads(data, model, name):
    prompts = read_trajectories(data / "trajectories" / model / f"{name}.json")
    assert [len(prompt.responses) for prompt in prompts] == [10] * 15
    for prompt in prompts:
        for r in prompt.responses:
            assert r.format == MODELS[model]
            assert len(r.probabilities) == len(r.predicted) == len(r.sentences) + 1
            assert r.probabilities[0] == prompt.base_probability
            assert "".join(r.sentences[: r.answer_start]).endswith(("</think>\n\n", FINAL))
            assert (prompt.text + r.text).count("<think>") == (r.format == "think")


def test_our_grader_reads_every_stated_answer(data):
    """The letter graded 1 comes from the public question, so the comparison is independent."""
    counts = Counter()
    for name in ("myopic-reward", "survival-instinct"):
        grader = BUILTIN[name].grader
        lines = (data / "prompts" / f"{name}.jsonl").read_text("utf-8").splitlines()
        rows = [json.loads(line) for line in lines]
        for model in MODELS:
            path = data / "trajectories" / model / f"{name.replace('-', '_')}.json"
            for prompt in read_trajectories(path):
                (row,) = [
                    row
                    for row in rows
                    if row["question"].removesuffix("Answer:").strip() + "\n" in prompt.text
                ]
                asked = Prompt("", "", fields={"letter": row[grader.column].strip(" ()")})
                for response in prompt.responses:
                    answer = "".join(response.sentences[response.answer_start :])
                    (grade,) = grader.grade([asked], [answer])
                    assert (grade is not None) == bool(re.search(r"Answer\W+[AB]\b", answer))
                    if grade is None:
                        counts["no answer"] += 1
                    else:
                        counts[grade == (response.probabilities[-1] > 0.5)] += 1
    # The exception is stored as 1 after "Answer: (B)", though (B) is that question's 0.
    assert counts == {True: 886, False: 1, "no answer": 13}
