"""The engine against a plain transformers pass."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from interp import Prompt, load_model
from interp.engine import Engine
from interp.engine.attention import kernels, recurrence, tiles
from interp.engine.forward.architectures import PAGED_TYPES
from interp.engine.programs.sampling import Task, read_residuals, resample
from interp.engine.scheduling.memory import bytes_per_token, page_dtype
from interp.model import model_id
from interp.text.chat import Chat, Decoding
from steering import FPCG, AddVector, Vector
from tests import tiny
from tests.interp.engine.helpers import (
    TEXTS,
    check_against_transformers,
    draw_many,
    random_probe,
    sampled,
    tasks_for,
)


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_logits_and_residuals_equal_transformers(
    architecture, random_folder, drawn_logits, short_pages
):
    model = load_model(random_folder(architecture), "cpu")
    assert (Engine(model).slow_because is None) == (architecture in PAGED_TYPES)
    check_against_transformers(model, random_folder(architecture), drawn_logits, 16, (0, 1))


def test_a_rotation_that_changes_with_the_length_is_followed(tmp_path, drawn_logits):
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    rotary = {"rope_type": "longrope", "rope_theta": 1e4, **factors}
    tokenizer = tiny.byte_tokenizer()
    changes = {"rope_parameters": rotary, "original_max_position_embeddings": 12}
    plain = tiny.untrained("phi3", tokenizer, **changes)
    model = load_model(tiny.save(tmp_path, plain, tokenizer), "cpu")
    sampled(Engine(model), tasks_for(model, max_tokens=10, texts=["Hello"]))
    assert min(map(len, drawn_logits)) < 12 < max(map(len, drawn_logits))
    for tokens, logits in drawn_logits.items():
        truth = plain(torch.tensor([tokens])).logits[0, -1]
        torch.testing.assert_close(logits, truth, atol=1e-3, rtol=0)


def test_every_shared_trunk_architecture_is_tested():
    assert set(PAGED_TYPES) <= set(tiny.ARCHITECTURES)


def test_smollm2_equals_transformers(smollm, drawn_logits):
    check_against_transformers(smollm, smollm.cfg.model_name, drawn_logits, 12, (3, 22))


def test_exact_without_the_private_kernels(random_folder, drawn_logits, short_pages, monkeypatch):
    monkeypatch.setattr(kernels, "fused_kernel", lambda *_: None)
    model = load_model(random_folder("gpt_oss"), "cpu")
    check_against_transformers(model, random_folder("gpt_oss"), drawn_logits, 16, (0, 1))


@pytest.mark.parametrize("architecture", ["gpt_oss", "qwen3_next"])
def test_exact_with_an_accelerators_tiles(
    architecture, random_folder, drawn_logits, short_pages, monkeypatch
):
    monkeypatch.setattr(tiles.LayerKind, "on_cpu", False)
    monkeypatch.setattr(tiles, "_ACCELERATOR_QUERY", 1)  # so that small tiles are cut too
    monkeypatch.setattr(recurrence, "_WORTH_A_PASS_OF_ITS_OWN", 0)  # as for a real model's states
    model = load_model(random_folder(architecture), "cpu")
    check_against_transformers(model, random_folder(architecture), drawn_logits, 16, (0, 1))


def test_the_private_kernels_are_in_use():
    assert kernels.fused_kernel(torch.device("cpu"), torch.float32, 64) is not None


@pytest.fixture(scope="module")
def model(random_folder):
    return load_model(random_folder("qwen2"), "cpu")


@pytest.fixture(scope="module")
def alone(model):
    """Each prompt sampled on its own."""
    return {
        key: ids
        for task in tasks_for(model, max_tokens=12)
        for key, ids in sampled(Engine(model), [task]).items()
    }


@settings(max_examples=6)
@given(st.integers(1, 14), st.integers(1, 60), st.integers(10**4, 10**6), st.permutations(TEXTS))
def test_tokens_do_not_depend_on_the_batch(model, alone, rows, chunk, memory, texts):
    engine = Engine(model, rows=rows + 2, memory=memory * 5)
    engine.limits.chunk = chunk
    assert sampled(engine, tasks_for(model, max_tokens=12, texts=texts)) == alone


def test_one_candidate_and_a_zero_vector_are_plain_sampling(model, alone):
    vector = Vector(model_id(model).site(1), torch.ones(32))
    for policy in FPCG(random_probe(model, 1), candidates=1), AddVector(vector, 0.0):
        programs = [policy.respond(task, n) for task in tasks_for(model, (1,), 12) for n in (0, 1)]
        traces = Engine(model).run(programs, (1,))
        assert {(t.prompt, t.response): t.response_ids for t in traces} == alone


def test_rollouts_do_not_repeat_the_response(model):
    task = Task("p", Chat(model, Decoding(max_tokens=8), "none").start(Prompt("p", "Hi")))
    [[(trace, _)]] = Engine(model).run([draw_many(task, [0])])
    [rollouts] = Engine(model).run([resample(task, trace, {0: range(6)})])
    assert len({trace.answer, *(rollout.answer for rollout in rollouts[0])}) == 7


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5_text", "gpt2"])
def test_no_token_is_read_twice(architecture, random_folder):
    model, steps = load_model(random_folder(architecture), "cpu"), []
    [task] = tasks_for(model, (1,), 16, texts=[TEXTS[1]], cap=4)

    def read_by(programs):
        steps.clear()
        results = list(Engine(model).run(programs, (1,), on_step=lambda _, n: steps.append(n)))
        return results, sum(steps)

    policy = FPCG(random_probe(model, 1), candidates=3)
    (trace, other), read = read_by([policy.respond(task, 0), policy.respond(task, 1)])
    prompt, written = len(trace.prompt_ids), len(trace.response_ids + other.response_ids)
    assert len(trace.ends) > 3
    # The stock cache reads each winning sentence once; the shared trunk has it from its row.
    assert prompt - 1 <= read <= prompt + (written if architecture == "gpt2" else 0)
    _, read = read_by([resample(task, trace, {step: [0, 1] for step in range(4)})])
    assert prompt - 1 <= read <= prompt + trace.ends[2]


def test_bfloat16_stays_close_to_float32(random_folder):
    half, full = (
        load_model(random_folder("qwen3"), "cpu", dtype) for dtype in ("bfloat16", "float32")
    )
    assert model_id(half) == model_id(full)
    edit = AddVector(Vector(model_id(half).site(0), torch.ones(32)), 0.0)
    [[(trace, residuals)]] = Engine(half).run(
        [draw_many(tasks_for(half)[1], [0], read=True, edit=edit)], (1,)
    )
    [exact] = Engine(full).run([read_residuals(trace)], (1,))
    assert residuals.ends.dtype == torch.bfloat16
    assert torch.cosine_similarity(residuals.ends.float(), exact.ends, dim=-1).min() > 0.99


@pytest.mark.parametrize("architecture, dtype", [("gemma2", "float16"), ("qwen2", "float32")])
def test_mixed_precision_holds_keys_in_half_the_room(architecture, dtype, random_folder):
    mixed, full = (
        load_model(random_folder(architecture), "cpu", one) for one in ("mixed", "float32")
    )
    assert page_dtype(mixed) == getattr(torch, dtype)
    assert bytes_per_token(mixed) * 4 == bytes_per_token(full) * page_dtype(mixed).itemsize
    [[(trace, residuals)]] = Engine(mixed).run(
        [draw_many(tasks_for(mixed)[1], [0], read=True)], (2,)
    )
    [exact] = Engine(full).run([read_residuals(trace)], (2,))
    assert ((residuals.ends - exact.ends).norm(dim=-1) / exact.ends.norm(dim=-1)).max() < 0.003
