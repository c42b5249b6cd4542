"""The routes. Whatever goes wrong reaches the client in the shape of OpenAI's errors."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.responses import Response, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from analyses.serving.access import admit
from analyses.serving.completion import Completion
from analyses.serving.engine_thread import EngineThread
from analyses.serving.models import Models
from analyses.serving.protocol import MOST_BODY_BYTES, ChatRequest, Refusal
from interp.errors import ForelensError


def create_app(
    models: Models, queue: int, key: str = "", log: Callable[[str], None] = print
) -> FastAPI:
    engine, watchers = EngineThread(models.source.engine), set[asyncio.Task[None]]()

    async def admitted(request: Request) -> None:
        admit(request.headers, key)

    app = FastAPI(openapi_url=None, dependencies=[Depends(admitted)])

    def refusal(error: Exception) -> Refusal:
        if isinstance(error, HTTPException):
            return Refusal(f"{error.detail}.", error.status_code)
        if isinstance(error, ForelensError | ClientDisconnect):
            return error if isinstance(error, Refusal) else Refusal(str(error))
        log(f"A request failed: {error!r}")
        return Refusal("The server failed on this request. Its terminal says why.", 500)

    async def refused(_: Request, error: Exception) -> Response:
        found = refusal(error)
        return _json(found.body, found.status)

    for kind in (HTTPException, ForelensError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, refused)

    def described(name: str) -> dict[str, Any]:
        usual = {"id": name, "object": "model", "created": 0, "owned_by": "forelens"}
        setting = models.named(name).describe()["setting"]
        own = {"meaning": models.source.meaning, "setting": setting}
        return usual | own | {"max_model_len": models.context}

    @app.get("/v1/models")
    async def list_models() -> Response:
        return _json({"object": "list", "data": list(map(described, models.policies))})

    @app.get("/v1/models/{name}")
    async def get_model(name: str) -> Response:
        return _json(described(name))

    def require_room(asked: ChatRequest) -> None:
        if asked.n > queue:
            raise Refusal(f"n is over the server's --queue of {queue}.", param="n")
        if len(engine.open) + asked.n > queue:
            raise Refusal(f"The queue of {queue} responses is full.", 429, "rate_limit_exceeded")

    @app.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        require_room(asked := ChatRequest.of(await _body(request)))
        prepared = await asyncio.to_thread(models.prepare, asked)
        require_room(asked)  # others may have joined meanwhile
        completion = Completion(prepared, models.scorer, engine)
        watchers.add(watcher := asyncio.create_task(_close_on_disconnect(request, completion)))
        watcher.add_done_callback(watchers.remove)
        if not asked.stream:
            return _json(await completion.whole())
        chunks = completion.chunks()
        first = await anext(chunks)  # so that an early error still has its status

        async def events() -> AsyncIterator[str]:
            yield _event(first)
            try:
                async for chunk in chunks:
                    yield _event(chunk)
            except Exception as error:
                yield _event(refusal(error).body)
            yield "data: [DONE]\n\n"

        return StreamingResponse(events(), media_type="text/event-stream")

    return app


async def _body(request: Request) -> bytes:
    # A web page can send other types to any address without asking first.
    if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
        raise Refusal("Send the header Content-Type: application/json.", 415)
    too_large = Refusal(f"The body is over the limit of {MOST_BODY_BYTES:,} bytes.", 413)
    if int(request.headers.get("content-length", 0)) > MOST_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > MOST_BODY_BYTES:
            raise too_large
    return bytes(body)


async def _close_on_disconnect(request: Request, completion: Completion) -> None:
    """That message also comes once the reply has been sent."""
    try:
        while (await request.receive())["type"] != "http.disconnect":
            pass
    finally:
        completion.close()


def _json(document: Any, status: int = 200) -> Response:
    return Response(json.dumps(document), status, media_type="application/json")


def _event(document: Any) -> str:
    return f"data: {json.dumps(document)}\n\n"
