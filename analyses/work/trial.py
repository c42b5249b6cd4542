"""Short measurements of a model, each of which stops when its time is up."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import psutil
import torch

from analyses.work.worker import Worker
from interp.engine.programs.sampling import sample
from interp.engine.requests import Draw, Program, Read, Trunk
from interp.engine.scheduling.memory import bytes_per_token
from interp.text.prompt import Prompt
from interp.trace import Trace

_PROMPTS, _RESPONSES = 3, 4
_SECONDS_FOR_RESPONSES, _SECONDS_FOR_SPEED = 15, 8
_MOST_STEPS = 8
_ROWS_THAT_FILL_A_CPU = 96


class _OutOfTime(Exception):
    pass


def trial_responses(worker: Worker, prompts: Sequence[Prompt]) -> tuple[list[Trace], list[float]]:
    """The responses that ended in time, and about how many tokens each of the others had."""
    programs = [
        sample(worker.task(one), n) for one in prompts[:_PROMPTS] for n in range(_RESPONSES)
    ]
    steps: list[tuple[float, int]] = []
    traces: list[Trace] = []

    def on_step(sampled: int, _read: int) -> None:
        steps.append((time.monotonic(), sampled))
        if steps[-1][0] - steps[0][0] > _SECONDS_FOR_RESPONSES:
            raise _OutOfTime

    with suppress(_OutOfTime):
        for found in worker.engine.run(programs, on_step=on_step, sampling=worker.params.sampling):
            traces.append(found.trace)
    left = len(programs) - len(traces)
    spent = sum(sampled for _, sampled in steps) - sum(trace.tokens_spent for trace in traces)
    return traces, [spent / left for _ in range(left)]


@dataclass(frozen=True)
class Speeds:
    rows: int
    sampling: float  # tokens a second
    reading: float
    memory: int  # bytes, with the keys and values of a full batch


def speeds_of(worker: Worker, prompt: Prompt, length: float) -> Speeds:
    """Of a full batch, whose rows start at different places so that none shares a computation."""
    engine, chat = worker.engine, worker.chat
    ids = worker.task(prompt).cursor.rules.prompt_ids
    row_bytes = bytes_per_token(worker.model) * max(1, round(length))
    rows = max(1, min(engine.limits.rows, engine.limits.memory // row_bytes))
    on_cpu = torch.device(worker.model.cfg.device).type == "cpu"
    timed_rows = min(rows, _ROWS_THAT_FILL_A_CPU) if on_cpu else rows
    steps: list[tuple[float, int, int]] = []

    def draw(trunk: Trunk, row: int) -> Draw:
        cursor = chat.follow(ids[: len(ids) - row % len(ids)], _MOST_STEPS)
        cursor.rules = replace(cursor.rules, end_tokens=frozenset())
        return Draw(trunk, cursor, [row])

    def program(trunk: Trunk) -> Program[None]:
        yield [draw(trunk, 0)]  # reads the trunk, and does whatever is done only once
        steps.append((time.monotonic(), 0, 0))
        yield Read(Trunk(ids[::-1]), [len(ids) - 1])
        yield [draw(trunk, row) for row in range(timed_rows)]

    def on_step(sampled: int, read: int) -> None:
        if steps:
            steps.append((time.monotonic(), sampled, read))
            if len(steps) > 3 and steps[-1][0] - steps[0][0] > _SECONDS_FOR_SPEED:
                raise _OutOfTime

    with suppress(_OutOfTime):
        list(engine.run([program(Trunk(ids))], [0], on_step=on_step))
    timed = [(now - before[0], *counts) for before, (now, *counts) in pairwise(steps)]
    reading = next(read / seconds for seconds, _, read in timed if read)
    seconds, sampled, _ = [step for step in timed if step[1]][-1]
    on_gpu = torch.cuda.memory_allocated() if torch.cuda.is_initialized() else 0
    weights = on_gpu or psutil.Process().memory_info().rss
    return Speeds(rows, sampled / seconds, reading, weights + rows * row_bytes)
