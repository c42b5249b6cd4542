"""Progress on stderr: live bars in a terminal, and a plain line now and then in a pipe or log."""

import time
from collections.abc import Callable
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from analyses.progress import Progress
from analyses.terminal.style import plain, printable

_SECONDS_BETWEEN_LINES = 30


class Bars(Progress):
    def __init__(self) -> None:
        self.console = Console(stderr=True, highlight=False)
        self._display = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(24),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.fields[left]}", style="dim"),
            console=self.console,
            redirect_stdout=False,
            disable=not self.console.is_terminal,
        )

    def stage(self, name: str, total: int | None = None) -> Callable[[int], None]:
        self._finish_open_ended()
        if self.console.is_terminal:
            self._display.start()
        else:
            self.console.print(plain(f"{name}..."))
        task = self._display.add_task(printable(name), total=total, left="")
        last_line, done = time.monotonic(), 0
        first: tuple[float, int] | None = None

        def tick(more: int) -> None:
            nonlocal done, first, last_line
            done, now, left = done + more, time.monotonic(), ""
            # A batch yields nothing for a long time and then steadily, so time it from its first.
            first = first or (now, done)
            if total and min(20, total / 10) <= done - first[1] and done < total:
                seconds = (now - first[0]) * (total - done) / (done - first[1])
                left = f"about {timedelta(seconds=round(seconds))} left"
            self._display.update(task, completed=done, left=left)
            if not self.console.is_terminal and left and now - last_line > _SECONDS_BETWEEN_LINES:
                self.console.print(plain(f"{name}: {done:,} of {total:,}, {left}"))
                last_line = now

        return tick

    def note(self, text: str) -> None:
        self.console.print(plain(text, "yellow"), soft_wrap=True)

    def close(self) -> None:
        self._finish_open_ended()
        if self._display.live.is_started:
            self._display.stop()
            self.console.print()

    def _finish_open_ended(self) -> None:
        for task in self._display.tasks:
            if task.total is None:
                self._display.update(task.id, total=1, completed=1)
