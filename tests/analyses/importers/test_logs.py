"""Inspect logs and Thought Anchors folders."""

import json
import shutil

import pytest

from analyses import Report, import_trajectories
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


def ended(reason, tokens=0):
    return {"output": {"choices": [{"stop_reason": reason}], "usage": {"output_tokens": tokens}}}


def read_log(folder, samples, **about):
    log = {"eval": {"task": "sums", **about}, "samples": samples}
    (folder / "log.json").write_text(json.dumps(log))
    return read_source(folder / "log.json")


@pytest.mark.parametrize(
    ("whole", "cut", "how", "about"),
    [
        ("Hm.</think>It is 7.", "Hm. It is 8", {}, {}),
        (THOUGHT, "Hm. It is 8", ended("max_tokens"), {}),
        (THOUGHT, "Hm. It is 8", {}, {"model": "hf/Qwen/QwQ-32B"}),
        (THOUGHT, "Hm. It is 8", ended("unknown", 2048), {"model": "hf/own"}),
        ("analysisHm.assistantfinalIt is 7.", "analysisHm. It is 8", {}, {}),
    ],
)
def test_reasoning_that_was_cut_off_is_no_answer(tmp_path, whole, cut, how, about):
    source = read_log(tmp_path, [sample(1, content=whole), sample(2, 1, cut, "I", **how)], **about)
    assert [(one.answer, one.grade) for one in source.traces] == [("It is 7.", 1), (None, None)]
    assert source.traces[1].text == "Hm. It is 8" and source.format == "think"


def test_an_answer_at_the_token_limit_has_no_grade_but_its_batch_has(tmp_path):
    texts = "It is 7.", "Let me count them all, one by one, starting from the"
    samples = [sample(n, content=text, **ended("unknown", 12)) for n, text in enumerate(texts)]
    source = read_log(tmp_path, samples, model_generate_config={"max_tokens": 12})
    assert [(one.ended, one.grade) for one in source.traces] == [("end", 1), ("length", None)]


def test_a_model_may_skip_its_reasoning(tmp_path):
    source = read_log(tmp_path, [sample(1), sample(2, content="It is 7.", **ended("stop"))])
    assert [one.grade for one in source.traces] == [1, 1]


def test_invalidated_samples_redacted_reasoning_and_prefills(tmp_path):
    hidden = [THOUGHT[0] | {"redacted": True}, THOUGHT[1]]
    prefilled = sample(3, content=" is 7.")
    prefilled["messages"].insert(1, {"role": "assistant", "content": "Well, it"})
    samples = [sample(1, invalidation={"author": "a"}), sample(2, content=hidden), prefilled]
    report = Report(import_trajectories(as_json(tmp_path, samples), tmp_path / "run"))
    assert {one.answer for one in report.run.stored("traces")} == {"It is 7.", "Well, it is 7."}
    notes = " ".join(report.data["notes"])
    assert "1 responses were skipped: the sample was invalidated" in notes
    assert "reasoning of 1 responses is redacted" in notes
