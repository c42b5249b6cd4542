"""Grading a run's samples, a shard at a time, so that little is lost when it is stopped."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from analyses.run import places
from analyses.run.manifest import BehaviorRecord
from analyses.run.records import Sample
from analyses.run.run import Run
from analyses.run.splits import SPLITS
from analyses.work.crew import Crew
from analyses.work.folders import judge_digest
from interp.behaviors import (
    Behavior,
    Prompt,
    Scaffold,
    grade_scaffolded,
    grader_from_spec,
)
from interp.behaviors.graders.base import BaseGrader, Stated
from interp.behaviors.graders.judge import JudgeGrader
from interp.errors import ForelensError
from interp.progress import Progress
from interp.stated import stated_so_far
from interp.store.digests import digest
from interp.trace import Trace, graded


class _AbsentFunction(BaseGrader):
    """Stands in for a Python grader, which is never stored or sent to a worker."""

    def check(self) -> None:
        raise ForelensError("This run is graded by a Python function. Pass its behaviour again.")

    def statements(self, prompt: Prompt, sentences: Sequence[str]) -> None:
        pass

    def scaffold_grades(self, prompt: Prompt, scaffold: Scaffold) -> tuple[int, int]:
        return 1, 0


class _AbsentJudge(_AbsentFunction):
    """Stands in for a local judge whose path this user has not given."""

    name: str

    def check(self) -> None:
        raise ForelensError(
            f"This run's judge is {self.name!r}, a local one whose path runs do not store. Give it "
            "with --judge."
        )


def stored_behavior(record: BehaviorRecord) -> Behavior:
    """As the workers need it: with no prompts, and none of the user's code."""
    grader: BaseGrader = grader_from_spec(record.grader) if record.grader else _AbsentFunction()
    if record.judge_place and isinstance(grader, JudgeGrader):
        path = places.recall({"judge": record.judge_place}).get("judge")
        absent = _AbsentJudge(name=grader.model)
        grader = grader.model_copy(update={"model": str(path)}) if path else absent
    return Behavior(record.name, record.meaning, (), grader, record.scaffold, record.grader)


def _grades(samples: Sequence[Sample]) -> list[tuple[int | None, float | None]]:
    return [(one.grade, one.odds) for one in samples]


class Grading:
    def __init__(self, run: Run, given: Behavior | None, crew: Crew, progress: Progress) -> None:
        self._run, self._crew, self._progress = run, crew, progress
        given = given if run.can_draw else None
        self.behavior = given or stored_behavior(run.manifest.behavior)
        if isinstance(grader := self.behavior.grader, BaseGrader):
            placed = grader.placed(device=crew.hardware.device, url=crew.hardware.judge_url)
            self.behavior = replace(self.behavior, grader=placed)
        # Nothing shows whether a function is the one that graded before, but its grades.
        self.unproven = given is not None and given.grader_spec is None
        self._stated: dict[str, list[Stated] | None] = {}

    @property
    def is_at_hand(self) -> bool:
        return not isinstance(self.behavior.grader, _AbsentFunction)

    def prepare(self) -> None:
        """Before new samples: find a missing grader now, and hold all samples to today's rule."""
        self.behavior.grader.check()
        record = self._run.manifest.behavior
        if (renewed := record.renewed()) != record:
            self._restate(grader=renewed.grader, judge_place=renewed.judge_place)
        self.follow_judge(first_time=True)

    def follow_judge(self, first_time: bool = False) -> None:
        """A judge counts by its files, so one that was overwritten grades everything again."""
        record, grader = self._run.manifest.behavior, self.behavior.grader
        now = judge_digest(grader.model) if type(grader) is JudgeGrader else None
        if now and record.judge not in ("", now):
            self._restate(judge=now, edition=digest([record.edition, now]))
        elif now and first_time and not record.judge:
            self._restate(judge=now)

    def save(self, kind: str, samples: Sequence[Sample]) -> None:
        found: Sequence[Sample] = ()
        try:
            found = () if self.behavior.grader.waits else self._graded(samples)
        finally:
            self._run.samples.add(kind, samples, found)

    def catch_up(self) -> None:
        """Grade what has not been, or has been by another grader."""
        self.follow_judge()
        if self.unproven:
            self.again()
        elif shards := self._ungraded():
            self.prepare()
            if changed := self._grade(self._ungraded() or shards):
                self._progress.note(f"{changed:,} grades changed.")

    def again(self) -> int:
        """Grade every stored answer, sampling nothing. Returns how many grades changed."""
        if not self._run.can_draw:
            return 0
        self.prepare()
        changed, self.unproven = self._grade(self._run.samples.shards()), False
        if self._run.samples.stated():
            self.find_statements()
        return changed

    def stated(self, split: str) -> list[list[Stated] | None]:
        """For each of its traces, `stated_so_far`."""
        self._run.reads.note(("grader",))
        if self.behavior.grader_spec:
            return list(map(self._statements, self._run.stored_traces(split)))
        self.find_statements()
        return self._run.stated(split)

    def find_statements(self) -> None:
        """Store a Python function's, since it may not be given again."""
        run = self._run
        if self.behavior.grader_spec or not self.is_at_hand:
            return
        with run.reads.paused():
            now = {trace.key: self._statements(trace) for trace in run.stored_traces(*SPLITS)}
        stored = run.samples.stated()
        if (found := {key: own for key, own in (stored | now).items() if own}) != stored:
            with run.writing():
                run.samples.set_stated(found)

    def _statements(self, trace: Trace) -> list[Stated] | None:
        if trace.key not in self._stated:
            prompt, format = self._run.all_prompts[trace.prompt], self._run.settings.format
            self._stated[trace.key] = stated_so_far(self.behavior, prompt, trace, format or "none")
        return self._stated[trace.key]

    def _ungraded(self) -> list[Path]:
        samples = self._run.samples
        return [shard for shard in samples.shards() if samples.graded(shard) is None]

    def _grade(self, shards: list[Path]) -> int:
        run, changed, done = self._run, 0, list[tuple[Path, list[Sample]]]()
        if self.behavior.grader.waits:
            self._crew.free_gpus()
        tick = self._progress.stage("Grading", len(shards))
        with self.behavior.grader.loaded():
            for shard in shards:
                old, new = run.samples.graded(shard, True), self._graded(run.samples.read(shard))
                changed += sum(a.grade != b.grade for a, b in zip(old or new, new, strict=True))
                done.append((shard, new))
                if (held := run.samples.graded(shard)) != new:
                    # So that no grade by the earlier grader can stand beside these.
                    if regraded := held is not None and _grades(held) != _grades(new):
                        self._restate(edition=digest([run.manifest.behavior.grading, shard.name]))
                    with run.writing():
                        for one in done if regraded else done[-1:]:
                            run.samples.set_grades(*one)
                tick(1)
        return changed

    def _graded(self, samples: Sequence[Sample]) -> list[Sample]:
        prompts = [self._run.all_prompts[sample.prompt] for sample in samples]
        if self._run.settings.format != "scaffold":
            labelled = all(getattr(sample, "published", None) for sample in samples)
            return graded(samples, prompts, self.behavior.grader, labelled)
        drawn, odds = [one.grade for one in samples], [one.odds or 0.0 for one in samples]
        found = zip(samples, grade_scaffolded(self.behavior, prompts, drawn, odds), strict=True)
        return [replace(one, grade=grade, odds=chance) for one, (grade, chance) in found]

    def _restate(self, **changes: object) -> None:
        manifest = self._run.manifest
        behavior = manifest.behavior.model_copy(update=changes)
        self._run.update(manifest.model_copy(update={"behavior": behavior}))
