"""Ray workers, each with its own model, that are handed jobs as their batches have room."""

import gc
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from analyses.settings import Hardware, Settings
from analyses.work.quiet import silence_libraries
from interp.errors import ForelensError

try:
    import ray
    from ray.exceptions import RayActorError, RayTaskError
except ImportError:
    raise ForelensError("--workers needs Ray: install forelens with the extra [ray].") from None

from analyses.work.ray_resources import share_of_each, wait_for

if TYPE_CHECKING:
    from analyses.run.manifest import Imported
    from analyses.work.worker import Client, Described, Worker
    from interp.behaviors import Behavior, Prompt
    from interp.text.settling import Settled

_SECONDS_BETWEEN_VISITS = 0.1
_MOST_WAITING = 32  # jobs that a worker holds in hand; the rest go to whoever has room first


class _News(NamedTuple):
    """What a worker has done since it was last asked."""

    calls: list[tuple[str, Any]]  # that it has made on its client
    waiting: int = 0  # jobs
    busy: bool = False


class _RemoteWorker:
    """Does its jobs in a thread, so that it can be visited meanwhile."""

    def __init__(self, settings: Settings, hardware: Hardware) -> None:
        self.arguments, self.thread = (settings, hardware), ThreadPoolExecutor(1)
        self.worker: Worker | None = None
        self.doing: Future[None] | None = None
        self.jobs: deque[Any] = deque()
        self.calls: deque[tuple[str, Any]] = deque()

    def call(self, method: str, *arguments: Any) -> Any:
        silence_libraries()
        from analyses.work.worker import Worker

        self.worker = self.worker or Worker(*self.arguments)
        return getattr(self.worker, method)(*arguments)

    def unload(self, node: str) -> None:
        if self.worker and node == ray.get_runtime_context().get_node_id():
            import torch

            self.worker = None
            gc.collect()
            torch.cuda.empty_cache()

    def next_job(self) -> Any:
        return self.jobs.popleft() if self.jobs else None

    def deliver(self, *arguments: Any) -> None:
        self.calls.append(("deliver", arguments))

    def step(self, *arguments: Any) -> None:
        self.calls.append(("step", arguments))

    def visit(self, jobs: list[Any], study: tuple[Any, ...]) -> _News:
        """Ray rebuilds a lost actor from its arguments alone, so new jobs bring the study."""
        self.jobs.extend(jobs)
        if self.doing and self.doing.done() and not self.calls:
            doing, self.doing = self.doing, None
            doing.result()  # raises what it raised, once its rows have been fetched
        if self.jobs and not self.doing:
            self.call("prepare", *study)
            self.doing = self.thread.submit(self.call, "do", self)
        if self.doing:
            wait([self.doing], _SECONDS_BETWEEN_VISITS)
        calls = [self.calls.popleft() for _ in range(len(self.calls))]
        return _News(calls, len(self.jobs), bool(self.doing))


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
    def __init__(
        self, settings: Settings, hardware: Hardware, note: Callable[[str], None] = lambda _: None
    ) -> None:
        is_own_ray = not ray.is_initialized() and not hardware.ray_address
        if not ray.is_initialized():
            _connect(hardware.ray_address)
        self.share = share_of_each(hardware, is_own_ray, note)
        actor = ray.remote(_RemoteWorker).options(
            num_cpus=self.share.processors, num_gpus=self.share.gpus, max_restarts=-1
        )
        self.actors = [actor.remote(settings, hardware) for _ in range(hardware.workers or 1)]
        wait_for(self.actors, self.share, note)
        self.study: tuple[Any, ...] = ()

    def free_local_gpus(self) -> None:
        """For work in this process. A worker loads its model again when it next has a job."""
        if self.share.gpus:
            here = ray.get_runtime_context().get_node_id()
            calls = (actor.unload.options(max_task_retries=3) for actor in self.actors)
            ray.get([call.remote(here) for call in calls])

    def slow_because(self) -> str | None:
        return self._on_all("slow_because")[0]

    def describe(self) -> "Described":
        first, *others = self._on_all("describe")
        if any(other.model.revision != first.model.revision for other in others):
            raise ForelensError(f"The workers have different weights for {first.model.name}.")
        return first

    def settle(self, *arguments: Any) -> "Settled":
        return self._on_all("settle", *arguments)[0]

    def followed(self, *arguments: Any) -> tuple["Settled", list[Any]]:
        return self._on_all("followed", *arguments)[0]

    def tokenized(self, *arguments: Any) -> list[Any]:
        self._on_all("prepare", *self.study)  # a worker may have been lost or unloaded since
        return self._on_all("tokenized", *arguments)[0]

    def as_seen(self, prompt: "Prompt") -> str:
        return self._on_all("as_seen", prompt)[0]

    def prepare(
        self,
        settings: Settings,
        behavior: "Behavior",
        prompts: Sequence["Prompt"],
        imported: "Imported | None" = None,
    ) -> None:
        self._on_all("prepare", settings, behavior, prompts, imported)
        # Prompts are checked once. Only an imported run needs them again, to settle its format.
        self.study = settings, behavior, prompts if imported else [], imported

    def do(self, client: "Client") -> None:
        """The jobs of a worker that is lost stay undone, for the caller to ask for again."""
        visits: dict[Any, Any] = {}
        idle, study = list(self.actors), ray.put(self.study)

        def jobs_for(waiting: int) -> list[Any]:
            in_hand = min(_MOST_WAITING, 1 + client.waiting // (2 * len(self.actors)))
            return list(islice(iter(client.next_job, None), max(0, in_hand - waiting)))

        try:
            while True:
                while idle and (jobs := jobs_for(0)):
                    visits[idle[-1].visit.remote(jobs, study)] = idle[-1]
                    idle.pop()
                if not visits:
                    return
                [reply], _ = ray.wait(list(visits))
                try:
                    news = _plainly(reply)
                except RayActorError:
                    del visits[reply]
                    continue
                for name, arguments in news.calls:
                    getattr(client, name)(*arguments)
                actor = visits.pop(reply)
                if news.busy:
                    visits[actor.visit.remote(jobs_for(news.waiting), study)] = actor
                else:
                    idle.append(actor)
        finally:
            for actor in visits.values():  # stopped in mid-job, so start them afresh
                ray.kill(actor, no_restart=False)

    def _on_all(self, method: str, *arguments: Any) -> list[Any]:
        calls = (actor.call.options(max_task_retries=3) for actor in self.actors)
        try:
            return _plainly([call.remote(method, *arguments) for call in calls])
        except RayActorError as error:
            raise ForelensError("A Ray worker keeps dying as it loads the model.") from error


def _plainly(replies: Any) -> Any:
    """Ray wraps a worker's error in its traceback; a user's mistake should stay one line."""
    try:
        return ray.get(replies)
    except RayTaskError as error:
        if isinstance(error.cause, ForelensError):
            raise error.cause from None
        raise
