"""A request under way: its choices in the engine, and the reply that they make."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from analyses.serving.choice import Choice
from analyses.serving.engine_thread import EngineThread, Ticket
from analyses.serving.models import Prepared
from analyses.serving.protocol import Refusal
from interp.engine import Event
from steering.live import live_request
from steering.scorers import Scorer


class Completion:
    def __init__(self, request: Prepared, scorer: Scorer, engine: EngineThread) -> None:
        self.request, self._engine = request, engine
        self.choices = [Choice(index, request) for index in range(request.asked.n)]
        self._events: asyncio.Queue[tuple[int, Event]] = asyncio.Queue()
        self._tickets = [
            Ticket(*live_request(request.task, request.policy, scorer, n), partial(self._hear, n))
            for n in range(request.asked.n)
        ]
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": request.asked.model,
        }
        for ticket in self._tickets:
            engine.join(ticket)

    def close(self) -> None:
        """Frees its rows, and ends any wait for them."""
        for ticket in self._tickets:
            self._engine.leave(ticket)
        self._hear(-1, Event(-1, error=Refusal("The client has left.", 499)))

    async def chunks(self) -> AsyncIterator[dict[str, Any]]:
        about = {"settings": self.request.settings}
        while not all(choice.finish_reason for choice in self.choices):
            index, event = await self._events.get()
            if index >= 0 and self.choices[index].finish_reason:
                continue
            if event.error:
                raise event.error
            choice = self.choices[index]
            new = choice.end(event.value) if event.finished else choice.add(event.value)
            if choice.finish_reason:
                self._engine.leave(self._tickets[index])
            yield self._reply("chat.completion.chunk", [new]) | about
            about = {}
        if self.request.asked.stream_options.include_usage:
            yield self._reply("chat.completion.chunk", []) | {"usage": self._usage}

    async def whole(self) -> dict[str, Any]:
        async for _ in self.chunks():
            pass
        reply = self._reply("chat.completion", [choice.whole for choice in self.choices])
        return reply | {"usage": self._usage, "settings": self.request.settings}

    def _hear(self, index: int, event: Event) -> None:
        self._events.put_nowait((index, event))

    def _reply(self, kind: str, choices: list[dict[str, Any]]) -> dict[str, Any]:
        return self._head | {"object": kind, "choices": choices}

    @property
    def _usage(self) -> dict[str, Any]:
        """Of what was kept. FPCG's rejected candidates are not counted."""
        prompt = len(self.request.task.cursor.rules.prompt_ids)
        written = sum(len(choice.cursor.tokens) for choice in self.choices)
        reasoning = sum(choice.reasoning_tokens for choice in self.choices)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": written,
            "total_tokens": prompt + written,
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        }
