"""Who does the work: this process, or Ray workers.

Work is cut into parts that depend on the settings alone, and a part is always computed in a batch
of its own. So neither an interruption nor the number of workers changes a result.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from analyses.settings import Hardware, Settings

Item = TypeVar("Item")


def into_parts(
    items: Iterable[Item], rows_of: Callable[[Item], int], part_rows: int
) -> list[list[Item]]:
    parts: list[list[Item]] = []
    rows = part_rows
    for item in items:
        if rows >= part_rows:
            parts.append([])
            rows = 0
        parts[-1].append(item)
        rows += rows_of(item)
    return parts


class Crew(Protocol):
    def describe(self) -> dict[str, Any]: ...

    def prepare(self, *study: Any) -> None: ...

    def map(
        self, job: str, parts: Sequence[Sequence[Any]], *shared: Any, tick: Callable[[int], None]
    ) -> Iterator[Any]:
        """Call the worker's method `job` on each part, and yield the results as they come."""


class OneProcess:
    def __init__(self, settings: Settings, hardware: Hardware, model: Any) -> None:
        from analyses.worker import Worker

        self.worker = Worker(settings, hardware, model)
        self.describe, self.prepare = self.worker.describe, self.worker.prepare

    def map(
        self, job: str, parts: Sequence[Sequence[Any]], *shared: Any, tick: Callable[[int], None]
    ) -> Iterator[Any]:
        return (getattr(self.worker, job)(part, *shared, tick=tick) for part in parts)
