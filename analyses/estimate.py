"""What a study will cost: the jobs that its planner plans, at the speed of a short trial."""

import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from analyses.arms.kit import Kit
from analyses.arms.stage import draw_arms
from analyses.probes.autoencoders import read_for_training
from analyses.run.layers import probe_layers, sae_layers
from analyses.run.records import Steered
from analyses.run.run import Run, holds_run
from analyses.run.splits import SPLITS
from analyses.settings import Settings
from analyses.work import labelled
from analyses.work.backlog import Plan
from analyses.work.jobs import Force, Job, ReadSentences, ReadTokens, Resample, Sample, Steer
from analyses.work.lengths import expected_length, lengths_of, share_until_settled
from analyses.work.opening import open_work
from analyses.work.trial import speeds_of, trial_responses
from analyses.work.work import Work
from interp.errors import ForelensError
from interp.probing.probes import Probe
from interp.progress import Progress
from interp.trace import Trace
from steering import Vector
from steering.cost import Lengths

_ENOUGH_STORED, _MOST_STORED = 12, 500
_BYTES_STORED_FOR_A_TOKEN = 12
_STAGES = {
    Sample: "responses",
    Resample: "rollouts",
    Force: "forced answers",
    ReadTokens: "features",
    Steer: "steering",
}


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
        if (run := Run(folder)).imported:
            raise ForelensError(
                "A dry run plans a study from its prompts, and this run is imported."
            )
        if not options.keys() & set(Settings.names_in("samples")):
            stored = run.stored_traces(*SPLITS)[:_MOST_STORED]
        options = run.settings_with_paths.model_dump(exclude_none=True) | options
    if options.get("positives") not in (None, "default"):
        raise ForelensError(
            "A dry run cannot know what --positives takes. Try a larger --responses."
        )
    workers = options.pop("workers", None) or 1
    with tempfile.TemporaryDirectory() as scratch:
        work = open_work(scratch, progress=progress, **options)
        work.progress.stage("Trial")
        trial, lengths = _trial(work, stored if len(stored) >= _ENOUGH_STORED else [])
        speeds = speeds_of(work.local_worker, work.run.prompts("train")[0], trial.tokens)
        jobs = planned_jobs(work, lengths)

    depth, settings = work.run.model.layers, work.run.settings
    costs = {stage: np.zeros(2) for stage in _STAGES.values()}
    for job in jobs:
        if isinstance(job, Sample) and job.force:
            forcing, job = job.tokens(lengths), replace(job, force=False)
            costs["forced answers"] += np.subtract(forcing, job.tokens(lengths))
        costs[_STAGES[type(job)]] += job.tokens(lengths)
    costs["features"] *= (max(sae_layers(settings, depth)) + 1) / depth  # later blocks are skipped
    tokens = {stage: round(own.sum()) for stage, own in costs.items()}
    (sampled, read), total = np.sum([*costs.values()], axis=0).tolist(), sum(tokens.values())
    seconds = (sampled / speeds.sampling + read / speeds.reading) / workers
    disk = work.bytes_for(jobs, lengths) + total * _BYTES_STORED_FOR_A_TOKEN
    figures = round(sampled), total / seconds, seconds, speeds.memory / 2**30, disk / 2**30
    return Estimate(tokens | {"total": total}, *figures, speeds.rows, trial)


def _trial(work: Work, stored: list[Trace]) -> tuple[Trial, Lengths]:
    run, worker, behavior = work.run, work.local_worker, work.grading.behavior
    traces, unfinished = (stored, []) if stored else trial_responses(worker, run.prompts("train"))
    starts = [worker.task(prompt).cursor.rules for prompt in run.prompts("train")[:20]]
    ended = [len(trace.response_ids) for trace in traces]
    fewest, most = fmean(ended + unfinished), fmean(ended + [starts[0].limit] * len(unfinished))
    mean = fmean(ended + [expected_length(so_far, run.settings, behavior) for so_far in unfinished])
    settled = share_until_settled(traces, run.all_prompts, behavior.grader)
    lengths = lengths_of(traces, mean, run.settings.format, settled)
    lengths = lengths._replace(prompt=fmean(len(rules.prompt_ids) for rules in starts))
    counts = len(traces) + len(unfinished), bool(stored), len(unfinished)
    cut_off = sum(trace.answer is None for trace in traces)
    return Trial(*counts, cut_off, mean, fewest, most, lengths.sentences), lengths


def planned_jobs(scratch: Work, lengths: Lengths) -> list[Job]:
    """Goes through a study's stages in an empty run, where stand-ins answer the jobs."""
    work = _Rehearsal(scratch, lengths)
    labelled.sample(work)
    if not work.run.settings.sae:
        read_for_training(work, sae_layers(work.run.settings, work.run.model.layers))
    draw_arms(_UnfittedKit(work))
    # Sampling forces the answers and reads the sentences, which a stand-in does not.
    return [job for job in work.jobs.values() if type(job) not in (Force, ReadSentences)]


class _Rehearsal(Work):
    def __init__(self, work: Work, lengths: Lengths) -> None:
        super().__init__(work.run, work.crew, work.grading, work.progress)
        self.lengths, self.jobs = lengths, dict[tuple[type, str], Job]()

    def fill(self, stage: str, plan: Plan) -> None:
        while new := {
            key: job for job in plan() if (key := (type(job), job.name)) not in self.jobs
        }:
            self.jobs |= new
            for kind, made_by in ("traces", Sample), ("steered", Steer):
                if own := [self._stand_in(job) for job in new.values() if isinstance(job, made_by)]:  # type: ignore[arg-type]
                    self.run.samples.add(kind, own, own)

    def _stand_in(self, job: Sample | Steer) -> Trace:
        count, lengths = max(1, round(self.lengths.sentences)), self.lengths
        trace = Trace(
            prompt=job.prompt.id,
            response=job.number,
            prompt_ids=[],
            response_ids=[hash(job.name)],
            ends=[round(lengths.response * (n + 1) / count) for n in range(count)],
            sentences=[""] * count,
            answer_start=round(lengths.reasoning),
            answer="",
            ended="end",
            grade=job.number % 2,
            tokens_spent=0,
            sampled=1,
        )
        if isinstance(job, Sample):
            return trace
        return Steered(**vars(replace(trace, choices=[{"reading": 0.5}] * count)), arm=job.arm)


class _UnfittedKit(Kit):
    def fitted(self, name: str) -> Probe:
        run, weights = self.work.run, {name: torch.zeros(1)}
        settings, forced = run.settings, name in ("linear", "mlp") and run.settings.forced_answers
        if forced and self.work.local_worker.task(run.prompts("train")[0]).question:
            weights["joined"] = torch.zeros(3)
        site = run.model.id.site(probe_layers(settings, run.model.layers)[0], settings.hook)
        return Probe(site, "prediction", "linear", weights, pool=settings.pool, ask=settings.ask)

    def vector(self, layer: int) -> Vector:
        return Vector(self.work.run.model.id.site(layer), torch.ones(2))

    calibrated_probe = cached_property(lambda self: self.probe)
    probe_vector = cached_property(lambda self: self.vector(0).random(-1))
    feature_vector = cached_property(lambda self: self.vector(0).random(-2))
