"""Rows are handed over as they end, and a whole stage can go through one call."""

import gc
import weakref

import pytest
import torch

from interp import Prompt, load_model
from interp.engine import Engine
from interp.engine.programs.sampling import Task, resample, sample
from interp.text.chat import Chat, Decoding


@pytest.fixture(scope="module", params=["llama", "gpt2"])
def model(request, random_folder):
    return load_model(random_folder(request.param), "cpu")


def uneven_task(model, text="Hello"):
    """One token in eight ends a response."""
    cursor = Chat(model, Decoding(max_tokens=24, sentence_cap=3), "none").start(Prompt(text, text))
    object.__setattr__(cursor.rules, "end_tokens", frozenset(range(0, 256, 8)))
    return Task(text, cursor)


def test_each_row_is_handed_over_at_the_step_that_ends_it(model):
    task, steps, early = uneven_task(model), [], {}

    def finished(trace, residuals):
        model(torch.tensor([[1, 2]]))  # the model is its own again
        early[trace.response] = trace, residuals, len(steps)

    program = sample(task, range(3, 11), read=True, finished=finished)
    [results] = Engine(model).run([program], (1,), on_step=lambda *counts: steps.append(counts))
    assert [early[trace.response][:2] for trace, _ in results] == results
    assert len({len(trace.response_ids) for trace, _ in results}) > 3
    assert len({step - len(trace.response_ids) for trace, _, step in early.values()}) == 1
    sampled, read = map(sum, zip(*steps, strict=True))
    assert sampled == sum(trace.tokens_spent for trace, _ in results)
    assert len(task.cursor.rules.prompt_ids) - read in (0, 1)

    trace, rollouts = max((trace for trace, _ in results), key=lambda t: len(t.ends)), {}
    wanted = {0: [4, 7], 2: [1]}
    program = resample(
        task, trace, wanted, finished=lambda *row: rollouts.update({row[:2]: row[2]})
    )
    [by_step] = Engine(model).run([program])
    assert by_step == {step: [rollouts[step, n] for n in wanted[step]] for step in wanted}


def test_a_long_stage_keeps_the_batch_full_and_holds_nothing_finished(random_folder):
    model, alive, steps = load_model(random_folder(), "cpu"), weakref.WeakSet(), []

    def programs():
        for number in range(60):
            task = uneven_task(model, f"{number} apples")
            alive.add(task.cursor)
            yield sample(task, range(3))

    held = []
    engine = Engine(model, rows=12)
    for count, _ in enumerate(engine.run(programs(), on_step=lambda n, _: steps.append(n))):
        if count == 40:
            gc.collect()
            held.append(len(alive))
    assert held[0] <= 13
    busy = steps[:-24]
    assert sum(busy) / len(busy) > 0.9 * 12
