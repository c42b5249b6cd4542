"""Rows that outgrow the memory are preempted alone, and the rest go on at the full budget."""

import json
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from interp import ForelensError, load_model
from interp.engine import Engine
from interp.engine.backends import paged
from interp.engine.decoding.jobs import Request
from interp.engine.decoding.sampler import Pick
from interp.engine.decoding.sequences import advance
from interp.engine.forward.wiring import Means
from interp.engine.programs.sampling import read_residuals, resample
from interp.engine.requests import Draw, Trunk
from interp.engine.scheduling import forecast, memory, scheduler
from interp.engine.scheduling.memory import Footprint, Limits, Throttle
from interp.text.sentences import SentenceRule
from steering import FPCG
from tests.interp.engine.helpers import draw_many, random_probe, tasks_for

pytestmark = pytest.mark.usefixtures("short_pages")


@dataclass
class Countdown:
    """Stands in for a cursor. The row ends at a length that the scheduler cannot see."""

    rules: SimpleNamespace
    left: int
    forced, at_sentence_end = (), False
    tokens = property(lambda self: [])
    ended = property(lambda self: not self.left)

    def fork(self):
        return Countdown(self.rules, self.left)

    def after(self, tokens):
        return self.fork()

    def push(self, token):
        self.left -= 1


