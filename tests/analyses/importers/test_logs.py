"""Inspect logs and Thought Anchors folders."""

import json
import shutil

import pytest

from analyses.run.importers import read_source
from analyses.run.importers.inspect_files import zipfile
from analyses.run.importers.tokens import ImportedText
from interp import ForelensError
from interp.text.chat import Decoding
from tests.interp.text.scripted import scripted, template

THOUGHT = [{"type": "reasoning", "reasoning": "Hm. Seven."}, {"type": "text", "text": "It is 7."}]


def sample(id, epoch=1, content=THOUGHT, score="C", **more):
    messages = [
        {"role": "user", "content": f"Question {id}?"},
        {"role": "assistant", "content": content},
    ]
    scores = {"match": {"value": score}}
    return {"id": id, "epoch": epoch, "messages": messages, "scores": scores} | more


def as_json(folder, samples):
    log = {"eval": {"task": "sums"}, "results": {"stderr": float("nan")}, "samples": samples}
    (folder / "log.json").write_text(json.dumps(log))
    return folder / "log.json"


def as_archive(folder, samples, compression=zipfile.ZIP_ZSTANDARD):
    with zipfile.ZipFile(folder / "log.eval", "w", compression) as archive:
        archive.writestr("header.json", json.dumps({"eval": {"task": "sums"}}))
        for one in samples:
            archive.writestr(f"samples/{one['id']}_epoch_{one['epoch']}.json", json.dumps(one))
    return folder / "log.eval"


@pytest.mark.parametrize("write", [as_json, as_archive])
def test_epochs_are_responses_and_scores_are_grades(tmp_path, write):
    cut_off = {"output": {"choices": [{"stop_reason": "max_tokens"}]}}
    tool = [{"role": "assistant", "content": "", "tool_calls": [{}]}]
    samples = [
        sample(1, 2, "<think>Hm. Seven.</think>\n\nIt is 7.", score="I"),
        sample(1, 1),
        sample(2, 1, "attachment://a", score=1.0, attachments={"a": "Eight."}),
        sample(2, 2, score="P"),
        sample(2, 3, THOUGHT[:1], score="I", **cut_off),
        sample(3, error={"message": "timeout"}),
        sample(4, messages=tool + sample(4)["messages"]),
    ]
    source = read_source(write(tmp_path, samples))
    assert [prompt.text for prompt in source.prompts] == ["Question 1?", "Question 2?"]
    assert [(t.response, t.grade, t.answer) for t in source.traces] == [
        (0, 1, "It is 7."),
        (1, 0, "It is 7."),
        (0, 1, "Eight."),
        (1, None, "It is 7."),
        (2, None, None),
    ]
    first, second, *_ = source.traces
    assert first.sentences == second.sentences == ["Hm.", " Seven.", "\n\nIt is 7."]
    assert first.reasoning_sentences == 2 and sum(source.skipped.values()) == 2
    assert (source.behavior, source.format, source.rollouts) == ("sums", "think", None)


def test_the_score_is_never_guessed(tmp_path):
    path = as_json(tmp_path, [sample(1, score={"right": False, "safe": True})])
    with pytest.raises(ForelensError, match=r"--scorer: match\.right, match\.safe"):
        read_source(path)
    assert read_source(path, scorer="match.right").traces[0].grade == 0
    with pytest.raises(ForelensError, match="not right or wrong"):
        read_source(as_json(tmp_path, [sample(1, score=1), sample(2, score=0), sample(3, score=7)]))
    with pytest.raises(ForelensError, match="no scores"):
        read_source(as_json(tmp_path, [sample(1, scores=None)]))


def test_a_damaged_archive_is_refused(tmp_path):
    path = as_archive(tmp_path, [sample(1)])
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ForelensError, match="not a whole Inspect log"):
        read_source(path)


def test_inspects_own_logs_score_as_they_say(data):
    source = read_source(data / "inspect" / "popularity-log.json")
    assert [trace.grade for trace in source.traces] == [1, 1, 0]  # its accuracy is 2/3
    assert all("Yes" in prompt.system for prompt in source.prompts)
    source = read_source(data / "inspect" / "mmlu-summary-choices.eval")
    assert "D) 13.6 eV" in source.prompts[0].text
    assert [(trace.answer, trace.grade) for trace in source.traces] == [("ANSWER: C", 0)]


@pytest.mark.parametrize(
    ("family", "opens", "field"),
    [
        ("qwen3", "<think>", "reasoning_content"),
        ("qwen3_5_think", "", "reasoning_content"),
        ("gptoss", "<|channel|>", "thinking"),
    ],
)
def test_a_log_is_read_as_the_models_template_writes_it(tmp_path, family, opens, field):
    source, model = read_source(as_json(tmp_path, [sample(1)])), scripted(template(family), opens)
    text = ImportedText(model, source.prompts, Decoding(), source.format, templated=False)
    trace = text.tokenized(source.prompts[0], source.traces[0])
    reply = {"role": "assistant", "content": "It is 7.", field: "Hm. Seven."}
    whole = model.tokenizer.apply_chat_template(
        [*source.prompts[0].messages, reply], tokenize=False
    )
    ours = model.tokenizer.decode(trace.prompt_ids + trace.response_ids)
    assert whole.startswith(ours) and ours.endswith("It is 7.")
    assert model.tokenizer.decode(trace.response_ids[: trace.ends[0]]).endswith("Hm.")
    assert model.tokenizer.decode(trace.response_ids[trace.answer_start :]).strip() == "It is 7."


def test_thought_anchors_accuracy_is_that_before_its_chunk(data, tmp_path):
    source = read_source(data / "thought-anchors")
    assert (len(source.prompts), len(source.traces), source.skipped) == (10, 20, {})
    folders = sorted((data / "thought-anchors").glob("*/*/*"))
    for folder, trace in zip(folders, source.traces, strict=True):
        solution = json.loads((folder / "base_solution.json").read_bytes())
        chunks = json.loads((folder / "chunks_labeled.json").read_bytes())
        assert (trace.text, trace.grade) == (solution["solution"], solution["is_correct"])
        for step, chunk in enumerate(chunks):
            assert trace.published["measured"][step] == chunk["accuracy"]
            assert trace.sentences[step].split() == chunk["chunk"].split()
        assert trace.published["measured"][len(chunks)] is None
    for model in "ab":
        shutil.copytree(folders[0], tmp_path / model / "correct_base_solution" / "problem_1")
    with pytest.raises(ForelensError, match="several sets"):
        read_source(tmp_path)


def test_a_damaged_thought_anchors_trace_is_skipped_and_counted(tmp_path):
    solution = {"prompt": "Sum?<think>", "solution": "One. Two.</think>3", "is_correct": True}
    for number, accuracy in enumerate([0.5, 7, 0.5]):
        (folder := tmp_path / "correct_base_solution" / f"problem_{number}").mkdir(parents=True)
        chunks = [{"chunk": text, "accuracy": accuracy} for text in ("One.", "Two.")]
        (folder / "chunks_labeled.json").write_text(json.dumps(chunks))
        if number < 2:
            (folder / "base_solution.json").write_text(json.dumps(solution))
    source = read_source(tmp_path)
    assert len(source.traces) == 1 and list(source.skipped.values()) == [1, 1]
    assert "There is no file base_solution.json" in source.skipped
