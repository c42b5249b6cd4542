"""The tools that a sample of an Inspect log was offered. Only its events name them."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from analyses.run.importers.source import UnusableError


class _Request(BaseModel):
    tools: Any = None


class _Call(BaseModel):
    request: _Request = _Request()


class Event(BaseModel):
    event: str = ""
    tools: list[dict[str, Any]] | None = None
    output: Any = None
    call: _Call | None = None  # what was sent to the model, for a sample's first few


def offered_tools(events: Sequence[Event], messages: Sequence[Any]) -> list[dict[str, Any]]:
    """Those of its last turn, in OpenAI's shape."""
    offers = [event for event in events if event.event == "model"]
    last = messages[-1].get("id") if messages and isinstance(messages[-1], dict) else None
    # A scorer or another agent calls a model too, so the turn is found by its id.
    own = [event for event in offers if last and str(last) in str(event.output)]
    if not (chosen := own[:1] or [event for event in offers if event.tools][-1:]):
        if any(isinstance(one, dict) and one.get("tool_calls") for one in messages):
            raise UnusableError("it calls tools, and the log does not say which were offered")
        return []
    tools = chosen[0].tools or []
    # A provider may add to them, as with "strict", and the model sees that too.
    for sent in (_sent(event) for event in offers if event.tools == tools):
        if sent and len(sent) == len(tools):
            return sent
    keys = "name", "description", "parameters"
    return [
        {"type": "function", "function": {k: one[k] for k in keys if k in one}} for one in tools
    ]


def _sent(event: Event) -> list[dict[str, Any]]:
    tools = event.call.request.tools if event.call else None
    are_openais = isinstance(tools, list) and all(
        isinstance(one, dict) and "function" in one for one in tools
    )
    return tools if tools and are_openais else []
