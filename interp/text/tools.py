"""The tools that a conversation offers and the calls that it holds, as other programs save them."""

import json
from collections.abc import Mapping
from typing import Any

from interp.errors import ForelensError
from interp.text.calls import Call, Tool

_MOST_CHARACTERS = 200_000
_DEEPEST = 40


def read_tools(given: object) -> tuple[Tool, ...]:
    """From a list or its JSON. They reach the chat template as they are."""
    tools = _as_list(given, "`tools`")
    for tool in tools if isinstance(tools, list) else [None]:
        function = tool.get("function", tool) if isinstance(tool, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise ForelensError(
                '`tools` is a list of {"type": "function", "function": {"name": ..., '
                '"description": ..., "parameters": ...}}.'
            )
    return tuple(tools)


def read_calls(message: Mapping[str, Any], where: str) -> tuple[Call, ...]:
    """In OpenAI's shape, that of `transformers`, or Inspect's."""
    if message.get("function_call"):
        raise ForelensError(f"{where} has a `function_call`. Give it among `tool_calls`.")
    calls = _as_list(message.get("tool_calls"), f"{where}'s `tool_calls`")
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise ForelensError(f"{where} has `tool_calls` that are not a list of calls.")
    return tuple(_call(call, where) for call in calls)


def _call(call: Mapping[str, Any], where: str) -> Call:
    function = call["function"] if isinstance(call.get("function"), dict) else call
    name = function.get("name", function.get("function"))
    arguments = _as_data(function.get("arguments") or {}, f"{where}'s `arguments`")
    if not name or not isinstance(name, str) or not isinstance(arguments, dict):
        raise ForelensError(f"{where} has a call without a `name`, or an object of `arguments`.")
    return Call(name, arguments, str(call.get("id") or ""))


def _as_list(given: object, what: str) -> Any:
    """Most rows and messages have none, which needs no pass through JSON."""
    return [] if given is None or given == "" else _as_data(given, what)


def _as_data(given: object, what: str) -> Any:
    """Plain lists and dicts. A frame that was read from Parquet holds its lists as arrays."""
    try:
        text = given if isinstance(given, str) else json.dumps(given, default=lambda x: x.tolist())
        if len(text) > _MOST_CHARACTERS:
            raise ForelensError(f"{what} is over the limit of {_MOST_CHARACTERS:,} characters.")
        data = json.loads(text)
        json.dumps(data, ensure_ascii=False).encode()  # fails on half of a Unicode character
        is_too_deep = _depth(data) > _DEEPEST
    except ForelensError:
        raise
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ForelensError(f"{what} is not valid JSON ({error}).") from None
    if is_too_deep:
        raise ForelensError(f"{what} is nested over {_DEEPEST} deep, the limit.")
    return data


def _depth(data: object) -> int:
    inside = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return 1 + max(map(_depth, inside), default=0)
