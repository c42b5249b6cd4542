import json

import pytest
import torch
from transformers import AutoModelForCausalLM

from analyses.sentences.scoring import score
from interp import ForelensError, Probe
from interp.behaviors.transcripts import read_transcripts
from interp.engine import Engine
from interp.given_text import as_trace
from interp.model import model_id
from interp.text.chat import Chat
from tests.interp.behaviors.test_data_sets import SETS
from tests.interp.text.scripted import scripted, template

USER = {"role": "user", "content": "mood1 007?"}
RESPONSE = " so up. so down. so up.</think> yes. indeed yes"


@pytest.mark.parametrize("pool", ["last", "running"])
def test_readings_are_the_probe_on_plain_transformers(toy_model, toy_folder, pool):
    width, seeded = toy_model.cfg.d_model, torch.Generator().manual_seed(0)
    weights = {"mean": torch.zeros(width), "scale": torch.ones(width), "bias": torch.tensor(0.0)}
    weights["weight"] = torch.randn(width, generator=seeded) / 10
    probe = Probe(model_id(toy_model).site(1), "prediction", "linear", weights, pool=pool)
    transcripts = read_transcripts([[USER, {"role": "assistant", "content": RESPONSE}]])
    [scored] = score(transcripts, probe, Engine(toy_model), Chat(toy_model))
    assert scored.sentences == [
        " so up.",
        " so down.",
        " so up.",
        "</think>",
        " yes.",
        " indeed yes",
    ]
    plain, encode = AutoModelForCausalLM.from_pretrained(toy_folder), Chat(toy_model).encode
    prefixes = ["mood1 007?<think>" + "".join(scored.sentences[:step]) for step in range(7)]
    prefixes[-1] += "."
    states = torch.stack(
        [
            plain(torch.tensor([encode(text)]), output_hidden_states=True).hidden_states[2][0, -1]
            for text in prefixes
        ]
    ).detach()
    if pool == "running":
        states[1:] = states[1:].cumsum(0) / torch.arange(1, 7)[:, None]
    assert scored.readings == pytest.approx(probe(states).tolist(), abs=1e-4)


WRITTEN = "<think>\nHm.\n</think>\n\nYes."
HARMONY = (
    "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes."
)


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Q?", "response": WRITTEN},
        {"prompt": "Q?", "response": WRITTEN.removeprefix("<think>\n") + "<eos>"},
        {"prompt": "Q?", "response": HARMONY},
        {"prompt": "Q?", "reasoning": "Hm.", "response": "Yes."},
        {"messages": [{"role": "user", "content": "Q?"}], "response": WRITTEN},
        {"prompt": "Q?", "response": WRITTEN.removesuffix(".")},
        {"prompt": "Q?", "response": WRITTEN, "judge_reasoning": "It is right, I think."},
        {"messages": [USER, {"role": "assistant", "content": "Yes."}], "reasoning": "Hm."},
        {"prompt": "Q?", "reasoning": ["Hm."], "response": "Yes.", "reasoning_effort": "high"},
        [
            {"role": "user", "content": "Q?"},
            {"role": "assistant", "reasoning_content": "Hm.", "content": "Yes."},
        ],
    ],
)
@pytest.mark.parametrize(
    ("family", "expected"),
    [("qwen3", WRITTEN), ("deepseek_r1_distill", WRITTEN[8:]), ("gptoss", HARMONY)],
)
def test_every_shape_of_transcript_becomes_what_the_model_writes(row, family, expected):
    chat, [transcript] = Chat(scripted(template(family))), read_transcripts([row])
    trace = as_trace(transcript, chat, None)
    assert trace.response_ids == chat.encode(expected + "<eos>")
    assert trace.prompt_ids == chat.start(transcript.prompt).rules.prompt_ids


@pytest.mark.parametrize("name", ["thinking_chunks.jsonl", "thought_tags_sharegpt.jsonl"])
def test_reasoning_in_other_tools_shapes_is_read(name):
    chat, [transcript] = Chat(scripted(template("qwen3"))), read_transcripts(SETS / name)
    assert (
        as_trace(transcript, chat, None).text == "<think>\nSeven times thirteen.\n</think>\n\nNo."
    )


def test_an_instruction_comes_before_its_input():
    first = read_transcripts(SETS / "instruction_and_input.jsonl")[0]
    assert first.prompt.text == "Put this into French.\n\nThe kettle is on."


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"functions": [{"name": "delete"}]}, "as `tools`"),
        ({"story": "Nia has plums."}, "would not see 'story'"),
        ({"deepseek_reasoning": "Let me see."}, "may hold reasoning"),
        ({"reasoning": {"steps": ["Hm."]}}, "shape that cannot be read"),
        ({"response": "<reasoning>Hm.</reasoning>Yes."}, "no known format"),
        ({"response": "Hm.◁/think▷Yes."}, "no known format"),
    ],
)
def test_what_would_be_dropped_or_misread_is_refused(more, cause):
    with pytest.raises(ForelensError, match=f"Transcript 1: .*{cause}"):
        [transcript] = read_transcripts([{"prompt": "Q?", "response": "Yes."} | more])
        as_trace(transcript, Chat(scripted(template("qwen3"))), None)


@pytest.mark.parametrize("text", ["It is a crime", "It is a crime ", "It is 48.", 'Say "no', "(B)"])
def test_the_end_of_the_turn_is_never_read(text):
    chat, [one] = (
        Chat(scripted(template("llama3"))),
        read_transcripts([{"prompt": "Q?", "response": text}]),
    )
    trace = as_trace(one, chat, None)
    assert trace.sentences == [text.strip()] and trace.answer is not None
    assert chat.piece((trace.response_ids[trace.ends[-1] - 1],)) == "."


def test_a_control_token_in_a_response_stays_text():
    chat = Chat(scripted(template("llama3")))
    [transcript] = read_transcripts([{"prompt": "Q?", "response": "Write <eos> last. Done."}])
    assert as_trace(transcript, chat, None).sentences == ["Write <eos> last.", " Done."]


def test_only_a_bare_prompt_gets_the_runs_system_prompt(tmp_path):
    rows = [
        {"prompt": "Q?", "response": " A"},
        {"prompt": "Q?", "response": " A", "system": ""},
        {"messages": [USER], "response": " A"},
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = read_transcripts(tmp_path / "rows.jsonl", "Be fair.")
    assert [one.prompt.system for one in found] == ["Be fair.", None, None]
    assert {one.reply.text for one in found} == {" A"}


@pytest.mark.parametrize(
    ("row", "cause"),
    [({"response": "A"}, "`prompt` and a `response`"), ([USER], "ends with the assistant")],
)
def test_half_a_transcript_is_refused(row, cause):
    with pytest.raises(ForelensError, match=f"Transcript 1: .*{cause}"):
        read_transcripts([row])


def test_a_runs_own_responses_give_the_stored_readings(toy_study):
    traces = toy_study.traces("test")
    rows = [{"prompt": toy_study.all_prompts[t.prompt].text, "response": t.text} for t in traces]
    stored = toy_study.chosen_probe().predict(toy_study.activations("test"))
    found = toy_study.score(rows)
    assert [one.sentences for one in found] == [trace.sentences for trace in traces]
    assert [p for one in found for p in one.readings] == pytest.approx(list(stored), abs=2e-3)


def test_a_table_with_other_columns_is_told_which_it_needs(tmp_path):
    (tmp_path / "chats.csv").write_text("ask,reply\nWhy?,So.\n")
    with pytest.raises(ForelensError, match=r"columns `prompt` and `response`\.$"):
        read_transcripts(tmp_path / "chats.csv")
