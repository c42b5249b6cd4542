"""A stage's jobs: handing them out, taking in their rows, and planning again when due."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from analyses.work.jobs import Job
from analyses.work.saving import Saver
from analyses.work.token_count import TokenCount
from interp.progress import Progress
from interp.trace import Draft
from steering.cost import Lengths

Plan = Callable[[], Iterable[Job]]  # the jobs that the run lacks and that can start now


class Backlog:
    def __init__(
        self, plan: Plan, saver: Saver, lengths: Lengths | None, progress: Progress, stage: str
    ) -> None:
        """Given the responses' `lengths`, it foresees the stage's tokens."""
        self._plan, self._saver, self._lengths = plan, saver, lengths
        self._progress, self._count = progress, TokenCount(0, 0)
        self._known: dict[str, Job] = {}
        self._started: set[str] = set()
        self._unfinished: Counter[object] = Counter()
        self._look_again()
        self._samples, self._tick = (
            self._waiting[0].samples,
            progress.stage(stage, self._count.rows),
        )

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def next_job(self) -> Job | None:
        if self._more_may_be_ready:
            self._saver.flush()
            self._progress.more(self._look_again())
        if not self._waiting:
            return None
        self._started.add((job := self._waiting.popleft()).name)
        return replace(job, drafts=dict(self._saver.drafts.get(job.name, {})))

    def deliver(self, name: str, record: Any, finished: bool) -> None:
        job = self._known[name]
        if isinstance(record, Draft):
            self._saver.drafts.setdefault(name, {})[record.stream] = record
        if finished:
            self._saver.drafts.pop(name, None)
            self._unfinished[group := job.awaited_with] -= 1
            self._more_may_be_ready |= bool(group) and not self._unfinished[group]
        if record is not None and not isinstance(record, Draft):
            self._count.finished_rows += 1
            self._count.finished_tokens += getattr(record, "tokens_spent", 0)
            self._saver.add(job, record)
            self._tick(1)

    def step(self, sampled: int, read: int) -> None:
        self._count.done += sampled if self._samples else read
        self._progress.tokens(self._count.done, self._count.expected)
        self._saver.flush_if_due()

    def _look_again(self) -> int:
        """Returns how many rows are new."""
        unstarted = {job.name: job for job in self._plan() if job.name not in self._started}
        new = [job for name, job in unstarted.items() if name not in self._known]
        self._known |= unstarted
        self._waiting, self._more_may_be_ready = deque(unstarted.values()), False
        self._unfinished.update(job.awaited_with for job in new)
        self._count.rows += (rows := sum(job.rows for job in new))
        if lengths := self._lengths:
            self._count.foreseen += sum(
                own.sampled or own.read for own in (job.tokens(lengths) for job in new)
            )
        return rows
