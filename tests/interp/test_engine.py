"""The engine against a plain transformers pass."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from transformers import AutoModelForCausalLM

from interp import ForelensError, Probe, Prompt, load_model
from interp.chat import Chat, Decoding
from interp.engine import Engine, kernels, lanes, packing, shared_trunk
from interp.engine.memory import bytes_per_token
from interp.engine.patching import SHARED_TRUNK_TYPES
from interp.engine.sampler import draw_tokens
from interp.model import model_id
from interp.rollouts import Task, read_residuals, resample, sample
from interp.streams import stream
from steering import FPCG, AddVector, Vector
from tests import tiny

TEXTS = ["Hi", "A much longer prompt, of some thirty tokens", "A much longer one?", "Why not"]


def tasks_for(model, layers=(), max_tokens=36, texts=TEXTS, cap=11):
    chat = Chat(model, Decoding(max_tokens=max_tokens, sentence_cap=cap))
    return [Task(text, chat.start(Prompt(text, text)), 0, layers) for text in texts]


def random_probe(model, layer):
    width = model.cfg.d_model
    weight = torch.randn(width, generator=torch.Generator().manual_seed(0)) / width
    weights = {"mean": torch.zeros(width), "scale": torch.ones(width), "bias": torch.tensor(0.0)}
    return Probe(model_id(model).site(layer), "prediction", "linear", weights | {"weight": weight})


def sampled(engine, tasks, count=2, **options):
    results = engine.run(sample(task, range(count), **options) for task in tasks)
    return {(t.prompt, t.response): t.response_ids for found in results for t, _ in found}


@pytest.fixture
def drawn_logits(monkeypatch):
    """Every row of logits that a token is drawn from, by the tokens that led to it."""
    seen = {}

    def recording(logits, rows, temperature):
        for own, (cursor, _) in zip(logits, rows, strict=True):
            seen[(*cursor.rules.prompt_ids, *cursor.tokens)] = own.clone()
        return draw_tokens(logits, rows, temperature)

    monkeypatch.setattr(lanes, "draw_tokens", recording)
    return seen


def check_against_transformers(model, name, seen, max_tokens, layers):
    plain = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="eager"
    )
    tasks = tasks_for(model, layers, max_tokens, cap=max_tokens // 4)
    probe = random_probe(model, layers[-1])
    engine = Engine(model, rows=7)  # fewer than the work, so rows are refilled
    engine.limits.chunk = 19
    programs = [sample(task, range(2), read=True) for task in tasks]
    programs += [FPCG(probe, candidates=3).respond(task, 0) for task in tasks[:2]]
    results = [one for found in engine.run(programs, layers) for one in found]
    first = next(one[0] for one in results if isinstance(one, tuple) and len(one[0].ends) > 2)
    task = next(task for task in tasks if task.prompt == first.prompt)
    list(engine.run([resample(task, first, {0: [0], 2: [0, 1]})]))
    [read_again] = engine.run([read_residuals(first)], layers, residuals_only=True)

    @torch.no_grad()
    def truth(tokens):
        out = plain(torch.tensor([tokens]), output_hidden_states=True)
        return out.logits[0], torch.stack([out.hidden_states[n + 1][0] for n in layers], dim=1)

    assert len(seen) > 5 * max_tokens
    for longest in sorted(seen, key=len, reverse=True):
        if longest in seen:
            logits, _ = truth(list(longest))
            for end in range(1, len(longest) + 1):
                if longest[:end] in seen:
                    torch.testing.assert_close(
                        seen.pop(longest[:end]), logits[end - 1], atol=1e-3, rtol=0
                    )
    for one in [*results, (first, read_again)]:
        trace, residuals = one if isinstance(one, tuple) else (one, None)
        logits, hidden = truth(trace.prompt_ids + trace.response_ids)
        chosen = logits[len(trace.prompt_ids) - 1 : -1].log_softmax(-1)[
            range(trace.sampled), trace.response_ids
        ]
        assert trace.logprob == pytest.approx(float(chosen.sum()), abs=2e-3)
        if residuals:
            torch.testing.assert_close(
                residuals.ends, hidden[trace.positions], atol=1e-3, rtol=1e-5
            )
            total = hidden[list(trace.answer_positions)].sum(0)
            torch.testing.assert_close(residuals.answer_sum, total, atol=1e-2, rtol=1e-4)
        else:
            readings = probe(hidden[trace.positions[1:], -1]).tolist()
            assert [choice["reading"] for choice in trace.choices] == pytest.approx(
                readings, abs=1e-4
            )


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_logits_and_residuals_equal_transformers(architecture, random_folder, drawn_logits):
    model = load_model(random_folder(architecture), "cpu")
    assert (Engine(model).slow_because is None) == (architecture in SHARED_TRUNK_TYPES)
    check_against_transformers(model, random_folder(architecture), drawn_logits, 48, (0, 1))


def test_every_shared_trunk_architecture_is_tested():
    assert set(SHARED_TRUNK_TYPES) <= set(tiny.ARCHITECTURES)


def test_smollm2_equals_transformers(smollm, drawn_logits):
    check_against_transformers(smollm, smollm.cfg.model_name, drawn_logits, 12, (3, 22))


def test_exact_without_the_private_kernels(random_folder, drawn_logits, monkeypatch):
    monkeypatch.setattr(kernels, "fused_kernel", lambda *_: None)
    model = load_model(random_folder("gpt_oss"), "cpu")
    check_against_transformers(model, random_folder("gpt_oss"), drawn_logits, 48, (0, 1))


def test_the_private_kernels_are_in_use():
    assert kernels.fused_kernel(torch.device("cpu"), torch.float32, 64) is not None
    assert packing.packing_works() or not torch.backends.mkldnn.is_available()


@pytest.fixture(scope="module")
def model(random_folder):
    return load_model(random_folder("qwen2"), "cpu")


@pytest.fixture(scope="module")
def alone(model):
    """Each prompt sampled on its own."""
    return {
        key: ids for task in tasks_for(model) for key, ids in sampled(Engine(model), [task]).items()
    }


@settings(max_examples=6)
@given(st.integers(1, 14), st.integers(1, 60), st.integers(10**4, 10**6), st.permutations(TEXTS))
def test_tokens_do_not_depend_on_the_batch(model, alone, rows, chunk, memory, texts):
    engine = Engine(model, rows=rows + 2, memory=memory * 5)
    engine.limits.chunk = chunk
    assert sampled(engine, tasks_for(model, texts=texts)) == alone


def test_one_candidate_and_a_zero_vector_are_plain_sampling(model, alone):
    vector = Vector(model_id(model).site(1), torch.ones(32))
    for policy in FPCG(random_probe(model, 1), candidates=1), AddVector(vector, 0.0):
        programs = [p for task in tasks_for(model, (1,)) for p in policy.programs(task, range(2))]
        traces = [trace for found in Engine(model).run(programs, (1,)) for trace in found]
        assert {(t.prompt, t.response): t.response_ids for t in traces} == alone


def test_rollouts_do_not_repeat_the_response(model):
    task = Task("p", Chat(model, Decoding(max_tokens=8), "none").start(Prompt("p", "Hi")))
    [[(trace, _)]] = Engine(model).run([sample(task, [0])])
    [rollouts] = Engine(model).run([resample(task, trace, {0: range(6)})])
    assert len({trace.answer, *(rollout.answer for rollout in rollouts[0])}) == 7


def test_short_rows_get_a_larger_batch_than_their_limit_would_allow(toy_model, monkeypatch):
    batches, real = [], shared_trunk.advance
    monkeypatch.setattr(
        shared_trunk,
        "advance",
        lambda fed, *a: batches.append(sum(len(lane.rows) for lane in fed)) or real(fed, *a),
    )
    [task] = tasks_for(toy_model, max_tokens=480, texts=["mood1 001?"], cap=64)
    budget = 10 * 512 * bytes_per_token(toy_model)
    assert len(sampled(Engine(toy_model, memory=budget), [task], 200)) == 200
    assert batches[1] < 10 < 50 < max(batches)


def test_no_token_of_a_trunk_is_computed_twice(model, monkeypatch):
    fed = []
    real = shared_trunk.forward
    monkeypatch.setattr(
        shared_trunk, "forward", lambda m, t, *a, **k: fed.append(t.numel()) or real(m, t, *a, **k)
    )
    [task] = tasks_for(model, (1,), texts=[TEXTS[1]])
    [[trace]] = Engine(model).run(
        [FPCG(random_probe(model, 1), candidates=4).respond(task, 0)], (1,)
    )
    assert sum(fed) <= len(trace.prompt_ids) + trace.tokens_spent + len(trace.ends) + 1


def test_it_goes_on_after_running_out_of_memory(model, alone, monkeypatch):
    real, calls = shared_trunk.forward, []

    def cramped(model, tokens, *arguments, **options):
        calls.append(tokens.numel())
        if len(calls) > 20 and tokens.numel() > 4:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(model, tokens, *arguments, **options)

    monkeypatch.setattr(shared_trunk, "forward", cramped)
    engine = Engine(model)
    assert sampled(engine, tasks_for(model)) == alone
    assert engine.limits.rows <= 4


def test_the_memory_budget_bounds_the_buffers(model):
    budget = 400_000
    run = shared_trunk.SharedTrunkRun(
        model, (), 1.0, shared_trunk.Limits(256, budget, 256), False, {}
    )
    list(run.run(sample(task, range(20)) for task in tasks_for(model)))
    buffers = [*run.trunks.layers.values(), *run.pages.layers.values()]
    assert budget / 3 < sum(buffer.nbytes for buffer in buffers) < 1.3 * budget


@pytest.mark.parametrize("temperature", [1.0, 0.6])
def test_the_sampler_draws_the_softmax(model, temperature):
    [task] = tasks_for(model, texts=["Hi"])
    logits = torch.randn(700, generator=torch.Generator().manual_seed(0)) * 0.7
    streams = [stream(number) for number in range(60_000)]
    [picks] = draw_tokens(logits.clone()[None], [(task.cursor, streams)], temperature)
    counts = np.bincount([pick.token for pick in picks], minlength=700)
    expected = (logits.double() / temperature).softmax(0).numpy() * len(streams)
    assert stats.chisquare(counts, expected).pvalue > 0.001
    assert picks[0].logprob == pytest.approx(float(logits.log_softmax(0)[picks[0].token]), abs=1e-5)


def test_logits_that_are_not_finite_are_an_error(model):
    [task] = tasks_for(model, texts=["Hi"])
    with pytest.raises(ForelensError, match="not finite"):
        draw_tokens(torch.full((1, 300), torch.nan), [(task.cursor, [1])], 1.0)


def test_bfloat16_stays_close_to_float32(random_folder):
    half, full = (
        load_model(random_folder("qwen3"), "cpu", dtype) for dtype in ("bfloat16", "float32")
    )
    assert model_id(half) == model_id(full)
    edit = AddVector(Vector(model_id(half).site(0), torch.ones(32)), 0.0)
    [[(trace, residuals)]] = Engine(half).run(
        [sample(tasks_for(half)[1], [0], read=True, edit=edit)], (1,)
    )
    [exact] = Engine(full).run([read_residuals(trace)], (1,))
    assert residuals.ends.dtype == torch.bfloat16
    assert torch.cosine_similarity(residuals.ends.float(), exact.ends, dim=-1).min() > 0.99


def test_edited_weights_are_packed_again(tmp_path):
    tokenizer = tiny.byte_tokenizer()
    wide = tiny.untrained("llama", tokenizer, hidden_size=128, intermediate_size=512)
    model = load_model(tiny.save(tmp_path, wide, tokenizer), "cpu")
    engine, tasks = Engine(model), tasks_for(model, max_tokens=8)
    before = sampled(engine, tasks)
    model.blocks[0].mlp.out.weight.data.neg_()
    assert sampled(engine, tasks) == sampled(Engine(model), tasks) != before


@pytest.mark.parametrize(
    "hook",
    [
        "blocks.1.hook_resid_post",
        "blocks.0.hook_attn_out",
        "blocks.1.attn.hook_z",
        "blocks.1.mlp.hook_post",
        "blocks.0.attn.hook_pattern",
    ],
)
def test_the_users_hooks_act_during_generation(hook, random_folder, drawn_logits):
    model = load_model(random_folder(), "cpu")
    [task] = tasks_for(model, max_tokens=6, texts=["Hello"])
    unhooked = sampled(Engine(model), [task], 1)
    drawn_logits.clear()
    model.add_hook(hook, lambda activation, hook: activation * -2)
    assert sampled(Engine(model), [task], 1) != unhooked
    longest = max(drawn_logits, key=len)
    torch.testing.assert_close(
        drawn_logits[longest], model(torch.tensor([longest]))[0, -1], atol=1e-3, rtol=0
    )