def schedule(traces, budget, page_length, limit):
    """Schedule rows, given as a cut and a length, with no model. The budget is in tokens."""

    def program(number, rows):
        trunk = Trunk([number] * max(cut for cut, _ in rows))
        rules = {cut: SimpleNamespace(prompt_ids=[number] * cut, limit=limit) for cut, _ in rows}
        replies = yield [Draw(trunk, Countdown(rules[cut], n), [0]) for cut, n in rows]
        assert [len(branch.tokens) for [branch] in replies] == [n for _, n in rows]

    plan = scheduler.Scheduler(Throttle(Limits(256, budget, 2048)), Footprint(1), page_length)
    wiring = SimpleNamespace(means=Means(), shares_keys_with=lambda other: True)
    held, read, events, running = [], 0, [], []
    waiting = [Request(n, program(n, rows), None, wiring, events) for n, rows in enumerate(traces)]
    while waiting or running:
        while waiting and plan.has_room:
            running.append(waiting.pop(0))
            plan.submit(*running[-1].resume())
        batch = plan.next_batch()
        plan.cache.prepare(batch.spans)
        held.append(plan.bytes_held)
        read += sum(prefill.span.length for prefill in batch.prefills)
        groups = list(batch.rows)
        plan.settle(batch, advance(groups, {group: [Pick(0)] for group in groups}, []))
        for request in [one for one in running if one.is_ready() and not one.resume()]:
            running.remove(request)
            plan.release(request)
    assert [event.error for event in events] == [None] * len(traces)
    again = read - sum(max(cut for cut, _ in rows) - 1 for rows in traces)
    sampled = sum(length for rows in traces for _, length in rows)
    busy = held[len(held) // 4 : 3 * len(held) // 4]
    return SimpleNamespace(
        peak=max(held) / budget, used=np.mean(busy) / budget, again=again / sampled
    )


def test_long_tailed_rows_keep_the_budget_in_use(monkeypatch):
    monkeypatch.setattr(forecast, "_FIRST_GUESS", 5)  # far too low
    lengths = np.random.default_rng(0).lognormal(3, 1, (100, 8)).clip(1, 500).astype(int)
    found = schedule([[(20, int(n)) for n in own] for own in lengths], 1200, 4, 500)
    assert found.peak <= 1 and found.used > 0.8 and 0 < found.again < 0.06


def published_rollouts(path, scale, traces, rollouts=10):
    """A rollout from a sentence is as long as what is left there of a response to that prompt."""
    for prompt in json.loads(path.read_text())[:traces]:
        ends = [
            np.cumsum([0, *map(len, one["sentences"])]) // 4 // scale for one in prompt["responses"]
        ]
        start, steps = len(prompt["input_prompt"]) // 4 // scale + 1, len(ends[0]) - 1
        yield [
            (start + int(ends[0][step]), 1 + int(own[-1] - own[step * (len(own) - 1) // steps]))
            for step in range(0, steps, max(1, scale // 2))
            for own in ends[:rollouts]
        ]


@pytest.mark.parametrize("gibibytes, token_bytes", [(4.8, 131_072), (10, 262_144)])  # 8B and 32B
def test_the_published_lengths_keep_the_budget_in_use(data, gibibytes, token_bytes, monkeypatch):
    scale = 16  # of lengths, pages and memory alike
    monkeypatch.setattr(forecast, "_FIRST_GUESS", forecast._FIRST_GUESS // scale)
    model = "DeepSeek-R1-Distill-Llama-8B" if gibibytes < 5 else "Qwen3-14B"
    traces = list(published_rollouts(data / "trajectories" / model / "sep.json", scale, 15))
    budget = int(gibibytes * 2**30 / token_bytes / scale)
    found = schedule(traces, budget, 128 // scale, 8192 // scale)
    assert found.peak <= 1 and found.used > 0.8 and found.again < 0.06


@pytest.fixture(scope="module", params=["qwen2", "qwen3_5_text"])
def model(request, random_folder):
    return load_model(random_folder(request.param), "cpu")


def mixed_work(engine, on_step=None):
    """Sampling, FPCG, resampling and reading in one call. Returns what came of each."""
    tasks, found = tasks_for(engine.model, (1,), 16, cap=5), {}
    policy = FPCG(random_probe(engine.model, 1), candidates=2)

    def study(task):
        [(trace, residuals), _] = yield from draw_many(task, range(2), read=True)
        rollouts = yield from resample(task, trace, {0: [0], 1: [0, 1], 2: [0]})
        torch.testing.assert_close(
            (yield from read_residuals(trace)).ends, residuals.ends, atol=1e-3, rtol=0
        )
        found[task.prompt] = trace.response_ids, rollouts

    def steered(task):
        trace = yield from policy.respond(task, 0)
        found[task.prompt, "steered"] = trace.response_ids

    programs = [make(task) for task in tasks[:3] for make in (study, steered)]
    list(engine.run(programs, (1,), on_step=on_step))
    return found


@pytest.fixture(scope="module")
def unhindered(model):
    counts = []
    return mixed_work(Engine(model), lambda *step: counts.append(step)), np.sum(counts, axis=0)


def test_rows_that_were_set_aside_draw_the_same_tokens(model, unhindered, monkeypatch):
    monkeypatch.setattr(forecast.LengthForecast, "length", lambda *_: 1)  # so everything is let in
    footprint, counts, stores = Footprint.of(model), [], set()
    real = paged.StepAttention
    monkeypatch.setattr(paged, "StepAttention", lambda s, *a: stores.add(s) or real(s, *a))
    budget = 130 * footprint.token + 16 * footprint.state
    engine = Engine(model, rows=4 if footprint.state else 256, memory=budget)
    expected, (sampled, read) = unhindered
    assert mixed_work(engine, lambda *step: counts.append(step)) == expected
    assert np.sum(counts, axis=0)[0] == sampled and np.sum(counts, axis=0)[1] > read
    [cache] = stores
    buffers = [*cache.pages.buffers.values(), *cache.states.buffers.values()]
    assert 0.9 * budget < sum(buffer.nbytes for buffer in buffers) <= budget


def test_the_batch_recovers_after_the_device_runs_out_of_memory(model, unhindered, monkeypatch):
    monkeypatch.setattr(memory, "_FIRST_PATIENCE", 2)
    real, counts, failures = paged.draw_for, [], []

    def cramped(*arguments):  # after the forward pass, which has changed the recurrent states
        if len(counts) == 6 and len(failures) < 3:
            failures.append(1)
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(*arguments)

    monkeypatch.setattr(paged, "draw_for", cramped)
    assert mixed_work(Engine(model), lambda sampled, _: counts.append(sampled)) == unhindered[0]
    assert sum(counts) == unhindered[1][0]
    assert counts[6] <= 1 and max(counts[7:]) >= 12


def test_a_device_that_cannot_hold_one_row_is_an_error(model, monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(paged, "forward", full)
    with pytest.raises(ForelensError, match="single row"):
        mixed_work(Engine(model))


def test_a_sentence_may_pass_its_cap_as_a_tool_call_does(random_folder, monkeypatch):
    """Such a row outgrows what was set aside for one sentence."""
    monkeypatch.setattr(SentenceRule, "must_go_on", lambda _, text, start, names: len(text) < 40)
    model = load_model(random_folder(), "cpu")
    tasks, policy = tasks_for(model, [1], 70, cap=4), FPCG(random_probe(model, 1), candidates=3)

    def written(**limits):
        traces = Engine(model, **limits).run((policy.respond(task, 0) for task in tasks), [1])
        return {trace.prompt: (trace.response_ids, trace.ends) for trace in traces}

    roomy = written()
    assert written(memory=200_000) == roomy and max(ends[:1] for _, ends in roomy.values()) > [30]
