"""Ray workers, each with its own model. Ray schedules the parts and retries the lost ones."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from analyses.quiet import silence_libraries
from analyses.settings import Hardware, Settings
from interp.errors import ForelensError

try:
    import ray
    from ray.exceptions import RayActorError, RayTaskError
    from ray.util import ActorPool
except ImportError:
    raise ForelensError("--workers needs Ray: install forelens with the extra [ray].") from None

if TYPE_CHECKING:
    from analyses.worker import Worker

_RETRIES = 3


class _RemoteWorker:
    """Ray rebuilds a lost actor from its arguments alone, so each call brings the study along."""

    def __init__(self, settings: Settings, hardware: Hardware) -> None:
        self.arguments = settings, hardware
        self.worker: Worker | None = None

    def call(self, study: tuple[Settings, Any] | None, job: str, *arguments: Any) -> Any:
        silence_libraries()
        from analyses.worker import Worker

        self.worker = self.worker or Worker(*self.arguments)
        if study is None:
            return getattr(self.worker, job)(*arguments)
        self.worker.prepare(*study, [])
        done: list[int] = []
        return getattr(self.worker, job)(*arguments, tick=done.append), sum(done)


def _connect(address: str | None) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address is None:
        # Ray takes 127.0.0.1 to mean the machine's public address unless clusters are switched
        # off. It has read the variable already, so its constant is set too.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        ray.init(
            address or "local", include_dashboard=False, log_to_driver=False, logging_level="error"
        )
    except ConnectionError as error:
        raise ForelensError(f"Cannot reach Ray at {address}: {error}") from None


class RayWorkers:
    def __init__(self, settings: Settings, hardware: Hardware) -> None:
        if not ray.is_initialized():
            _connect(hardware.ray_address)
        count, resources, gpus = (
            hardware.workers or 1,
            ray.cluster_resources(),
            hardware.worker_gpus,
        )
        available = resources.get("GPU", 0)
        gpus = min(1, available) if gpus is None else gpus
        if not hardware.ray_address and gpus * count > available:
            raise ForelensError(
                f"{count} workers need {gpus * count:g} GPUs, and this machine has {available:g}."
            )
        # Ray gives a worker as many threads as it has whole processors.
        sizes = [size for node in ray.nodes() if (size := node["Resources"].get("CPU"))]
        processors = min([resources.get("CPU", 0) // count, *sizes])
        actor = ray.remote(_RemoteWorker).options(
            num_cpus=min(1, processors) if gpus else processors,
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
        results = ActorPool(self.actors).map_unordered(
            lambda actor, part: actor.call.remote(self.study, job, part, *shared), parts
        )
        while (finished := _plainly(next, results, None)) is not None:
            tick(finished[1])
            yield finished[0]

    def _on_all(self, job: str, *arguments: Any) -> list[Any]:
        return _plainly(
            ray.get, [actor.call.remote(None, job, *arguments) for actor in self.actors]
        )


def _plainly(call: Callable[..., Any], *arguments: Any) -> Any:
    """Ray wraps a worker's error in its traceback; a user's mistake should stay one line."""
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
