"""What a study will cost, from a trial of about a minute that is then thrown away."""

import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from scipy.stats import lognorm

from analyses.arms.cost import Lengths, asked_tokens, steering_tokens
from analyses.run.layers import cached_taps, sae_layers
from analyses.run.prefixes import whole_responses
from analyses.run.run import Run, holds_run
from analyses.run.splits import SPLITS
from analyses.settings import Settings
from analyses.work.opening import open_work
from analyses.work.progress import Progress
from analyses.work.trial import Speeds, speeds_of, trial_responses
from analyses.work.worker import Worker
from interp.behaviors import Grader, Prompt
from interp.text.cursor import Rules
from interp.trace import Trace

_ENOUGH_STORED, _MOST_STORED = 12, 500
_MOST_WORDS = 100  # of an answer, at which to ask whether its grade is settled
_TOKENS_IN_A_SENTENCE = 16  # where no response ended in time to say
# Fitted to the 1,800 responses of three reasoning models that were published with the paper.
_USUAL_LENGTHS = lognorm(s=0.74, scale=505)
_TOKENS_TO_FORCE_AN_ANSWER = 6
_BYTES_STORED_FOR_A_TOKEN = 12


@dataclass(frozen=True)
class Trial:
    """Where the responses' length comes from."""

    responses: int
    stored: bool  # they were in the run already
    unfinished: int  # still being written when the time was up
    cut_off: int
    tokens: float  # the mean that the estimate assumes
    fewest_tokens: float
    most_tokens: float
    sentences: float


@dataclass(frozen=True)
class Estimate:
    tokens: dict[str, int]  # by stage, those that are only read included
    sampled_tokens: int
    tokens_per_second: float
    seconds: float
    memory_gb: float
    disk_gb: float
    batch_rows: int
    trial: Trial


def estimate(folder: str | Path, progress: Progress | None = None, **options: Any) -> Estimate:
    """For the whole study, whatever the folder holds already. Nothing is written to it."""
    stored: list[Trace] = []
    if holds_run(folder):
        run = Run(folder)
        if not options.keys() & set(Settings.names_in("samples")):
            stored = run.stored_traces(*SPLITS)[:_MOST_STORED]
        options = run.settings_with_paths.model_dump(exclude_none=True) | options
    workers = options.pop("workers", None) or 1
    with tempfile.TemporaryDirectory() as scratch:
        work = open_work(scratch, progress=progress, **options)
        run, worker, prompts = work.run, work.local_worker, work.run.prompts("train")
    settings, model = run.settings, run.model

    work.progress.stage("Trial")
    known = len(stored) >= _ENOUGH_STORED
    traces, unfinished = (stored, []) if known else trial_responses(worker, prompts)
    trial = _lengths(traces, unfinished, known, worker.task(prompts[0]).cursor.rules)
    speeds = speeds_of(worker, prompts[0], trial.tokens)
    prompt_length = fmean(len(worker.task(one).cursor.rules.prompt_ids) for one in prompts[:20])
    share = [t.reasoning_sentences / len(t.ends) for t in traces if t.ends] or [1]
    lengths = Lengths(trial.tokens, trial.tokens * fmean(share), trial.sentences)
    grader = work.grading.behavior.grader
    settled = [_share_until_settled(t, run.all_prompts.get(t.prompt), grader) for t in traces] or [
        1
    ]
    forcing = _tokens_to_force(worker, prompts[0], lengths, prompt_length)
    costs = _costs(settings, model.layers, lengths, prompt_length, fmean(settled), forcing)

    tokens = {name: round(sampled + read) for name, (sampled, read) in costs.items()}
    seconds = sum(_seconds(speeds, *cost) for cost in costs.values()) / workers
    rows = sum(_responses(settings, split) for split in SPLITS) * (trial.sentences + 3)
    width = len(cached_taps(settings, model.layers)) * model.d_model
    disk = rows * width * worker.model.cfg.dtype.itemsize
    total = sum(tokens.values())
    return Estimate(
        tokens | {"total": total},
        round(sum(sampled for sampled, _ in costs.values())),
        total / seconds,
        seconds,
        speeds.memory / 2**30,
        (disk + total * _BYTES_STORED_FOR_A_TOKEN) / 2**30,
        speeds.rows,
        trial,
    )


