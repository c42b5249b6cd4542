"""The one loop. Requests come and go at any time, and one that fails ends alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Protocol
from weakref import WeakValueDictionary

import torch

from interp.engine.backends.paged import PagedBackend
from interp.engine.backends.stock import StockBackend
from interp.engine.decoding.jobs import Event, Job, Request
from interp.engine.decoding.sampler import SamplingParams
from interp.engine.forward.patching import paged_obstacle
from interp.engine.forward.wiring import Wiring
from interp.engine.requests import Hook, Program
from interp.engine.scheduling.memory import Limits, Throttle, default_budget, is_out_of_memory
from interp.errors import ForelensError
from interp.model import pack_weights
from interp.site import Tap

_MOST_FAILURES = 8  # after so many, the programs still to come would likely fail too


class Backend(Protocol):
    @property
    def has_room(self) -> bool: ...

    def submit(self, job: Job) -> None: ...

    def step(self) -> tuple[int, int]:
        """Returns how many tokens it sampled, and how many it read."""

    def recover(self) -> tuple[set[Request], int, int]:
        """After a step that raised: the requests that were in it, and the rows and bytes in use."""

    def release(self, request: Request) -> None: ...


@dataclass(frozen=True)
class Params:
    """What is a request's own."""

    sampling: SamplingParams = field(default_factory=SamplingParams)
    taps: Sequence[int | Tap] = ()  # what is read; a number is that layer's residual stream
    hooks: Sequence[Hook] = ()  # TransformerLens hooks, which act on this request alone
    residuals_only: bool = False  # a promise that it needs no logits, so later blocks are skipped
    server: Backend | None = None  # draws its tokens, in place of the hooked model


