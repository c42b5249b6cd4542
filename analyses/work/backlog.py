"""A stage's jobs: handing them out, and saving their rows while the engine carries on."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from analyses.work.jobs import Job
from analyses.work.progress import Progress, TokenCount
from interp.trace import Draft

SECONDS_BETWEEN_SAVES = 20

Plan = Callable[[], Iterable[Job]]  # the jobs that the run lacks and that can start now
Drafts = dict[str, dict[int, Draft]]
Save = Callable[[list[tuple[Job, Any]], Drafts], None]


class Backlog:
    def __init__(
        self,
        plan: Plan,
        save: Save,
        drafts: Drafts,
        foreseen: Callable[[list[Job]], float],
        most_rows: int,
        progress: Progress,
        stage: str,
    ) -> None:
        """`foreseen` gives the tokens of some jobs, or 0 if that is not known."""
        self._plan, self._save, self._foreseen, self._most_rows = plan, save, foreseen, most_rows
        self._progress, self._stage = progress, stage
        self._drafts: Drafts = defaultdict(dict, drafts)
        self._known: dict[str, Job] = {}
        self._started: set[str] = set()
        self._waiting: deque[Job] = deque()
        self._unfinished: Counter[object] = Counter()
        self._records: list[tuple[Job, Any]] = []
        self._count, self._rows, self._last_save = TokenCount(0, 0), 0, time.monotonic()
        self._look_again()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def next_job(self) -> Job | None:
        if self._more_may_be_ready:
            self.flush()
            self._look_again()
        if not self._waiting:
            return None
        self._started.add((job := self._waiting.popleft()).name)
        return replace(job, drafts=dict(self._drafts.get(job.name, {})))

    def deliver(self, name: str, record: Any, finished: bool) -> None:
        job = self._known[name]
        if isinstance(record, Draft):
            self._drafts[name][record.stream] = record
        elif record is not None:
            self._records.append((job, record))
        if finished:
            self._drafts.pop(name, None)
            self._unfinished[group := job.awaited_with] -= 1
            self._more_may_be_ready |= bool(group) and not self._unfinished[group]
        if isinstance(record, job.row):
            self._rows += 1
            self._count.finished_rows += 1
            self._count.finished_tokens += getattr(record, "tokens_spent", 0)
            if self._rows >= self._most_rows:
                self.flush()
            self._tick(1)

    def step(self, sampled: int, read: int) -> None:
        self._count.done += sampled if self._samples else read
        self._progress.tokens(self._count.done, self._count.expected)
        if time.monotonic() - self._last_save >= SECONDS_BETWEEN_SAVES:
            self.flush()

    def flush(self) -> None:
        self._save(self._records, self._drafts)
        self._records, self._rows, self._last_save = [], 0, time.monotonic()

    def _look_again(self) -> None:
        unstarted = {job.name: job for job in self._plan() if job.name not in self._started}
        new = [job for name, job in unstarted.items() if name not in self._known]
        self._known |= unstarted
        self._waiting, self._more_may_be_ready = deque(unstarted.values()), False
        self._unfinished.update(job.awaited_with for job in new)
        if not new:
            return
        if not self._count.rows:
            self._samples = new[0].samples
            self._tick = self._progress.stage(self._stage, sum(job.rows for job in new))
        else:
            self._progress.more(sum(job.rows for job in new))
        self._count.rows += sum(job.rows for job in new)
        self._count.foreseen = (self._count.foreseen or 0) + self._foreseen(new)