def _lengths(traces: list[Trace], unfinished: list[float], stored: bool, rules: Rules) -> Trial:
    ended = [len(trace.response_ids) for trace in traces]
    fewest, most = fmean(ended + unfinished), fmean(ended + [rules.limit] * len(unfinished))
    tokens = fmean(ended + [expected_length(so_far, rules) for so_far in unfinished])
    in_a_sentence = float(_TOKENS_IN_A_SENTENCE)
    with suppress(ZeroDivisionError):
        in_a_sentence = sum(ended) / sum(len(trace.ends) for trace in traces)
    counts = len(traces) + len(unfinished), stored, len(unfinished)
    cut_off = sum(trace.answer is None for trace in traces)
    return Trial(*counts, cut_off, tokens, fewest, most, tokens / in_a_sentence)


def expected_length(so_far: float, rules: Rules) -> float:
    """Of an unfinished response: the mean of the usual lengths that are longer, up to the limit."""
    if rules.scaffold:
        return max(so_far, (rules.scaffold.sentences + 1) * _TOKENS_IN_A_SENTENCE)
    still_going = _USUAL_LENGTHS.sf(np.arange(so_far, rules.limit)) / _USUAL_LENGTHS.sf(so_far)
    return so_far + float(still_going.sum())


def _share_until_settled(trace: Trace, prompt: Prompt | None, grader: Grader) -> float:
    """How much of a response a rollout would have had to write."""
    answer, words = trace.answer or "", re.finditer(r"\S+\s", trace.answer or "")
    ends = (word.end() for word in islice(words, _MOST_WORDS))
    needed = next((n for n in ends if prompt and grader.settled(prompt, answer[:n])), len(answer))
    return 1 - (len(answer) - needed) / max(1, len(trace.text))


def _tokens_to_force(worker: Worker, one: Prompt, lengths: Lengths, prompt: float) -> float:
    """For all of a response's forced answers."""
    if worker.task(one).question is None:
        return 0
    questions = lengths.sentences * lengths.reasoning / lengths.response + 1
    read_again = 0 if worker.forces_while_sampling else prompt + lengths.reasoning
    return questions * _TOKENS_TO_FORCE_AN_ANSWER + read_again


def _costs(
    settings: Settings, depth: int, lengths: Lengths, prompt: float, settled: float, forcing: float
) -> dict[str, tuple[float, float]]:
    """For each stage, the tokens that it samples and those that it only reads."""
    length, prompts = lengths.response, settings.train + settings.val + settings.test
    responses = sum(_responses(settings, split) for split in SPLITS)
    inner = max(0, lengths.sentences - 1)
    futures = resampled = 0.0
    for split in SPLITS:
        count = settings.resampled_in(split) * (settings.rollouts > 0)
        whole = whole_responses(count, settings.cuts)
        cuts = whole * inner + (count > whole and (count - whole) * min(int(settings.cuts), inner))
        bare_prompts = min(count, getattr(settings, split))
        futures += (cuts * settled / 2 + bare_prompts) * settled * settings.rollouts
        resampled += count
    asked = sum(_responses(settings, split) for split in SPLITS if settings.forces(split))
    for_saes = min(settings.sae_tokens, _responses(settings, "train") * length)
    blocks = 0 if settings.sae else (max(sae_layers(settings, depth)) + 1) / depth
    pooling = lengths.sentences * lengths.reasoning / length * asked_tokens(settings)
    steering = steering_tokens(settings, lengths)
    return {
        "responses": (responses * length, prompts * prompt + responses * pooling),
        "rollouts": (futures * length, resampled * (prompt + length)),
        "forced answers": (0, asked * forcing),
        "features": (0, for_saes * blocks),
        "steering": (steering.sampled, steering.read),
    }


def _responses(settings: Settings, split: str) -> int:
    return getattr(settings, split) * settings.responses_in(split)


def _seconds(speeds: Speeds, sampled: float, read: float) -> float:
    return sampled / speeds.sampling + read / speeds.reading
