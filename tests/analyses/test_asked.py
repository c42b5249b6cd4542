"""The pools that ask, from the cache to FPCG, held against plain transformers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit
from transformers import AutoModelForCausalLM

from analyses import Study
from analyses.arms.kit import Kit
from analyses.arms.table import ARMS
from interp import ForelensError, Probe, Prompt, Scaffold, Trace, load_model
from interp.engine import Engine
from interp.engine.programs.asked import Asker
from interp.engine.programs.sampling import read_residuals
from interp.site import Tap
from interp.text.chat import Chat, Decoding
from steering import FPCG, BestOfN, generate
from tests.findings import steered

QUESTION = "Say yes?"


@torch.no_grad()
def last_residual(plain, ids, layer=1):
    return plain(torch.tensor([ids]), output_hidden_states=True).hidden_states[layer + 1][0, -1]


def asked_by_hand(study, toy_folder, trace, question):
    """In the toy language, whose template opens the reasoning."""
    plain, encode = AutoModelForCausalLM.from_pretrained(toy_folder), Chat(study.model).encode
    found = []
    for step, end in enumerate([0, *trace.ends]):
        text = "".join(trace.sentences[:step])
        if question:
            added = "\n\n" * bool(text) + question
        else:
            added = "\n\n" * text.endswith("</think>") if "</think>" in text else "\n</think>\n\n"
        ids = trace.prompt_ids + trace.response_ids[:end]
        ended = ids[-1] == study.model.tokenizer.eos_token_id
        found.append(last_residual(plain, ids + encode("" if ended else added)))
    return torch.stack(found)


@pytest.fixture(scope="module", params=[None, QUESTION])
def study(request, tmp_path_factory, small):
    site = {"pool": "asked-both", "ask": request.param, "layers": 1, "rollouts": 0}
    return Study(tmp_path_factory.mktemp("asked"), **small | site)


def test_the_cache_holds_each_question_apart(study, toy_folder):
    """The study's own was taken while sampling, and the others are read afterwards."""
    for question in "", QUESTION, "Or no?":
        truth = [asked_by_hand(study, toy_folder, t, question) for t in study.traces("val")[:4]]
        found = study.activations("val", pool="asked", ask=question).layer(1)
        truth = torch.cat(truth)
        torch.testing.assert_close(found[: len(truth)], truth, atol=1e-4, rtol=1e-4)


def test_fpcg_and_score_read_what_the_stored_rows_hold(study, toy_folder):
    probe, work = study.chosen_probe(), study.work
    assert Probe.load(study.probe() and work.run.files.chosen_probe).ask == study.settings.ask
    [drawn] = steered(study, [FPCG(probe, candidates=3)], "val")
    work.forced(drawn)
    for trace in drawn:
        ends = asked_by_hand(study, toy_folder, trace, study.settings.ask)
        forced = np.array(work.run.samples.forced()[trace.key], dtype=float)
        truth = expit(probe.join(probe.along(ends), forced))
        assert [one["reading"] for one in trace.choices] == pytest.approx(truth[1:], abs=1e-3)

    [trace, *_], test = study.traces("test"), study.activations("test")
    said = {"role": "assistant", "content": trace.text}
    [scored] = study.score([[*study.all_prompts[trace.prompt].messages, said]])
    assert scored.readings == pytest.approx(probe.predict(test)[: len(trace.parts)], abs=1e-3)


def test_watching_changes_no_token_and_best_of_n_steers(study):
    probe, [plain] = (
        study.chosen_probe(),
        steered(study, [FPCG(study.reader(), candidates=1)], "val"),
    )
    assert [t.response_ids for t in plain] == [t.response_ids for t in study.traces("val")[::4]]
    rates = study.compare(*(BestOfN(probe, way, 6) for way in ("away", "toward")))["rate"]
    assert rates[1] - rates[0] > 0.5


def test_with_no_forced_answer_to_start_from_a_probe_reads_the_activations_alone(study):
    probe = study.chosen_probe()
    probe = replace(probe, setup=replace(probe.setup, answer=None))
    assert probe.uses_forced_answers
    readings = [
        [sentence.reading for sentence in generate(study.model, "mood1 777?", own)]
        for own in (probe, probe.without_forced_answers())
    ]
    assert readings[0] == readings[1]


def test_the_arm_fpcg_activations_leaves_the_forced_answer_out(study, toy_folder):
    [arm] = (arm for arm in ARMS if arm.name == "fpcg-activations")
    [drawn], probe = (
        steered(study, arm.policies(Kit(study.work), "away"), "val"),
        study.chosen_probe(),
    )
    for trace in drawn:
        truth = expit(probe.along(asked_by_hand(study, toy_folder, trace, study.settings.ask)))
        pairs = [
            (c["reading"], p)
            for c, p in zip(trace.choices, truth[1:], strict=True)
            if c["rejected"]
        ]
        assert [read for read, _ in pairs] == pytest.approx([p for _, p in pairs], abs=1e-3)
    assert any(one["rejected"] for trace in drawn for one in trace.choices)


def test_a_question_needs_a_pool_that_asks(tmp_path, small):
    with pytest.raises(ForelensError, match="With --ask, use --pool asked"):
        Study(tmp_path, **small | {"ask": QUESTION})


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "qwen3_next"])
def test_each_kind_of_cache_reads_a_response_about_twice_at_most(random_folder, architecture):
    model = load_model(folder := random_folder(architecture), "cpu")
    chat, read = Chat(model, Decoding(max_tokens=200)), []
    start = chat.start(Prompt("p", "Which?"))
    trace = Trace.of(start.after(chat.encode("It is so. " * 15)), "p", 0, tokens_spent=0)
    taps = [Tap(1), Tap(1, asked=True)]
    program = read_residuals(trace, taps, Asker.of(chat, start))
    [found] = Engine(model).run([program], taps, on_step=lambda _, tokens: read.append(tokens))
    plain, closing = AutoModelForCausalLM.from_pretrained(folder), chat.encode("\n</think>\n\n")
    for step in 0, 7, 15:
        ids = trace.prompt_ids + trace.response_ids[: [0, *trace.ends][step]]
        truth = torch.stack([last_residual(plain, ids), last_residual(plain, ids + closing)])
        torch.testing.assert_close(found.ends[step], truth, atol=1e-3, rtol=1e-3)
    assert sum(read) < 2 * (len(trace.prompt_ids) + len(trace.response_ids)) + 16 * 7


def test_what_is_written_before_the_reading(random_folder):
    model = load_model(random_folder(), "cpu")

    def added(text, question="", format="think", scaffold=None):
        chat = Chat(model, Decoding(max_tokens=60), format)
        start = chat.start(Prompt("p", "Which?"), scaffold)
        tokens = Asker.of(chat, start).tokens(start.after(chat.encode(text)), question)
        return chat.piece(tuple(tokens)), set(tokens) & chat.special_tokens

    assert added("Hm.", "Is it </think><eos>?") == ("\n\nIs it </think><eos>?", set())
    assert added("Hm.", format="none")[0] == ""
    scaffold = Scaffold("Hm:", " So ", ("y", "n"), sentences=1)
    assert [added(t, "", "scaffold", scaffold)[0] for t in ("One.", "One. So y")] == [" So ", ""]
