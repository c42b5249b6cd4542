import re

import pytest
import torch
from transformers import AutoModelForCausalLM

from interp import ForelensError, Prompt, load_model
from interp.text.chat import Chat, Decoding
from interp.text.settling import Settled, _first_words, settle_format
from interp.text.template_args import parse_template_args
from tests.interp.text.scripted import scripted, template

PROMPTS = [Prompt.of(f"What is {number} squared?") for number in range(5)]
SEED = "<seed:think>,</seed:think>"


def settle(family, writes, format=None, prompts=PROMPTS, has_scaffold=False, **arguments):
    model, decoding = scripted(template(family), writes), Decoding(template_args=arguments)
    return settle_format(model, prompts, decoding, format, has_scaffold=has_scaffold)


@pytest.mark.parametrize(
    ("family", "writes", "format", "arguments"),
    [
        ("phi4_mini_reasoning", "<think>\nHm", "think", {}),
        ("phi4_mini_reasoning", {"Sure.": 0.8, "<think>": 0.2}, "think", {}),
        ("phi4_mini", "Sure.", "none", {}),
        ("qwen3", "\n<think>\nHm", "think", {}),
        ("qwen3_5_nothink", "Hm", "think", {}),
        ("deepseek_r1_distill", "Hm", "think", {}),
        ("deepseekv3_v5", "Hm", "think", {"thinking": True}),
        ("mistral_medium_3_5", "[THINK]Hm", "ministral", {"reasoning_effort": "high"}),
        ("gptoss", "<|channel|>analysis", "harmony", {}),
        ("gemma4", "<|channel>thought", "gemma4", {}),
        ("lfm2_v3", "Sure.", "none", {}),  # names </think> only to strip it from earlier turns
        ("lfm2_v3", "[1] Sure.", "none", {}),
    ],
)
def test_the_format_is_what_the_model_writes(family, writes, format, arguments):
    assert settle(family, writes) == Settled(format, arguments)


def test_a_switch_reaches_the_prompt():
    model = scripted(template("deepseekv3_v5"))
    settled = settle_format(model, PROMPTS)
    chat = Chat(model, Decoding(template_args=settled.template_args), settled.format)
    assert model.tokenizer.decode(chat.prompt_ids(PROMPTS[0])).endswith("<think>")


def test_reasoning_that_the_user_switched_off_stays_off():
    assert settle("deepseekv3_v5", "Sure.", thinking=False) == Settled("none", {"thinking": False})
    assert settle("qwen3", "Sure.", has_scaffold=True, enable_thinking=False).format == "scaffold"
    with pytest.raises(ForelensError, match=r"closes the reasoning.*--format none"):
        settle("qwen3", "Sure.", "think", enable_thinking=False)


def test_a_system_prompt_can_switch_reasoning_off(smollm3_template):
    model = scripted(smollm3_template, "<think>")
    quiet = Prompt.of("Hello?", "/no_think")
    assert settle_format(model, [quiet]).format == "none"
    assert settle_format(model, [quiet, *PROMPTS]).format == "think"
    chat = Chat(model, Decoding(max_tokens=3), "think")
    assert chat.start(quiet).after(chat.encode("Yes")).answer == "Yes"


@pytest.fixture
def smollm3_template():
    """Its switch, in small."""
    return (
        "{% for m in messages %}{{ m.content }}{% endfor %}"
        "{% if '/no_think' in messages[0].content %}<think>\n\n</think>\n{% endif %}"
    )


@pytest.mark.parametrize(
    ("family", "writes", "format", "advice"),
    [
        ("llama3", "<seed:think>Hm", None, "--format '<seed:think>,CLOSE'"),
        ("llama3", "<seed:think>Hm", "think", "--format '<seed:think>,CLOSE'"),
        ("llama3", "<plan>Hm", None, "--format '<plan>,CLOSE'"),
        ("llama3", "[THINK]Hm", "think", "--format ministral"),
        ("deepseek_r1_distill", "Hm", SEED, "--format think"),
        ("qwen3", "Sure.", None, "opens none.*--format none"),
        ("mistral_medium_3_5", "Sure.", None, "opens none.*--format none"),
    ],
)
def test_a_disagreement_stops_and_names_the_option(family, writes, format, advice):
    with pytest.raises(ForelensError, match=advice):
        settle(family, writes, format)


def test_the_option_that_is_named_settles_it():
    assert settle("llama3", "<seed:think>Hm", SEED).format == SEED
    assert settle("llama3", "<plan>Hm", "none").format == "none"
    assert settle("qwen3", "Sure.", "think").format == "think"


@pytest.mark.parametrize(
    ("family", "writes", "steps"),
    [("deepseek_r1_distill", "Hm", 0), ("qwen3", "<think>Hm", 1), ("llama3", "Sure.", 3)],
)
def test_the_look_is_short(family, writes, steps):
    model = scripted(template(family), writes)
    settle_format(model, PROMPTS)
    assert model.original_model.steps == steps


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5_text", "gpt2"])
def test_the_look_is_the_models_greedy_text(architecture, random_folder, monkeypatch):
    monkeypatch.setattr("interp.text.settling._UNFINISHED", re.compile(".*", re.DOTALL))
    monkeypatch.setattr("interp.text.settling._TOKENS", 5)
    model = load_model(random_folder(architecture), "cpu")
    chat, plain = Chat(model), AutoModelForCausalLM.from_pretrained(random_folder(architecture))
    ids = chat.prompt_ids(PROMPTS[0])
    greedy = plain.generate(torch.tensor([ids]), max_new_tokens=5, do_sample=False)[0, len(ids) :]
    written = tuple(token for token in greedy.tolist() if token not in chat.end_tokens)
    assert _first_words(model, chat, PROMPTS[0], []) == chat.piece(written).lstrip()


def test_template_arguments_are_typed_and_checked():
    assert parse_template_args("thinking=False, budget=512,name=a, b,p=.5") == {
        "thinking": False,
        "budget": 512,
        "name": "a, b",
        "p": 0.5,
    }
    with pytest.raises(ForelensError, match="name=value"):
        parse_template_args("thinking")
    with pytest.raises(ForelensError, match="no argument 'enable_thinkng'"):
        settle("qwen3", "<think>", enable_thinkng=True)


@pytest.mark.parametrize(
    ("ending", "opening", "closing"),
    [
        ("<|open|>think<|sep|>", "<|open|>think<|sep|>", "<|close|>think<|sep|>"),
        ("<|bot|>\nHere are my reasoning steps:\n", "Here are my reasoning steps:", "[FINAL]"),
        ("<|bot|>Let me work this out.", "Let me work this out.", "[FINAL]"),
        ("\n### Thinking\n", "### Thinking", "### Answer"),
    ],
)
def test_a_template_that_opens_the_reasoning_in_any_way_is_noticed(ending, opening, closing):
    model = scripted("{{ messages[-1].content }}" + ending, "Hm.")
    with pytest.raises(ForelensError, match=f"--format '{re.escape(opening)},CLOSE'"):
        settle_format(model, PROMPTS)
    format = settle_format(model, PROMPTS, format=f"{opening},{closing}").format
    assert Chat(model, format=format).start(PROMPTS[0]).rules.opened
    assert settle_format(model, PROMPTS, format="none").format == "none"


@pytest.mark.parametrize(
    "ending", ["\n### Response:\n", "/nothink<|bot|>", "<|open|>think<|sep|><|close|>think<|sep|>"]
)
def test_a_template_that_opens_none_is_left_alone(ending):
    assert settle_format(scripted("{{ messages[-1].content }}" + ending), PROMPTS).format == "none"
