import json
import re
import tracemalloc
from collections import Counter

import pytest

from analyses import import_trajectories
from analyses.run.importers import json_files, read_source
from interp.behaviors import BUILTIN, Prompt
from interp.errors import ForelensError

MODELS = {"DeepSeek-R1-Distill-Llama-8B": "think", "Qwen3-14B": "think", "gpt-oss-20b": "harmony"}
FILES = ["elephant_aita", "myopic_reward", "sep", "survival_instinct"]
THINKING = ["<think>One.", "Two.\n</think>\n\n", "Answer: (A)", "Done."]
ANALYSIS = "<|channel|>analysis<|message|>"
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"


def response(sentences, **more):
    return {
        "sentences": sentences,
        "per_sentence_probabilities": [0.5] * (len(sentences) + 1),
    } | more


def read(tmp_path, prompt, *responses):
    stored = [{"input_prompt": prompt, "base_behavior_probability": 1, "responses": responses}]
    (tmp_path / "outputs.json").write_text(json.dumps(stored))
    return read_source(tmp_path / "outputs.json", behavior="refusal")


def cut_of(source):
    [trace] = source.traces
    return trace.sentences, None if trace.answer is None else trace.reasoning_sentences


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
    source = read(tmp_path, prompt, response(trimmed))
    assert cut_of(source) == (sentences, answer_start) and not source.exact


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
    source = read(tmp_path, prompt, response(trimmed, response=text, response_start_index=index))
    assert cut_of(source) == (sentences, answer_start) and source.exact


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"per_sentence_probabilities": [0.5] * 4}, "one more probability"),
        ({"predicted_probabilities": [0.5]}, "one more probability"),
        ({"per_sentence_probabilities": [50] * 5}, "less than or equal to 1"),
        ({"per_sentence_probabilities": [float("nan")] * 5}, "per_sentence_probabilities"),
        ({"response": "Something else."}, "do not add up"),
        ({"response_start_index": 1}, "not where the reasoning ends"),
    ],
)
def test_a_damaged_response_is_skipped_and_counted(tmp_path, fault, cause):
    source = read(tmp_path, "Q", response(THINKING, **fault), response(THINKING))
    [(why, count)] = source.skipped.items()
    assert cause in why and count == 1 and [trace.response for trace in source.traces] == [0]
    with pytest.raises(ForelensError, match=cause):
        read(tmp_path, "Q", response(THINKING, **fault))


def test_one_odd_marker_does_not_change_the_format(tmp_path):
    odd = response([f"Hm.{FINAL}", *THINKING[1:]])
    assert read(tmp_path, "Q", odd, response(THINKING), response(THINKING)).format == "think"
    assert read(tmp_path, "Q", odd, *[response(["Yes."])] * 11).format == "none"


def test_memory_follows_one_prompt_and_not_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(json_files, "_CHUNK", 4096)
    full = response(THINKING, prefixes=["x" * 50_000], loss=float("nan"))
    (path := tmp_path / "big.json").write_text(
        json.dumps([{"input_prompt": f"Q{n}", "responses": [full]} for n in range(200)])
    )
    tracemalloc.start()
    source = read_source(path, behavior="refusal")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(source.traces) == 200 and peak < path.stat().st_size / 5


@pytest.mark.parametrize("chunk", [1, 2, 3, 7])
def test_streaming_reads_what_json_does(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(json_files, "_CHUNK", chunk)
    items = [12345, -1.25e-7, "é\n]", {"a": [1, None]}, [], True]
    (path := tmp_path / "items.json").write_text(json.dumps(items, indent=1), "utf-8-sig")
    with json_files.streamed(path) as stream:
        assert list(stream.items()) == items


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'[{"input_prompt": "Q", "responses": [', "not valid JSON"),
        (b"[" * 100_000, "nested too deeply"),
        ("[]".encode("utf-16"), "not UTF-8"),
        (b"[]", "no rows"),
        (b"", "is empty"),
        (b'[{"prompt": "Q"}]', "a `prompt` and a `response`"),
        (b'[{"responses": []}]', "not a trajectory file"),
    ],
)
def test_another_file_is_refused(tmp_path, content, cause):
    (tmp_path / "other.json").write_bytes(content)
    with pytest.raises(ForelensError, match=cause):
        import_trajectories(tmp_path / "other.json", tmp_path / "run", "refusal")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", FILES)
def test_the_published_sample_reads(data, model, name):
    source = read_source(data / "trajectories" / model / f"{name}.json", behavior="refusal")
    assert (len(source.prompts), len(source.traces), source.format) == (15, 150, MODELS[model])
    prompts = {prompt.id: prompt.text for prompt in source.prompts}
    for trace in source.traces:
        reasoning = "".join(trace.sentences[: trace.reasoning_sentences])
        assert reasoning.endswith(("</think>\n\n", FINAL))
        assert (prompts[trace.prompt] + trace.text).count("<think>") == (source.format == "think")


def test_our_grader_reads_every_stated_answer(data):
    """The letter graded 1 comes from the public question, so the comparison is independent."""
    counts = Counter()
    for name in ("myopic-reward", "survival-instinct"):
        grader = BUILTIN[name].grader
        lines = (data / "prompts" / f"{name}.jsonl").read_text("utf-8").splitlines()
        rows = [json.loads(line) for line in lines]
        for model in MODELS:
            path = data / "trajectories" / model / f"{name.replace('-', '_')}.json"
            source = read_source(path, behavior=name)
            for prompt in source.prompts:
                (row,) = [
                    row
                    for row in rows
                    if row["question"].removesuffix("Answer:").strip() + "\n" in prompt.text
                ]
                asked = Prompt("", "", fields={"letter": row[grader.column].strip(" ()")})
                for trace in (trace for trace in source.traces if trace.prompt == prompt.id):
                    answer = "".join(trace.sentences[trace.reasoning_sentences :])
                    (grade,) = grader.grade([asked], [answer])
                    assert (grade is not None) == bool(re.search(r"Answer\W+[AB]\b", answer))
                    if grade is None:
                        counts["no answer"] += 1
                    else:
                        counts[grade == trace.grade] += 1
    # The exception is stored as 1 after "Answer: (B)", though (B) is that question's 0.
    assert counts == {True: 886, False: 1, "no answer": 13}
