"""What a decode step asks of an accelerator.

The meta device stands in for one. It takes every branch that a GPU does, and since it holds no
values, any wait for a value is an error, except in `download`, which is replaced and counted.
"""

from collections import Counter

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from interp import load_model
from interp.engine import Engine
from interp.engine.decoding import sequences
from interp.engine.decoding.sampler import SamplingParams
from interp.engine.forward import wiring
from interp.model import model_id
from steering import AddVector, Vector
from tests.interp.engine.helpers import draw_many, tasks_for

WAITS = {"aten::item", "aten::_local_scalar_dense", "aten::nonzero", "aten::is_nonzero"}


def last_step(model, edit, trunks, rows, monkeypatch):
    """The operators that it calls, and how often it fetches from the device."""
    fetches, steps = [], []
    profiler = profile(activities=[ProfilerActivity.CPU])

    def download(*tensors):
        fetches.append(len(steps))
        if len(steps) == 3:
            profiler.stop()  # the rest of the step is on the host
        return [torch.arange(one.numel()).view(one.shape).to(one.dtype) for one in tensors]

    def on_step(sampled, read):
        steps.append(sampled)
        if len(steps) == 3:
            profiler.start()

    monkeypatch.setattr(sequences, "download", download)
    monkeypatch.setattr(wiring, "paged_obstacle", lambda _: None)  # it takes meta for offloaded
    texts = [f"{number} " + "long " * (30 + number) for number in range(trunks)]
    tasks = tasks_for(model, max_tokens=4, texts=texts)
    programs = (draw_many(task, range(rows), edit=edit, read=True) for task in tasks)
    engine, sampling = Engine(model, memory=10**9), SamplingParams(0.6, top_p=0.95)
    engine.limits.chunk = 4096
    list(engine.run(programs, [1], on_step=on_step, sampling=sampling))
    assert steps[3] == trunks * rows
    events = [event for event in profiler.events() if event.cpu_parent is None]
    return Counter(event.name for event in events), fetches.count(3)


@pytest.mark.parametrize("architecture", ["qwen3", "qwen3_5_text"])
def test_a_step_waits_once_and_launches_no_more_for_more_rows(
    architecture, random_folder, monkeypatch
):
    model = load_model(random_folder(architecture), "cpu")
    edit = AddVector(Vector(model_id(model).site(0), torch.ones(32)), 1.0)
    model.original_model.to("meta")
    model.cfg.device = "meta"
    few, many = (last_step(model, edit, *size, monkeypatch) for size in ((2, 2), (6, 20)))
    for operators, fetches in few, many:
        assert fetches == 1 and not WAITS & set(operators)
    assert many[0] == few[0] and few[0].total() > 100
