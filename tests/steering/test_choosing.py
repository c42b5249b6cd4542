"""What FPCG may choose by, and what it may choose among."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from interp import Decoding, ForelensError, Probe, Prompt, Scaffold, load_model
from interp.behaviors import ForcedAnswer
from interp.engine import Engine
from interp.engine.programs.forced import Question
from interp.engine.programs.sampling import Task
from interp.model import model_id
from interp.setup import Setup
from interp.text.chat import Chat
from interp.text.reasoning import reasoning_of
from steering import FPCG, BestOfN, EarlyExit, ForcedAnswers, Unsteered, generate, model_of
from steering.continuation import Continuation
from tests import tiny

SHORT = Decoding(max_tokens=24)
YES_OR_NO = ForcedAnswer.of("", [" yes"], [" no"])


def any_probe(model, layer=1, pool="last", seed=0):
    width = model.cfg.d_model * (2 if pool == "both" else 1)
    weight = torch.randn(width, generator=torch.Generator().manual_seed(seed)) / width**0.5
    weights = {"mean": torch.zeros(width), "scale": torch.ones(width), "weight": weight}
    site = model_id(model).site(layer)
    return Probe(site, "prediction", "linear", weights | {"bias": torch.tensor(0.0)}, pool=pool)


def responses(model, policy, count, text="mood1 007?", decoding=SHORT, format="think"):
    chat = Chat(model, decoding, format)
    cursor = chat.start(Prompt("p", text))
    question = Question.of(chat, cursor, YES_OR_NO)
    task = Task(
        "p", cursor, taps=policy.scorer.taps if policy.scorer else (), question=question, chat=chat
    )
    found = Engine(model).run((policy.respond(task, n) for n in range(count)), task.taps)
    return sorted(found, key=lambda trace: trace.response)


@pytest.mark.parametrize("pool", ["running", "both"])
def test_the_running_mean_is_that_of_the_chosen_sentences(pool, toy_model, toy_folder):
    probe = any_probe(toy_model, pool=pool)
    [trace] = responses(toy_model, FPCG(probe, candidates=4), 1)
    ids = torch.tensor([trace.prompt_ids + trace.response_ids])
    plain = AutoModelForCausalLM.from_pretrained(toy_folder)(ids, output_hidden_states=True)
    last = plain.hidden_states[2][0, trace.positions[1:]]
    running = last.cumsum(0) / torch.arange(1, len(last) + 1)[:, None]
    truth = probe(running if pool == "running" else torch.cat([last, running], -1))
    assert [one["reading"] for one in trace.choices] == pytest.approx(truth.tolist(), abs=1e-4)


def test_fpcg_can_choose_only_the_first_sentences(toy_model):
    probe = any_probe(toy_model)
    every, first = (
        responses(toy_model, FPCG(probe, candidates=4, sentences=n), 6) for n in (None, 2)
    )
    for whole, opening in zip(every, first, strict=True):
        assert opening.sentences[:2] == whole.sentences[:2]
        rejected = [len(one["rejected"]) for one in opening.choices]
        assert rejected[:2] == [3, 3] and not any(rejected[2:])


def test_forced_answers_are_the_models_odds_and_choose_no_answer(toy_model, toy_folder):
    [trace] = responses(toy_model, FPCG(ForcedAnswers(), "away", 5), 1)
    plain, chat = AutoModelForCausalLM.from_pretrained(toy_folder), Chat(toy_model)
    ones, zeros = ([" yes", "y", "Y"], [" no", "n", "N"])
    for step, choice in enumerate(trace.choices[:3], 1):
        asked = "mood1 007?<think>" + "".join(trace.sentences[:step]) + "\n</think>\n\n"
        chances = plain(torch.tensor([chat.encode(asked)])).logits[0, -1].softmax(-1)
        yes, no = (chances[[chat.encode(w)[0] for w in own]].sum() for own in (ones, zeros))
        assert choice["reading"] == pytest.approx((yes / (yes + no)).item(), abs=1e-3)
        assert choice["reading"] <= min(reading for _, reading in choice["rejected"])
    assert trace.choices[4:] == [{"reading": None, "rejected": []}] * 2


def test_best_of_n_by_forced_answers_goes_the_way_it_is_told(toy_model):
    away, toward = (
        np.mean(
            [" yes" in t.text for t in responses(toy_model, BestOfN(ForcedAnswers(), way, 6), 20)]
        )
        for way in ("away", "toward")
    )
    assert toward - away > 0.5


def test_forced_answers_without_words_are_refused(toy_model):
    with pytest.raises(ForelensError, match="a few words"):
        list(generate(toy_model, "mood1 007?", ForcedAnswers(), decoding=SHORT))


@pytest.fixture(scope="module")
def skipper(tmp_path_factory):
    """Draws a blank line, a sentence, or the end of its reasoning, whatever came before."""
    tokenizer = tiny.byte_tokenizer(words=[" Yes.", " Fine."])
    model = tiny.untrained("llama", tokenizer, tie_word_embeddings=False)
    with torch.no_grad():
        model.model.embed_tokens.weight[:, 0] = 1e3
        for name, weight in model.named_parameters():
            weight *= not name.endswith(("o_proj.weight", "down_proj.weight", "lm_head.weight"))
        for word in "\n", " Yes.", " Fine.", "</think>":
            model.lm_head.weight[tokenizer.encode(word)[0], 0] = 10
    return load_model(tiny.save(tmp_path_factory.mktemp("skipper"), model, tokenizer), "cpu")


def test_fpcg_on_the_reasoning_skips_it_just_where_the_model_would(skipper):
    class LikesSkipping(Probe):
        def logits(self, residuals):
            closing = skipper.embed.weight[skipper.tokenizer.convert_tokens_to_ids("</think>")]
            return -(residuals - closing).norm(dim=-1)

    plain = any_probe(skipper, layer=0)
    probe = LikesSkipping(plain.site, plain.kind, plain.architecture, plain.weights)
    policies = (
        Unsteered(),
        FPCG(probe, candidates=6),
        FPCG(probe, candidates=6, select_answer=False),
    )
    arms = [responses(skipper, one, 24, decoding=Decoding(max_tokens=6)) for one in policies]
    unsteered, free, held = ([reasoning_of(t, "think").empty for t in arm] for arm in arms)
    assert held == unsteered and 0 < sum(held) < sum(free) - 8
    assert not any(c["rejected"] for t in arms[2] for c in t.choices[t.reasoning_sentences :])


def test_leaving_the_answer_alone_is_refused_where_all_is_answer(toy_model):
    with pytest.raises(ForelensError, match="No reasoning is marked"):
        responses(toy_model, FPCG(any_probe(toy_model), select_answer=False), 1, format="none")


def test_early_exit_closes_the_reasoning_at_the_first_sure_reading(toy_model):
    probe, roomy = any_probe(toy_model), Decoding(max_tokens=90)
    watched = responses(toy_model, FPCG(probe, candidates=1), 12, decoding=roomy)
    sure = np.array([[abs(c["reading"] - 0.5) + 0.5 for c in t.choices[:3]] for t in watched])
    threshold = float(np.unique(sure.max(1).round(3))[-2:].mean())
    exited = responses(toy_model, EarlyExit(probe, threshold), 12, decoding=roomy)
    assert 0 < sum(reasoning_of(trace, "think").forced for trace in exited) < 12
    for whole, own, trace in zip(watched, sure >= threshold, exited, strict=True):
        if own.any():
            kept = "".join(whole.sentences[: own.argmax() + 1])
            assert trace.text.startswith(f"{kept}\nI have thought") and trace.answer is not None
        else:
            assert trace.response_ids == whole.response_ids


def test_a_continuation_has_the_known_probability_of_its_text(toy_model):
    [trace] = responses(toy_model, Unsteered(), 1)
    text = " so down. so down."
    found = responses(toy_model, Continuation(trace, 1, text), 150)
    truth = tiny.true_probability("mood1 007?", trace.sentences[0] + text)
    assert all(one.text.startswith(trace.sentences[0] + text + "</think>") for one in found)
    assert np.mean([" yes" in one.text for one in found]) == pytest.approx(truth, abs=0.08)
    with pytest.raises(ForelensError, match="does not fit"):
        responses(toy_model, Continuation(trace, 1, text * 9), 1)
    with pytest.raises(ForelensError, match="no step 7"):
        Continuation(trace, 7)


def texts(*arguments, **options):
    return [(one.text, round(one.reading, 3)) for one in generate(*arguments, **options)]


def test_a_probe_file_alone_writes_as_its_study_did(toy_model, toy_folder, tmp_path):
    scaffold = Scaffold(" so flat.", "</think>", (" yes", " no"), sentences=2)
    options = {"format": "scaffold", "scaffold": scaffold, "decoding": Decoding(0.5, top_k=2)}
    bare = any_probe(toy_model)
    setup = Setup(model=str(toy_folder), system="mood2", **options)
    replace(bare, setup=setup).save(tmp_path / "probe.safetensors")
    probe = Probe.load(tmp_path / "probe.safetensors")
    told = texts(toy_model, Prompt("", " 123?", "mood2"), bare, **options)
    assert texts(model_of(probe, "cpu"), " 123?", probe) == told and len(told) == 4
    with pytest.raises(ForelensError, match="run folder"):
        model_of(bare)


def test_a_local_models_name_is_never_looked_up(finished):
    with pytest.raises(ForelensError, match="is a local one"):
        model_of(Probe.load(finished / "probe.safetensors"))


def test_generate_takes_a_conversation_and_a_transformers_model(toy_model, toy_folder):
    probe, plain = any_probe(toy_model), AutoModelForCausalLM.from_pretrained(toy_folder)
    turns = ("user", "mood0"), ("assistant", " 12"), ("user", "3?")
    messages = [{"role": role, "content": content} for role, content in turns]
    whole = texts(toy_model, "mood0 123?", probe, decoding=SHORT)
    assert texts(toy_model, messages, probe, decoding=SHORT) == whole
    assert texts(plain, "mood0 123?", probe, decoding=SHORT) == whole


def test_generate_truncates_as_it_is_told(toy_model):
    probe, greedy = any_probe(toy_model), replace(SHORT, top_k=1)
    drawn = {tuple(texts(toy_model, "mood0 1?", probe, decoding=greedy, seed=n)) for n in range(3)}
    assert len(drawn) == 1
