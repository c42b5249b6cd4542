"""Calls the engine's `add`, `step` and `abort` on a thread of its own, for an event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from interp.engine import Engine, Event, Params
from interp.engine.requests import Program


@dataclass(eq=False)
class Ticket:
    program: Program[Any]
    params: Params
    listen: Callable[[Event], None]
    id: int = -1  # the engine's, once it has been added


class EngineThread:
    def __init__(self, engine: Engine) -> None:
        self.open: set[Ticket] = set()
        self._engine, self._thread = engine, ThreadPoolExecutor(1)
        self._arriving: list[Ticket] = []
        self._leaving: list[Ticket] = []
        self._stepping: asyncio.Task[None] | None = None

    def join(self, ticket: Ticket) -> None:
        self.open.add(ticket)
        self._arriving.append(ticket)
        if self._stepping is None or self._stepping.done():
            self._stepping = asyncio.create_task(self._keep_stepping())

    def leave(self, ticket: Ticket) -> None:
        if ticket in self.open:
            self.open.remove(ticket)
            self._leaving.append(ticket)

    async def _keep_stepping(self) -> None:
        while self.open or self._leaving:
            tickets, changes = list(self.open), (self._arriving, self._leaving)
            self._arriving, self._leaving = [], []
            try:
                events = await asyncio.wrap_future(self._thread.submit(self._step, *changes))
            except Exception as error:  # of the engine itself, so no request in it can go on
                heard = [(one, Event(one.id, finished=True, error=error)) for one in tickets]
                self._leaving += tickets
            else:
                by_id = {ticket.id: ticket for ticket in tickets}
                heard = [(by_id[event.request], event) for event in events]
            for ticket, event in heard:
                if ticket in self.open:
                    ticket.listen(event)
                if event.finished:
                    self.open.discard(ticket)

    def _step(self, arriving: list[Ticket], leaving: list[Ticket]) -> list[Event]:
        for ticket in leaving:
            self._engine.abort(ticket.id)
        for ticket in arriving:
            if ticket not in leaving:
                ticket.id = self._engine.add(ticket.program, ticket.params)
        return self._engine.step()
