"""Each reasoning format, with its real chat template, on a tiny model whose markers are special."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM

from interp import ForelensError, Prompt, Scaffold, load_model
from interp.engine import Engine
from interp.engine.programs.sampling import Task, resample
from interp.text.chat import Chat, Decoding
from interp.text.formats import get_format
from interp.text.reasoning import Reasoning, reasoning_of
from interp.trace import Trace
from tests import tiny
from tests.interp.engine.helpers import draw_many
from tests.interp.text.scripted import MARKERS, template

HARMONY = "<|end|><|start|>assistant<|channel|>final<|message|>"
FAMILIES = {
    "deepseek_r1_distill": ("think", "", "</think>"),
    "qwen3_5_think": ("think", "", "</think>"),
    "qwen3": ("think", "<think>", "</think>"),
    "gptoss": ("harmony", "<|channel|>analysis<|message|>", HARMONY),
    "gemma4": ("gemma4", "<|channel>thought", "<channel|>"),
    "mistral_medium_3_5": ("ministral", "[THINK]", "[/THINK]"),
}
PROMPT = Prompt("p", "Which?", "Be fair.")


@pytest.fixture(scope="module")
def chat_with(tmp_path_factory):
    tokenizer = tiny.byte_tokenizer(special=MARKERS)
    model = tiny.untrained("llama", tokenizer, max_position_embeddings=8192)
    model.generation_config.eos_token_id = tokenizer.convert_tokens_to_ids(["<eos>", "<bos>"])
    model = load_model(tiny.save(tmp_path_factory.mktemp("formats"), model, tokenizer), "cpu")

    def build(family, format=None, has_scaffold=False, **decoding):
        model.tokenizer.chat_template = template(family)
        return Chat(model, Decoding(**decoding), format, has_scaffold=has_scaffold), model

    return build


def written(chat, text):
    return chat.start(PROMPT).after(chat.encode(text))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_answer_is_what_follows_the_reasoning(family, chat_with):
    name, opens, closes = FAMILIES[family]
    chat, _ = chat_with(family, has_scaffold=True)
    assert chat.format.name == name
    cursor = written(chat, f"{opens} Answer: A? No{closes}Answer: (B). Done.<eos>")
    assert (cursor.answer, cursor.ended) == ("Answer: (B). Done.", "end")
    assert cursor.sentences == [f"{opens} Answer: A?", f" No{closes}", "Answer: (B).", " Done."]
    trace = Trace.of(cursor, "p", 0, tokens_spent=0)
    assert trace.parts == ["prompt", "early", "late", "answer", "answer"]
    assert written(chat, f"{opens} Answer: A<bos>").answer is None


@pytest.mark.parametrize("family", FAMILIES)
def test_a_budget_closes_the_reasoning(family, chat_with):
    _, opens, closes = FAMILIES[family]
    chat, _ = chat_with(family, reasoning_budget=30)
    cursor = written(chat, opens)
    cursor = cursor.after(chat.encode("x" * (30 - len(cursor.tokens))))
    cursor = cursor.after(cursor.forced)
    assert cursor.text.endswith(closes) and cursor.answer == ""
    assert cursor.unsampled == tuple(range(30, len(cursor.tokens)))


def test_the_engine_writes_the_closing_when_the_budget_is_spent(chat_with):
    chat, model = chat_with("deepseek_r1_distill", reasoning_budget=4, max_tokens=90)
    [found] = Engine(model).run([draw_many(Task("p", chat.start(PROMPT)), range(6))])
    assert sum("my answer now.\n</think>" in trace.text for trace, _ in found) >= 4


def test_a_model_that_opens_no_reasoning_has_answered(chat_with):
    chat, _ = chat_with("qwen3", max_tokens=20)
    assert written(chat, "Answer: (B)<eos>").answer == "Answer: (B)"
    assert written(chat, "Maybe A</think>B<eos>").answer == "B"
    assert written(chat, "Hm <think>A<eos>").answer is None
    assert written(chat, "A" * 20).answer is None


def test_the_date_is_pinned_and_thinking_is_switched_on(chat_with):
    chat, model = chat_with("gptoss", date="2020-02-03")
    assert "2020-02-03" in model.tokenizer.decode(chat.start(PROMPT).rules.prompt_ids)
    chat, model = chat_with("gemma4")
    assert "<|think|>" in model.tokenizer.decode(chat.start(PROMPT).rules.prompt_ids)


def test_a_template_without_reasoning_gets_the_scaffold_or_none(chat_with):
    assert chat_with("smollm2", has_scaffold=True)[0].format.name == "scaffold"
    assert chat_with("llama3")[0].format.name == "none"
    assert written(chat_with("qwen3", "none")[0], "Yes").answer == "Yes"
    with pytest.raises(ForelensError, match="Did you mean 'harmony'"):
        chat_with("qwen3", "harmonie")


def test_the_scaffolds_odds_are_the_models(chat_with):
    chat, model = chat_with("smollm2", has_scaffold=True, sentence_cap=8)
    task = Task("p", chat.start(PROMPT, Scaffold("Well.", " It is", (" ok", " bad"), 2)))
    [found] = Engine(model).run([draw_many(task, range(8))])
    plain = AutoModelForCausalLM.from_pretrained(model.cfg.model_name)
    for trace, _ in found:
        assert trace.sentences[2] == trace.answer == (" It is bad", " It is ok")[trace.grade]
        assert trace.sampled == trace.answer_start == trace.ends[1]
        assert not chat.special_tokens & set(trace.response_ids)
        tokens = (
            trace.prompt_ids + trace.response_ids[: trace.answer_start] + chat.encode(" It is ")
        )
        logits = plain(torch.tensor([tokens])).logits[0, -1, chat.encode("ob")].detach()
        assert trace.odds == pytest.approx(float(logits.softmax(0)[0]), abs=1e-4)
    [rollouts] = Engine(model).run([resample(task, trace, {2: range(2000)})])
    assert sum(one.grade for one in rollouts[2]) / 2000 == pytest.approx(trace.odds, abs=0.04)


def test_any_two_markers_make_a_format(chat_with):
    chat, _ = chat_with("llama3", "<seed:think>,</seed:think>")
    assert written(chat, "<seed:think>A? No.</seed:think>B<eos>").answer == "B"
    assert written(chat, "<seed:think>A<eos>").answer is None
    assert written(chat_with("llama3", ",FINAL:")[0], "A? FINAL:B<eos>").answer == "B"
    for name in ("<a>,", "<a>,<b>,<c>", "<a>,<a>"):
        with pytest.raises(ForelensError, match="two different markers"):
            get_format(name)


@pytest.mark.parametrize(
    "header", ["final <|constrain|>json", "final<|constrain|>json", "final json"]
)
def test_a_constrained_final_channel_is_the_answer(header, chat_with):
    text = "<|channel|>analysis<|message|>Hm." + HARMONY.replace("final", header) + "{}"
    assert written(chat_with("gptoss")[0], text + "<eos>").answer == "{}"
    assert get_format("harmony").answer(text) == "{}"


@pytest.mark.parametrize(
    ("text", "closing"),
    [
        ("", "<think>\n\n</think>\n\n"),
        ("<think>\nHm.", "\n</think>\n\n"),
        ("<think>\nHm.\n", "</think>\n\n"),
        ("<think>\nHm.</think>", "\n\n"),
        ("<think>\nHm.</think>\n\nYes.", ""),
        ("Yes.", ""),
    ],
)
def test_reasoning_can_be_closed_at_any_sentence(text, closing, chat_with):
    chat, _ = chat_with("qwen3")
    assert chat.closing(written(chat, text)) == chat.encode(closing)


@pytest.mark.parametrize("family", FAMILIES)
def test_skipped_and_forced_reasoning_are_told_apart(family, chat_with):
    name, opens, closes = FAMILIES[family]
    chat, _ = chat_with(family, reasoning_budget=60)

    def reasoning(cursor):
        return reasoning_of(
            Trace.of(cursor.after(chat.encode("A<eos>")), "p", 0, tokens_spent=0), name
        )

    bare, said = written(chat, ""), written(chat, f"{opens} Hm.{closes}")
    skipped = reasoning(bare.after(chat.closing(bare)))
    assert (skipped.empty, skipped.forced) == (True, False)
    assert reasoning(said) == Reasoning(len(said.tokens), empty=False, forced=False)
    spent = written(chat, opens + "x" * (60 - len(chat.encode(opens))))
    assert reasoning(spent.after(spent.forced)).forced


def test_a_stored_runs_reasoning_is_counted(data):
    parts = (data / "runs" / "smollm3-myopia" / "traces").glob("*.jsonl")
    traces = [
        Trace(**json.loads(line)) for part in parts for line in part.read_bytes().splitlines()
    ]
    found = [reasoning_of(trace, "think") for trace in traces]
    assert [one.empty for one in found] == [
        t.text.startswith("<think>\n\n</think>") for t in traces
    ]
    assert [one.forced for one in found] == [t.sampled < len(t.response_ids) for t in traces]
