"""Who does the work: this process, or Ray workers.

Work is cut into parts that depend on the settings alone, and a part is always computed in a batch
of its own. So neither an interruption nor the number of workers changes a result.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from analyses.settings import Hardware, Settings
from interp.errors import ForelensError

Item = TypeVar("Item")
_RETRIES = 3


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


class _RemoteWorker:
    """Ray rebuilds a lost actor from its arguments alone, so each call brings the study along."""

    def __init__(self, settings: Settings, hardware: Hardware) -> None:
        self.arguments, self.worker = (settings, hardware), None

    def call(self, study: tuple[Any, ...] | None, job: str, *arguments: Any) -> Any:
        from analyses.quiet import silence_libraries
        from analyses.worker import Worker

        silence_libraries()
        self.worker = self.worker or Worker(*self.arguments)  # type: ignore[assignment]
        if study:
            self.worker.prepare(*study, [])  # type: ignore[attr-defined]
        if job in ("describe", "prepare"):
            return getattr(self.worker, job)(*arguments)
        done: list[int] = []
        return getattr(self.worker, job)(*arguments, tick=done.append), sum(done)


class RayWorkers:
    def __init__(self, settings: Settings, hardware: Hardware) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        if not hardware.ray_address:
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Ray's switch for loopback only
        try:
            import ray
        except ImportError:
            raise ForelensError(
                "--workers needs Ray: install forelens with the extra [ray]."
            ) from None
        count = hardware.workers or 1
        if not ray.is_initialized():
            where = {"address": hardware.ray_address}
            if not hardware.ray_address:
                where = {"address": "local", "_node_ip_address": "127.0.0.1"}
            ray.init(**where, include_dashboard=False, log_to_driver=False, logging_level="error")
        resources = ray.cluster_resources()
        gpus = hardware.worker_gpus
        gpus = min(1, resources.get("GPU", 0)) if gpus is None else gpus
        if not hardware.ray_address and gpus * count > resources.get("GPU", 0):
            raise ForelensError(
                f"{count} workers need {gpus * count:g} GPUs, and this machine has fewer."
            )
        # Ray gives a worker as many threads as it has whole processors.
        share = min(
            resources["CPU"] / count,
            *(node["Resources"].get("CPU", 1) or 1 for node in ray.nodes()),
        )
        actor = ray.remote(_RemoteWorker).options(
            num_cpus=int(share) or 0,
            num_gpus=gpus,
            max_restarts=_RETRIES,
            max_task_retries=_RETRIES,
        )
        self.actors = [actor.remote(settings, hardware) for _ in range(count)]
        self.study: tuple[Any, ...] | None = None

    def describe(self) -> dict[str, Any]:
        first, *others = self._on_all("describe")
        if any(other["revision"] != first["revision"] for other in others):
            raise ForelensError(f"The workers have different weights for {first['name']}.")
        return first

    def prepare(self, *study: Any) -> None:
        self._on_all("prepare", *study)
        self.study = study[:2]

    def map(
        self, job: str, parts: Sequence[Sequence[Any]], *shared: Any, tick: Callable[[int], None]
    ) -> Iterator[Any]:
        from ray.util import ActorPool

        results = ActorPool(self.actors).map_unordered(
            lambda actor, part: actor.call.remote(self.study, job, part, *shared), parts
        )
        while (finished := _plainly(next, results, None)) is not None:
            tick(finished[1])
            yield finished[0]

    def _on_all(self, job: str, *arguments: Any) -> list[Any]:
        import ray

        return _plainly(
            ray.get, [actor.call.remote(None, job, *arguments) for actor in self.actors]
        )


def _plainly(call: Callable[..., Any], *arguments: Any) -> Any:
    """Ray wraps a worker's error in its traceback; a user's mistake should stay one line."""
    from ray.exceptions import RayActorError, RayTaskError

    try:
        return call(*arguments)
    except RayTaskError as error:
        if isinstance(error.cause, ForelensError):
            raise error.cause from None
        raise
    except RayActorError as error:
        raise ForelensError(
            f"A Ray worker died {_RETRIES + 1} times. Finished parts are kept."
        ) from error
