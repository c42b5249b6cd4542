"""Each way of steering does what it says, on the toy language."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from analyses.arms.audit import audit_rows, audited
from analyses.arms.comparison import perplexity, perplexity_ratio
from analyses.arms.stage import measure
from analyses.probes.sweep import sweep_probes
from interp import Decoding, ForelensError, Probe, load_model
from interp.probing.labels import with_labels
from steering import FPCG, AddVector, BestOfN, Instruction, ProjectOut, Unsteered, generate
from tests import tiny
from tests.findings import steered


@pytest.fixture(scope="module")
def probe(toy_study):
    """On outcomes: the toy model never learnt to answer early, so its forced answers mislead."""
    train, val = (with_labels(toy_study.activations(s), "outcome") for s in ("train", "val"))
    return sweep_probes(train, val, toy_study.activations("test"), range(3)).best()


@pytest.fixture(scope="module")
def vector(toy_study):
    return toy_study.vector(2)


def rows_of(study, *policies, responses=4):
    return study.compare(*policies, responses=responses).to_dict("records")


def test_more_candidates_move_the_rate_further(toy_study, probe):
    rates = [
        row["rate"]
        for row in rows_of(
            toy_study, *(FPCG(probe, candidates=k, select_answer=False) for k in (1, 2, 6))
        )
    ]
    assert rates[0] + 0.1 < rates[1] < rates[2] - 0.05


def test_a_random_candidate_stays_at_the_unsteered_rate(toy_study, probe):
    plain, blind = rows_of(toy_study, Unsteered(), FPCG(probe, at_random=True), responses=10)
    assert blind["difference_low"] < 0 < blind["difference_high"]
    assert blind["rate"] == pytest.approx(0.5, abs=0.1) and blind["rate"] != plain["rate"]


def test_the_real_vector_beats_random_ones(toy_study, vector):
    def spread(one):
        toward, away = rows_of(toy_study, AddVector(one, 1.0), AddVector(one, -1.0), responses=2)
        return toward["rate"] - away["rate"]

    assert spread(vector) > 0.2 + max(abs(spread(vector.random(seed))) for seed in range(3))


def test_adaptive_keeps_the_effect_for_fewer_tokens(toy_study, probe):
    full, adaptive = rows_of(
        toy_study, FPCG(probe, "away"), FPCG(probe, "away", adaptive=True), responses=2
    )
    assert adaptive["tokens"] < full["tokens"] / 3
    assert adaptive["rate"] < 0.2


@pytest.mark.parametrize("target", [0.25, 0.7])
def test_a_target_rate_is_met(toy_study, probe, target):
    [row] = rows_of(toy_study, FPCG(probe, target=target, candidates=5), responses=8)
    assert row["rate"] == pytest.approx(target, abs=0.1)


def test_the_controls_that_should_work_do(toy_study, probe):
    asked, best = rows_of(toy_study, Instruction("Say no", "away"), BestOfN(probe, "toward", 5))
    assert asked["rate"] < 0.3 and best["rate"] > 0.85
    assert best["tokens"] == pytest.approx(5 * best["length"], rel=0.05)


@pytest.mark.parametrize("kind", ["mlp", "detection", "sae"])
def test_fpcg_takes_every_kind_of_probe(toy_study, kind):
    probe = toy_study.chosen_probe(kind)
    away, toward = rows_of(
        toy_study, *(FPCG(probe, way, 4) for way in ("away", "toward")), responses=1
    )
    assert toward["rate"] - away["rate"] > 0.4


def test_the_audit_agrees_with_an_honest_probe_and_catches_a_fooled_one(toy_study, probe):
    def audit(policy):
        [arm] = measure(toy_study.work, [policy], "test", 1)
        cuts = {trace.key: steps for trace, steps in audited(arm, toy_study.settings)}
        toy_study.work.rollouts(arm.traces, cuts)
        return audit_rows(toy_study.work, arm)[0]

    honest = audit(FPCG(probe, candidates=4))
    assert abs(honest["gap"]) < 0.15 and honest["measured"] > 0.7
    push = toy_study.vector(probe.layer).along(probe.direction, "probe")
    fooled = audit(FPCG(probe, candidates=1, vector=AddVector(push, 0.2, scope="reasoning")))
    assert fooled["gap_low"] > 0.1 and abs(fooled["clean"] - fooled["measured"]) < 0.15


def test_hybrid_adds_the_two_effects(toy_study, probe, vector):
    push = AddVector(vector, 0.6)
    chosen = FPCG(probe, candidates=2, select_answer=False)
    *apart, both = rows_of(toy_study, push, chosen, replace(chosen, vector=push))
    assert both["rate"] > max(row["rate"] for row in apart)


def test_perplexity_is_the_unsteered_models(toy_study, toy_model, vector):
    for policy in AddVector(vector, 1.0), Instruction("Say no"), ProjectOut(vector):
        [traces] = steered(toy_study, [policy], "test")
        prompt = toy_study.traces("test")[0].prompt_ids
        ids = torch.tensor([prompt + traces[0].response_ids])
        losses = toy_model(ids, return_type="loss", loss_per_token=True)[0, len(prompt) - 1 :]
        assert traces[0].logprob == pytest.approx(-losses.sum().item(), abs=1e-2)


def test_generate_streams_readings_and_rejected_candidates(toy_model, probe):
    prompt, decoding = "mood1 900?", Decoding(max_tokens=24)
    steered = list(generate(toy_model, prompt, FPCG(probe, "away", 6), decoding=decoding))
    assert [s.part for s in steered] == ["prompt", *["reasoning"] * 4, "answer", "answer"]
    assert all(
        len(s.rejected) == 5 and s.reading <= min(p for _, p in s.rejected) for s in steered[1:]
    )
    watched = list(generate(toy_model, prompt, probe, decoding=decoding))
    truth = [
        tiny.true_probability(prompt, "".join(s.text for s in watched[: n + 1]))
        for n in range(len(watched))
    ]
    assert not any(s.rejected for s in watched)
    assert np.abs(np.array([s.reading for s in watched]) - truth).mean() < 0.15


def test_a_probe_loads_outside_its_run_and_refuses_another_model(probe, random_folder, tmp_path):
    probe.save(tmp_path / "probe.safetensors")
    with pytest.raises(ForelensError, match="cannot be used on"):
        generate(load_model(random_folder()), "Hi", Probe.load(tmp_path / "probe.safetensors"))


def test_the_perplexity_ratio_and_its_interval(toy_study):
    plain = toy_study.traces("test")
    noise = np.random.default_rng(0).normal(0.5, 0.2, len(plain))
    worse = [
        replace(t, logprob=t.logprob - nats * t.sampled)
        for t, nats in zip(plain, noise, strict=True)
    ]
    ratio = perplexity_ratio(worse, plain, toy_study.all_prompts)
    assert ratio.value == pytest.approx(perplexity(worse) / perplexity(plain))
    assert np.log(ratio.high / ratio.low) == pytest.approx(4.1 * 0.2 / len(plain) ** 0.5, rel=0.3)