class Engine:
    """Runs programs on a hooked model. `memory` is the budget for keys and values, in bytes."""

    def __init__(self, model: Any, *, rows: int = 256, memory: int | None = None) -> None:
        self.model = model
        pack_weights(model)  # first, since weights that are still a mapped file count as free
        chunk = 256 if torch.device(model.cfg.device).type == "cpu" else 2048
        self.limits = Limits(rows, memory or default_budget(model), chunk)
        self.tokens_sampled = self.tokens_read = 0
        self._throttle, self._ids = Throttle(self.limits), count()
        self._requests: dict[int, Request] = {}
        self._backends: dict[Backend, set[Request]] = {}
        self._wirings: WeakValueDictionary[object, Wiring] = WeakValueDictionary()
        self._events: list[Event] = []

    @property
    def slow_because(self) -> str | None:
        """What keeps this model off the paged cache, if anything does."""
        return paged_obstacle(self.model)

    @property
    def busy(self) -> bool:
        return bool(self._requests or self._events)

    @property
    def has_room(self) -> bool:
        """Whether another request would start at once. If not, it waits its turn."""
        # Each back end may take the whole budget, so two are kept from running side by side.
        return len(self._backends) <= 1 and all(backend.has_room for backend in self._backends)

    @torch.no_grad()
    def add(self, program: Program[Any], params: Params | None = None) -> int:
        """Returns the id that the request's events will carry."""
        params = params or Params()
        if not self._requests:  # the model may have been edited or hooked since the last request
            pack_weights(self.model)
            self._wirings.clear()
        wiring = self._wiring(params)
        request = Request(next(self._ids), program, params.sampling, wiring, self._events)
        backend = params.server or self._backend(StockBackend if wiring.obstacle else PagedBackend)
        self._requests[request.id] = request
        self._backends.setdefault(backend, set()).add(request)
        self._advance(request, backend)
        return request.id

    @torch.no_grad()
    def step(self) -> list[Event]:
        """One pass of the model. Returns what requests have emitted, returned or raised."""
        try:
            for backend, requests in list(self._backends.items()):
                self._step(backend)
                for request in sorted(filter(Request.is_ready, requests), key=lambda one: one.id):
                    self._advance(request, backend)
        except BaseException:  # as on Ctrl-C, which may leave a step half done
            self._requests, self._backends, self._events = {}, {}, []
            raise
        events = self._events.copy()
        self._events.clear()
        return events

    def abort(self, request_id: int) -> None:
        """Frees its rows. It has no more events."""
        self._events[:] = [event for event in self._events if event.request != request_id]
        if request := self._requests.get(request_id):
            self._end(request)

    def run(
        self,
        programs: Iterable[Program[Any]],
        layers: Sequence[int | Tap] = (),
        *,
        on_step: Callable[[int, int], None] | None = None,
        **params: Any,
    ) -> Iterator[Any]:
        """Yield what the programs emit and return, in the order in which they get there.

        `layers` are their taps, and `params` the rest of their `Params`.
        """
        own = Params(taps=layers, **params)
        requests = ((None, program, own) for program in programs)
        return (event.value for _, event in self.serve(lambda: next(requests, None), on_step))

    def serve(
        self,
        next_request: Callable[[], tuple[Any, Program[Any], Params] | None],
        on_step: Callable[[int, int], None] | None = None,
    ) -> Iterator[tuple[Any, Event]]:
        """Keep the batch full, and yield each event with its request's tag, until none is left.

        `on_step` is told how many tokens each step sampled and read. The first error is raised
        once the other requests have ended.
        """
        tags: dict[int, Any] = {}
        errors: list[Exception] = []
        waiting = None
        try:
            while True:
                while len(errors) < _MOST_FAILURES and (waiting := waiting or next_request()):
                    if not self.has_room:
                        break
                    (tag, *request), waiting = waiting, None
                    tags[self.add(*request)] = tag  # type: ignore[arg-type]
                if not self.busy:
                    break
                sampled, read = self.tokens_sampled, self.tokens_read
                for event in self.step():
                    tag = tags.pop(event.request) if event.finished else tags[event.request]
                    if event.error:
                        errors.append(event.error)
                    else:
                        yield tag, event
                if on_step:
                    on_step(self.tokens_sampled - sampled, self.tokens_read - read)
        finally:
            for request_id in tags:
                self.abort(request_id)
        if errors:
            raise errors[0]

    def _wiring(self, params: Params) -> Wiring:
        """Requests that are wired alike share one, and so can share keys and values."""
        hooks = tuple((name, id(hook)) for name, hook in params.hooks)
        key = tuple(params.taps), hooks, params.residuals_only
        if not (found := self._wirings.get(key)):
            found = Wiring(self.model, params.taps, params.hooks, params.residuals_only)
        return self._wirings.setdefault(key, found)

    def _backend(self, kind: type[PagedBackend | StockBackend]) -> Backend:
        running = (backend for backend in self._backends if isinstance(backend, kind))
        return next(running, None) or kind(self.model, self._throttle)

    def _step(self, backend: Backend) -> None:
        try:
            sampled, read = backend.step()
        except Exception as error:
            suspects, rows, memory = backend.recover()
            if is_out_of_memory(error):
                if self._throttle.tighten(rows, memory):
                    return
                error = ForelensError(
                    "Out of memory with a single row. Use a smaller model or dtype."
                )
            # A NaN can reach other rows, so only a request that fails by itself is at fault.
            for request in suspects:
                request.alone, request.error = True, error if len(suspects) == 1 else None
            if not suspects:
                raise
        else:
            self._throttle.relax()
            self.tokens_sampled += sampled
            self.tokens_read += read

    def _advance(self, request: Request, backend: Backend) -> None:
        for job in (jobs := request.resume()):
            backend.submit(job)
        if not jobs:
            self._end(request)

    def _end(self, request: Request) -> None:
        del self._requests[request.id]
        for backend, requests in list(self._backends.items()):
            if request in requests:
                requests.remove(request)
                backend.release(request)
                if not requests:  # which frees its buffers
                    del self._backends[backend]
        request.program.close()
