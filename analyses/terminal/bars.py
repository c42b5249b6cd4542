"""Progress on stderr: live bars in a terminal, and a plain line now and then in a pipe or log."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from analyses.terminal.style import plain, printable
from interp.progress import Progress

SECONDS_BETWEEN_LINES = 20


@dataclass
class Stage:
    name: str
    total: int | None
    started: float = field(default_factory=time.monotonic)
    done: int = 0
    tokens: int = 0
    expected_tokens: float | None = None

    @property
    def share(self) -> float | None:
        """How much is done, if that can be told yet. Tokens say it better than rows."""
        if self.total and self.done >= self.total:
            return 1
        if self.tokens:
            return min(0.99, self.tokens / self.expected_tokens) if self.expected_tokens else None
        return self.done / self.total if self.total else None

    def status(self, now: float) -> str:
        seconds, share, said = now - self.started, self.share, []
        if self.total:
            said.append(f"{self.done:,} of {self.total:,}")
        if self.tokens:
            said.append(f"{self.tokens:,} tokens at {self.tokens / seconds:,.0f} a second")
        if share and share < 1:
            said.append(f"about {timedelta(seconds=round(seconds * (1 - share) / share))} left")
        return ", ".join(said)


class Bars(Progress):
    def __init__(self) -> None:
        self.console = Console(stderr=True, highlight=False)
        self._display = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(12),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.fields[status]}", style="dim"),
            console=self.console,
            redirect_stdout=False,
            disable=not self.console.is_terminal,
        )
        self._over = threading.Event()

    def stage(self, name: str, total: int | None = None) -> Callable[[int], None]:
        self._end_stage()
        self._stage = stage = Stage(name, total)
        self._task = self._display.add_task(printable(name), total=None, status="")
        if self.console.is_terminal:
            self._display.start()
        else:
            self.console.print(plain(f"{name}..."))
            self._over = threading.Event()
            # A thread, since one step of a large model can take longer than the wait between lines.
            threading.Thread(target=self._log, args=(stage, self._over), daemon=True).start()

        def tick(more: int) -> None:
            stage.done += more
            self._draw()

        return tick

    def more(self, items: int) -> None:
        self._stage.total = (self._stage.total or 0) + items

    def tokens(self, done: int, expected: float | None) -> None:
        self._stage.tokens, self._stage.expected_tokens = done, expected
        self._draw()

    def show(self, title: str, text: str) -> None:
        self.console.print(plain(title, "bold"))
        self.console.print(plain(text, "dim"), soft_wrap=True)

    def note(self, text: str) -> None:
        self.console.print(plain(text, "yellow"), soft_wrap=True)

    def close(self) -> None:
        self._end_stage()
        if self._display.live.is_started:
            self._display.stop()
            self.console.print()

    def _draw(self) -> None:
        share, status = self._stage.share, self._stage.status(time.monotonic())
        total = None if share is None else 1
        self._display.update(self._task, total=total, completed=share, status=status)

    def _log(self, stage: Stage, over: threading.Event) -> None:
        while not over.wait(SECONDS_BETWEEN_LINES):
            line = f"{stage.name}: {stage.status(time.monotonic()) or 'still working'}"
            self.console.print(plain(line), soft_wrap=True)

    def _end_stage(self) -> None:
        self._over.set()
        for task in self._display.tasks:
            if task.total is None:
                self._display.update(task.id, total=1, completed=1)
