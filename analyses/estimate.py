"""What a study will cost, from a short trial that is then thrown away."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from analyses.arms import CONTROLS, RANDOM_VECTORS
from analyses.layers import cached_layers, vector_layers
from analyses.progress import Progress
from analyses.run import Run
from analyses.settings import Settings
from analyses.splits import SPLITS
from analyses.study import Study
from interp.engine.memory import bytes_per_token
from interp.engine.requests import Draw, Program, Trunk
from interp.run_folder import RunFolder
from interp.trace import Trace

_TRIAL_PROMPTS, _TRIAL_RESPONSES, _TIMED_TOKENS = 6, 2, 8
_BYTES_STORED_FOR_A_TOKEN = 12


def estimate(
    folder: str | Path, progress: Progress | None = None, **options: Any
) -> dict[str, Any]:
    """For the whole study, whatever the folder holds already. Nothing is written to it."""
    if RunFolder(folder).exists:
        options = Run(folder).settings.model_dump(exclude_none=True) | options
    workers = options.pop("workers", None) or 1
    with tempfile.TemporaryDirectory() as scratch:
        study = Study(scratch, progress=progress, **options)
        items = [
            (prompt, list(range(_TRIAL_RESPONSES)))
            for prompt in study.prompts("train")[:_TRIAL_PROMPTS]
        ]
        traces = [
            trace for found in study.work("Trial", "sample", [items], ()) for trace, _ in found
        ]
    settings, model, engine = study.settings, study.model, study.local_worker.engine
    length, prompt_length, sentences = (
        float(np.mean([len(getattr(trace, name)) for trace in traces]))
        for name in ("response_ids", "prompt_ids", "ends")
    )
    row_bytes = bytes_per_token(model) * study.local_worker.task(items[0][0]).cursor.rules.limit
    rows = max(1, min(engine.limits.rows, engine.limits.memory // row_bytes))
    speed = _tokens_per_second(study, traces[0], rows)

    responses = {split: getattr(settings, split) * settings.responses_in(split) for split in SPLITS}
    futures = np.mean([sum(len(t.response_ids) - end for end in t.ends) for t in traces])
    resampled = sum(settings.resampled_in(split) for split in SPLITS)
    bare_prompts = sum(
        min(settings.resampled_in(split), getattr(settings, split)) for split in SPLITS
    )
    tokens = {
        "responses": sum(responses.values()) * length
        + (settings.train + settings.val + settings.test) * prompt_length,
        "rollouts": settings.rollouts * (resampled * futures + bare_prompts * length),
        "steering": _steered_lengths(settings, study.depth) * length,
    }
    total, layers = sum(tokens.values()), len(cached_layers(settings, study.depth))
    residuals = (
        sum(responses.values())
        * (sentences + 3)
        * layers
        * model.cfg.d_model
        * model.cfg.dtype.itemsize
    )
    weights = sum(weight.nbytes for weight in model.original_model.parameters())
    return {
        "tokens": {name: round(count) for name, count in (tokens | {"total": total}).items()},
        "tokens_per_second": speed * workers,
        "seconds": total / speed / workers,
        "memory_gb": (weights + min(engine.limits.memory, rows * row_bytes)) / 2**30,
        "disk_gb": (residuals + total * _BYTES_STORED_FOR_A_TOKEN) / 2**30,
        "batch_rows": rows,
        "trial": {
            "responses": len(traces),
            "tokens": length,
            "sentences": sentences,
            "cut_off": sum(t.answer is None for t in traces),
        },
    }


def _tokens_per_second(study: Study, trace: Trace, rows: int) -> float:
    """A full batch, from the middle of a response."""
    chat, engine = study.local_worker.chat, study.local_worker.engine
    ids = trace.prompt_ids + trace.response_ids[: len(trace.response_ids) // 2]
    trunk, cursor = Trunk(ids), chat.follow(ids, _TIMED_TOKENS)
    cursor.rules = replace(cursor.rules, end_tokens=frozenset())

    def program() -> Program[float]:
        yield [Draw(trunk, cursor, [0])]  # computes the trunk, which is not timed
        start = time.perf_counter()
        yield [Draw(trunk, cursor, [row]) for row in range(rows)]
        return rows * _TIMED_TOKENS / (time.perf_counter() - start)

    [speed] = engine.run([program()])
    return speed


def _steered_lengths(settings: Settings, depth: int) -> float:
    """The steering stage in response lengths. A vector's perplexity takes a second pass."""
    most, scopes = max(settings.candidates), 1 if settings.format == "none" else 2
    asked = set(settings.arms) | set(CONTROLS if "controls" in settings.arms else ())
    extra = {
        "random-candidate": 1,
        "random-vector": 2 * RANDOM_VECTORS,
        "instruction": 4,
        "best-of-n": 2 * most,
        "adaptive": most,
        "hybrid": 2 * (most + 1),
        "probe-direction": 4,
        "sae-feature": 4,
        "project-out": 2,
    }
    extras = sum(cost for name, cost in extra.items() if name in asked or "all" in asked)
    on_test = 1 + 2 * most + 4 * scopes + extras + most * len(settings.targets)
    swept = 4 * scopes * len(settings.multipliers) * len(vector_layers(settings, depth))
    swept += 2 * sum(settings.candidates) if len(settings.candidates) > 1 else 0
    return (
        on_test * settings.test * settings.steer_responses
        + swept * settings.val * settings.sweep_responses
    )
