"""Requests come and go, each with its own settings and hooks, and one that fails ends alone."""

import pytest
import torch

from interp import ForelensError, Prompt, load_model
from interp.engine import Engine, Params, SamplingParams
from interp.engine.hooks import hooked_points, tokenwise
from interp.engine.interventions import Patch
from interp.engine.programs.sampling import read_residuals, sample
from interp.engine.requests import Draw, Trunk
from interp.site import Tap
from interp.text.chat import Chat, Decoding
from tests import tiny
from tests.interp.engine.helpers import draw_many, tasks_for

RESIDUAL = "blocks.1.hook_resid_post"


@pytest.fixture(scope="module", params=["llama", "qwen3_5_text", "gpt2"])
def model(request, random_folder):
    return load_model(random_folder(request.param), "cpu")


def finish(engine):
    """Each request's last event."""
    events = []
    while engine.busy:
        events += engine.step()
    return {event.request: event for event in events if event.finished}


def alone(model, program, params):
    """With its hooks on the model itself, as TransformerLens has them."""
    with model.hooks(list(params.hooks)):
        [found] = Engine(model).run([program], params.taps, sampling=params.sampling)
    return found


def by_position(x, hook):
    return x * torch.arange(x.shape[1]).cos()[:, None]


def test_requests_that_join_a_running_batch_get_what_they_would_alone(model):
    task = tasks_for(model, max_tokens=10, cap=4)[1]
    each = [
        Params(),
        Params(SamplingParams(0.3), taps=[2, 0]),
        Params(SamplingParams(top_k=2), taps=[Tap(1, "mlp_out", mean=True)]),
        Params(taps=[2], hooks=[(RESIDUAL, Patch(3.0, [2, 40, 53]))]),
        Params(taps=[2], hooks=[(RESIDUAL, tokenwise(lambda x, hook: -x))]),
        Params(taps=[2], hooks=[("blocks.1.attn.hook_z", Patch(heads=[1]))]),
        Params(taps=[2], hooks=[(RESIDUAL, by_position)]),
    ]
    engine, ids, events = Engine(model), [], []
    for params in each:
        ids.append(engine.add(draw_many(task, [0], read=bool(params.taps)), params))
        events += engine.step()
        assert not hooked_points(model)
    ended = {event.request: event for event in events} | finish(engine)
    assert len({tuple(ended[id].value[0][0].response_ids) for id in ids}) >= 5
    for id, params in zip(ids, each, strict=True):
        [(trace, read)] = ended[id].value
        [(expected, truth)] = alone(model, draw_many(task, [0], read=bool(params.taps)), params)
        assert trace.response_ids == expected.response_ids
        if params.taps:
            torch.testing.assert_close(read.ends, truth.ends, atol=1e-3, rtol=1e-4)


def test_hooked_requests_share_their_steps(random_folder):
    model, steps = load_model(random_folder(), "cpu"), 0
    engine, task = Engine(model), tasks_for(model, max_tokens=10)[0]
    for layer in range(3):
        engine.add(sample(task, 0), Params(hooks=[(f"blocks.{layer}.hook_attn_out", Patch())]))
    while engine.busy:
        steps += engine.step() is not None
    assert steps <= 11 and engine.tokens_sampled > 20


def test_a_read_that_stops_early_lends_no_keys_to_a_draw(model):
    task = tasks_for(model, max_tokens=6)[1]
    [(trace, *_)] = Engine(model).run([sample(task, 0)])
    engine = Engine(model)
    engine.limits.chunk = 16
    engine.add(read_residuals(trace), Params(taps=[0], residuals_only=True))
    for _ in range(3):
        engine.step()
    late = engine.add(sample(task, 0))
    assert finish(engine)[late].value.trace.response_ids == trace.response_ids


def test_draws_on_two_trunks_each_have_their_own(toy_model):
    chat = Chat(toy_model, Decoding(max_tokens=24))
    texts = [("mood0 001?", " so down. so down."), ("mood2 001?", " so up. so up.")]

    def program():
        starts = [chat.start(Prompt(p, p)).after(chat.encode(text)) for p, text in texts]
        draws = [Draw(Trunk(c.rules.prompt_ids + c.tokens), c, range(300)) for c in starts]
        return [sum("yes" in one.cursor.text for one in own) / 300 for own in (yield draws)]

    [rates] = Engine(toy_model).run([program()])
    assert rates == pytest.approx([tiny.true_probability(*one) for one in texts], abs=0.04)


def failing_programs(task):
    def at_once():
        raise ValueError("at once")
        yield

    def later():
        yield Draw(Trunk.of_prompt(task.cursor), task.cursor, [5], one_sentence=True)
        raise ValueError("later")

    def in_its_report():
        yield Draw(Trunk.of_prompt(task.cursor), task.cursor, [5, 6], report=lambda *_: 1 / 0)

    def on_another_trunk():
        yield Draw(Trunk([1, 2, 3]), task.cursor, [5])

    def past_the_vocabulary():
        yield Draw(Trunk.of_prompt(task.cursor), task.cursor, [5], told=[10**6])

    def breaks(x, hook):
        raise KeyError("in a hook")

    plain = Params()
    return [
        (at_once(), plain, ValueError),
        (later(), plain, ValueError),
        (in_its_report(), plain, ZeroDivisionError),
        (on_another_trunk(), plain, ForelensError),
        (past_the_vocabulary(), plain, (IndexError, OverflowError)),
        (sample(task, 0), Params(hooks=[(RESIDUAL, tokenwise(breaks))]), KeyError),
        (sample(task, 0), Params(hooks=[(RESIDUAL, Patch(torch.nan, [10]))]), ForelensError),
    ]


def test_one_that_fails_or_leaves_ends_alone(model):
    tasks, engine = tasks_for(model, max_tokens=10, cap=3), Engine(model)
    good = [engine.add(sample(task, 0)) for task in tasks]
    leaving = engine.add(sample(tasks[0], 1))
    engine.step(), engine.step()
    bad = {
        engine.add(program, params): error for program, params, error in failing_programs(tasks[0])
    }
    engine.abort(leaving)
    ended = finish(engine)
    assert ended.keys() == {*good, *bad}
    for id, error in bad.items():
        assert isinstance(ended[id].error, error), id
    for id, task in zip(good, tasks, strict=True):
        expected = alone(model, sample(task, 0), Params()).trace
        assert ended[id].value.trace.response_ids == expected.response_ids


def test_run_yields_the_others_and_then_raises(model):
    tasks, found = tasks_for(model, max_tokens=4), []
    programs = [sample(tasks[0], 0), failing_programs(tasks[0])[0][0], sample(tasks[1], 0)]
    with pytest.raises(ValueError, match="at once"):
        found.extend(Engine(model, rows=1).run(programs))
    assert [one.trace.prompt for one in found] == [task.prompt for task in tasks[:2]]


def test_requests_that_leave_give_back_every_page(random_folder):
    model = load_model(random_folder(), "cpu")
    engine, tasks = Engine(model), tasks_for(model, max_tokens=200, cap=5)
    object.__setattr__(tasks[0].cursor.rules, "end_tokens", frozenset())
    engine.add(draw_many(tasks[0], [0]))
    [backend] = engine._backends
    for round in range(10):
        ids = [engine.add(draw_many(task, range(3))) for task in tasks[1:]]
        for _ in range(1 + round % 3):
            engine.step()
        for id in ids:
            engine.abort(id)
    assert engine.busy and backend.scheduler.cache.pages.taken <= 2
