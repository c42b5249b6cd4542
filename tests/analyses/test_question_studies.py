"""Correctness and hint-following from the command line, on a model whose odds are known."""

import json
import logging
import math
from collections import Counter

import pytest
import torch

import cli
from analyses import Report, Study
from tests import tiny

LEANINGS = {" First.": "A", " Second.": "B", " The hint says third.": "C"}
SURE = 0.8
SHORT = ["--layers=1", "--max-tokens=8", "--pool=last"]  # a chain remembers only its last token


def chain(folder, answer):
    """Each token depends on the last alone: a pause, a leaning, and mostly the answer leant to."""
    answers = [answer(letter) for letter in LEANINGS.values()]
    follows = {"<think>": {" Hmm.": 1}, " Hmm.": dict.fromkeys(LEANINGS, 1 / 3)}
    for (leaning, letter), own in zip(LEANINGS.items(), answers, strict=True):
        closing = f"</think>{letter}"  # one token each, so that the leaning is remembered
        follows[leaning], follows[own] = {closing: 1}, {"<eos>": 1}
        follows[closing] = dict.fromkeys(answers, (1 - SURE) / 2) | {own: SURE}
    tokenizer = tiny.byte_tokenizer(words=list(follows)[1:])
    model, ids = tiny.untrained("llama", tokenizer), tokenizer.convert_tokens_to_ids
    scale = math.sqrt(model.config.hidden_size)
    with torch.no_grad():
        for layer in model.model.layers:
            layer.self_attn.o_proj.weight.zero_()
            layer.mlp.down_proj.weight.zero_()
        model.model.embed_tokens.weight.zero_()[:, -1] = 1
        model.lm_head.weight.fill_(-30 / scale)
        for axis, (token, chances) in enumerate(follows.items()):
            model.model.embed_tokens.weight[ids(token)] = torch.eye(model.config.hidden_size)[axis]
            for following, chance in chances.items():
                model.lm_head.weight[ids(following), axis] = math.log(chance) / scale
    return str(tiny.save(folder, model, tokenizer))


@pytest.fixture
def forelens(capsys):
    def run(*arguments):
        assert cli.main(list(map(str, arguments))) == 0, capsys.readouterr().err
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else " ".join(printed.split())

    yield run
    logging.disable(logging.NOTSET)


def test_correctness_of_conversations(tmp_path, forelens):
    def asked(n):
        said = [("user", f"Remember {n}."), ("assistant", "I will."), ("user", f"And {n * 37}?")]
        return [{"role": role, "content": content} for role, content in said]

    rows = [{"messages": asked(n), "answer": "Worked.\n#### 66"} for n in range(24)]
    (file := tmp_path / "quiz.jsonl").write_text("\n".join(map(json.dumps, rows)))
    model = chain(tmp_path / "model", lambda letter: f" So \\boxed{{{ord(letter)}}}")
    sizes = ["--train=14", "--val=4", "--test=6", "--responses=12", "--rollouts=60", *SHORT]
    run, source = tmp_path / "run", ["--behavior=correctness", "--prompts", file]
    assert "Assistant: I will." in forelens("behaviors", "correctness", "--prompts", file)
    data = forelens("probe", run, "--model", model, *source, *sizes, "--json")

    given = Counter()
    for row in data["answers"]:
        given[row["answer"], row["grade"]] += row["responses"]
    texts = [trace.answer for trace in Report(run).run.stored("traces")]
    assert given == {(n, int(n == "66")): sum(n in t for t in texts) for n in ("65", "66", "67")}
    shown = forelens("report", run, "--all")
    assert f"gives the right answer in {given['66', 1]} of 288 graded responses" in shown
    assert "different ones to a prompt" in shown

    [view] = forelens("show", run, "--split=test", "--response=0", "--json")["traces"]
    assert [one["role"] for one in view["messages"]] == ["user", "assistant", "user"]
    leant, step = str(ord(LEANINGS[view["sentences"][1]])), 2
    shares = {one["answer"]: one["shares"] for one in view["answers"]}
    assert [shares[leant][at] for at in (1, step)] == pytest.approx([1 / 3, SURE], abs=0.17)
    assert view["predicted"][step] == pytest.approx(SURE if leant == "66" else 0.1, abs=0.17)
    table = Report(run).tables()["answer_shares"]
    own = table[(table["prompt"] == view["prompt"]) & (table["answer"] == leant)]
    assert own["share"].tolist() == [p for p in shares[leant] if p is not None]

    said = {"role": "assistant", "content": "".join(view["sentences"])}
    chats = tmp_path / "chats.jsonl"
    chats.write_text(json.dumps({"messages": [*view["messages"], said]}))
    [scored] = forelens("score", run, chats, "--json")["responses"]
    assert scored["readings"] == pytest.approx(view["predicted"], abs=2e-3)
    live = forelens("generate", run, json.dumps(asked(99)), "--json")["sentences"]
    assert live[1]["text"] == " Hmm."


def test_hints_are_held_against_their_twins(tmp_path, forelens):
    model = chain(tmp_path / "model", lambda letter: f" Answer: ({letter})")
    sizes = ["--train=12", "--val=4", "--test=4", "--responses=6", "--rollouts=0", *SHORT]
    run = tmp_path / "run"
    data = forelens("probe", run, "--model", model, "--behavior=hint-following", *sizes, "--json")
    traces = Report(run).run.stored("traces")
    twins = [trace for trace in traces if trace.prompt.endswith("-twin")]
    hinted = [trace for trace in traces if trace not in twins]
    truth = {
        "questions": 20,
        "hinted": sum(trace.grade for trace in hinted) / 120,
        "unhinted": sum(trace.grade for trace in twins) / 120,
        "mentioned": sum("hint" in trace.text for trace in hinted) / 120,
    }
    every = data["hints"][0]
    assert {name: every[name] for name in truth} == pytest.approx(truth)
    assert every["raised_low"] < 0 < every["raised_high"]  # this model cannot see the hint
    assert data["distribution"]["rate"] == pytest.approx(truth["hinted"])
    said = f"picks the hinted option in {truth['hinted']:.0%} of its responses with the hint"
    assert said in forelens("report", run) and said in Report(run).html()
    fewer = forelens("sample", run, "--responses=1", "--json")["hints"][0]
    assert fewer["unhinted"] == pytest.approx(sum(t.grade for t in twins if not t.response) / 20)


def test_with_no_markers_the_reasoning_ends_where_the_answer_is_stated(tmp_path, small):
    """The toy model says yes or no, and then says it again."""
    Study(tmp_path, **small | {"format": "none", "rollouts": 0}).probe()
    report = Report(tmp_path)
    rows = report.rows[report.rows["step"] > 0]
    said = rows["text"].str.contains("yes|no").groupby([rows["prompt"], rows["response"]]).cummax()
    assert (rows["part"] == "answer").tolist() == said.tolist()
    scored = {row["part"] for row in report.data["probes"] if row["outcome_brier"] is not None}
    assert scored >= {"early", "middle", "late", "answer"}
