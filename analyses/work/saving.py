"""Saving rows as they finish, while the engine carries on with a full batch."""

import time
from collections.abc import Callable
from typing import Any

from analyses.work.progress import Progress, TokenCount

SECONDS_BETWEEN_SAVES = 20


class Saver:
    """Takes what a job delivers, reports its progress, and saves a shard now and then."""

    def __init__(
        self,
        save: Callable[[list[Any]], None],
        most_rows: int,
        count: TokenCount,
        progress: Progress,
        stage: str,
    ) -> None:
        self._save, self._most_rows, self._count = save, most_rows, count
        self._progress, self._tick = progress, progress.stage(stage, count.rows)
        self._rows: list[Any] = []
        self._last_save = time.monotonic()

    def deliver(self, row: Any, tokens: int, rows: int = 1) -> None:
        self._rows.append(row)
        self._count.finished_rows += rows
        self._count.finished_tokens += tokens
        if rows and len(self._rows) >= self._most_rows:
            self.flush()
        self._tick(rows)

    def step(self, tokens: int) -> None:
        self._count.done += tokens
        self._progress.tokens(self._count.done, self._count.expected)
        if time.monotonic() - self._last_save >= SECONDS_BETWEEN_SAVES:
            self.flush()

    def flush(self) -> None:
        if self._rows:
            self._save(self._rows)
        self._rows, self._last_save = [], time.monotonic()
