"""Rows are handed over as they end, and a whole stage can go through one call."""

import gc
import weakref

import pytest
import torch

from interp import Prompt, load_model
from interp.engine import Engine
from interp.engine.programs.sampling import Task, resample, sample
from interp.text.chat import Chat, Decoding
from tests.interp.engine.helpers import draw_many


@pytest.fixture(scope="module", params=["llama", "gpt2"])
def model(request, random_folder):
    return load_model(random_folder(request.param), "cpu")


def uneven_task(model, text="Hello"):
    """One token in eight ends a response."""
    cursor = Chat(model, Decoding(max_tokens=24, sentence_cap=3), "none").start(Prompt(text, text))
    object.__setattr__(cursor.rules, "end_tokens", frozenset(range(0, 256, 8)))
    return Task(text, cursor)


def test_each_row_is_handed_over_at_the_step_that_ends_it(model):
    task, steps, ended = uneven_task(model), [], []
    [(trace, *_)] = Engine(model).run([sample(task, 0)])
    program = resample(task, trace, {0: range(8)}, finished=lambda *row: row)
    for event in Engine(model).run([program], on_step=lambda *counts: steps.append(counts)):
        model(torch.tensor([[1, 2]]))  # the model is its own again
        ended.append((event, len(steps)))
    *early, (by_step, _) = ended
    assert [outcome for (_, _, outcome), _ in sorted(early)] == by_step[0]
    assert len({outcome.tokens_spent for outcome in by_step[0]}) > 3
    assert len({step - outcome.tokens_spent for (_, _, outcome), step in early}) == 1
    sampled, read = map(sum, zip(*steps, strict=True))
    assert sampled == sum(outcome.tokens_spent for outcome in by_step[0])
    assert len(task.cursor.rules.prompt_ids) - read in (0, 1)


def test_a_long_stage_keeps_the_batch_full_and_holds_nothing_finished(random_folder):
    model, alive, steps = load_model(random_folder(), "cpu"), weakref.WeakSet(), []

    def programs():
        for number in range(60):
            task = uneven_task(model, f"{number} apples")
            alive.add(task.cursor)
            yield draw_many(task, range(3))

    held = []
    engine = Engine(model, rows=12)
    for count, _ in enumerate(engine.run(programs(), on_step=lambda n, _: steps.append(n))):
        if count == 40:
            gc.collect()
            held.append(len(alive))
    assert held[0] <= 13 + 4  # with the spare trunks'
    busy = steps[:-24]
    assert sum(busy) / len(busy) > 0.9 * 12
