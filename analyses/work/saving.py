"""Saving rows as they finish, and the drafts of the others, while the engine carries on."""

import time
from collections import defaultdict
from typing import Any

from analyses.run.records import KINDS, Forced
from analyses.run.run import Run
from analyses.work.grading import Grading
from analyses.work.jobs import Job, Residuals
from interp.engine.programs.sampling import Sampled
from interp.site import Tap
from interp.store.activation_store import ActivationStore

SECONDS_BETWEEN_SAVES = 20
_LAYERS_IN_A_ROW = 8  # a shard with more layers holds fewer responses, to bound its memory


class Saver:
    def __init__(self, run: Run, grading: Grading, store: ActivationStore, most_rows: int) -> None:
        self._run, self._grading, self._store, self._most_rows = run, grading, store, most_rows
        self.drafts, self._last_save = run.samples.drafts(), time.monotonic()
        self._rows, self._taps = 0, tuple[Tap, ...]()
        self._records: dict[type, list[Any]] = defaultdict(list)

    def add(self, job: Job, record: Any) -> None:
        records = [record]
        if isinstance(record, Sampled):
            trace, residuals, forced = record
            records = [
                trace,
                residuals and Residuals(trace.key, residuals),
                forced and Forced(trace.key, forced),
            ]
        for one in filter(None, records):
            self._records[type(one)].append(one)
        self._rows, self._taps = self._rows + 1, job.taps  # a stage's jobs all read the same
        if self._rows * max(1, -(-len(job.taps) // _LAYERS_IN_A_ROW)) >= self._most_rows:
            self.flush()

    def flush_if_due(self) -> None:
        if time.monotonic() - self._last_save >= SECONDS_BETWEEN_SAVES:
            self.flush()

    def flush(self) -> None:
        records = self._records
        if records[Residuals]:  # first: once the traces are there, their rows count as done
            self._store.add(self._taps, dict(records[Residuals]))
        for name, kind in KINDS.items():
            if records[kind]:
                self._grading.save(name, records[kind])
        if records[Forced]:
            self._run.samples.add_forced(records[Forced])
        self._run.samples.set_drafts(self.drafts)
        self._records, self._rows, self._last_save = defaultdict(list), 0, time.monotonic()
