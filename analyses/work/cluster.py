"""Ray workers, each with its own model, that are handed items as their batches have room."""

import gc
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from analyses.settings import Hardware, Settings
from analyses.work.quiet import silence_libraries
from interp.errors import ForelensError
from interp.site import Tap

try:
    import ray
    from ray.exceptions import RayActorError, RayTaskError
except ImportError:
    raise ForelensError("--workers needs Ray: install forelens with the extra [ray].") from None

from analyses.work.ray_resources import share_of_each, wait_for

if TYPE_CHECKING:
    from analyses.run.manifest import Imported
    from analyses.work.worker import Described, Sink, Worker
    from interp.behaviors import Behavior, Prompt
    from interp.text.settling import Settled

_SECONDS_BETWEEN_VISITS = 0.1
_MOST_WAITING = 32  # items that a worker holds in hand; the rest go to whoever has room first


@dataclass
class _News:
    """What a worker has done since it was last asked."""

    rows: list[tuple[Any, int, int]] = field(default_factory=list)
    tokens: int = 0
    waiting: int = 0
    finished: bool = False


class _RemoteWorker:
    """Runs a job in a thread, so that it can be visited meanwhile."""

    def __init__(self, settings: Settings, hardware: Hardware) -> None:
        self.arguments, self.thread = (settings, hardware), ThreadPoolExecutor(1)
        self.worker: Worker | None = None
        self.job: Future[None] | None = None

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

    def start(self, study: tuple[Any, ...], job: str, layers: Sequence[Tap]) -> None:
        """Ray rebuilds a lost actor from its arguments alone, so each job brings the study."""
        self.call("prepare", *study)
        self.items: SimpleQueue[Any] = SimpleQueue()
        self.rows: SimpleQueue[tuple[Any, int, int]] = SimpleQueue()
        self.steps: SimpleQueue[int] = SimpleQueue()
        self.job = self.thread.submit(
            self.call, "do", job, iter(self.items.get, None), layers, self
        )

    def deliver(self, row: Any, tokens: int, rows: int = 1) -> None:
        self.rows.put((row, tokens, rows))

    def step(self, tokens: int) -> None:
        self.steps.put(tokens)

    def visit(self, items: list[Any]) -> _News:
        """An item of None ends the job."""
        if self.job is None:  # rebuilt since the last visit
            return _News(finished=True)
        for item in items:
            self.items.put(item)
        finished = bool(wait([self.job], _SECONDS_BETWEEN_VISITS).done)
        if finished and self.rows.empty():
            self.job.result()  # raises what it raised, once its rows have been fetched
            return _News(finished=True)
        return _News(list(_empty(self.rows)), sum(_empty(self.steps)), self.items.qsize())


def _empty(queue: SimpleQueue[Any]) -> Iterator[Any]:
    return (queue.get() for _ in range(queue.qsize()))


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

    def do(self, job: str, items: Iterable[Any], layers: Sequence[Tap], sink: "Sink") -> None:
        """The items of a worker that is lost stay undone, for the caller to ask for again."""
        left = deque(items)
        in_hand = min(_MOST_WAITING, -(-len(left) // (2 * len(self.actors))))
        visits = {
            actor.start.options(max_task_retries=3).remote(self.study, job, layers): actor
            for actor in self.actors
        }
        try:
            while visits:
                [reply], _ = ray.wait(list(visits))
                actor = visits.pop(reply)
                try:
                    news = _plainly(reply) or _News()
                except RayActorError:
                    continue
                for delivered in news.rows:
                    sink.deliver(*delivered)
                sink.step(news.tokens)
                if not news.finished:
                    more = [left.popleft() for _ in range(min(len(left), in_hand - news.waiting))]
                    visits[actor.visit.remote(more if left else [*more, None])] = actor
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
