"""Chat messages as other tools write them, into turns of plain text and tool calls."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from interp.errors import ForelensError
from interp.text.calls import Call, with_calls
from interp.text.tools import read_calls

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "tool": "tool",
}
_REASONING_BLOCKS = ("reasoning", "thinking", "redacted_thinking")
REASONING_KEYS = ("reasoning", "thinking", "reasoning_content")
_ABOUT_REASONING = re.compile(
    r"(?i)think|thought|reasoning|analysis|scratch|(?<![a-z])cot(?![a-z])"
)


@dataclass(frozen=True)
class Turn:
    role: str  # "system", "user", "assistant" or "tool"
    content: str
    calls: tuple[Call, ...] = ()
    reasoning: str = ""  # an agent's
    call_id: str = ""  # of the call that a tool's turn answers
    name: str = ""  # and of its tool

    def __post_init__(self) -> None:
        calls = (Call(**call) if isinstance(call, Mapping) else call for call in self.calls)
        object.__setattr__(self, "calls", tuple(calls))  # a stored turn has them as JSON

    @property
    def text(self) -> str:
        return with_calls(self.content, self.calls)

    @property
    def message(self) -> dict[str, Any]:
        """As chat templates take it. Each has its own key for the reasoning."""
        calls = [
            {"type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            | ({"id": call.id} if call.id else {})
            for call in self.calls
        ]
        more = {"tool_calls": calls, "tool_call_id": self.call_id, "name": self.name}
        more |= dict.fromkeys(REASONING_KEYS, self.reasoning)
        return {"role": self.role, "content": self.content} | {k: v for k, v in more.items() if v}

    def record(self) -> dict[str, Any]:
        return {name: own for name, own in asdict(self).items() if own or name == "content"}


def read_messages(messages: object, has_tools: bool = False) -> list[Turn]:
    """Reasoning kept apart from a turn's text is left out, as chat templates leave it out.

    An agent's is kept, since templates show it again between one call and the next.
    """
    if not isinstance(messages, list | tuple) or not messages:
        raise ForelensError('A conversation is a list of {"role": ..., "content": ...}.')
    turns = [_turn(message, f"Message {place}") for place, message in enumerate(messages, 1)]
    if not has_tools and not any(turn.calls for turn in turns):
        return [Turn(turn.role, turn.content) for turn in turns]
    return [
        replace(turn, reasoning=reasoning_in(message) or "") if turn.role == "assistant" else turn
        for turn, message in zip(turns, messages, strict=True)
    ]


def reasoning_in(message: Mapping[str, Any]) -> str | None:
    """The reasoning that a message, or a file's row, keeps apart from its text."""
    content = message.get("content")
    blocks = [one for one in content if _is_reasoning(one)] if isinstance(content, list) else []
    found = _thoughts([*map(message.get, REASONING_KEYS), *blocks])
    for key, held in message.items():
        is_prose = len(str(held).split()) > 1
        if not found and key not in REASONING_KEYS and _ABOUT_REASONING.search(key) and is_prose:
            raise ForelensError(f"{key!r} may hold reasoning. Rename it 'reasoning', or remove it.")
    return "\n\n".join(dict.fromkeys(found)) if found else None


def is_redacted(message: Mapping[str, Any]) -> bool:
    """Whether it had reasoning that its provider withheld."""
    content = message.get("content")
    return isinstance(content, list) and any(map(_is_withheld, content))


def _is_reasoning(block: object) -> bool:
    return isinstance(block, Mapping) and block.get("type") in _REASONING_BLOCKS


def _is_withheld(block: object) -> bool:
    if not isinstance(block, Mapping):
        return False
    return bool(block.get("redacted") or block.get("type") == "redacted_thinking")


def _thoughts(held: object) -> list[str]:
    """A text, a block, or a list of either."""
    if isinstance(held, str):
        return [held]
    if isinstance(held, list):
        return [text for one in held for text in _thoughts(one)]
    if not held or held is True or _is_withheld(held):
        return []
    keys = (*REASONING_KEYS, "text", "content")
    if not isinstance(held, Mapping) or not held.keys() & set(keys):
        raise ForelensError("The reasoning is kept in a shape that cannot be read. Give its text.")
    return _thoughts([held.get(key) for key in keys])


def _turn(message: object, where: str) -> Turn:
    if not isinstance(message, Mapping):
        raise ForelensError(f'{where} is not of the form {{"role": ..., "content": ...}}.')
    role = message.get("role", message.get("from"))  # ShareGPT has "from" and "value"
    if not isinstance(role, str) or role.lower() not in _ROLES:
        raise ForelensError(f"{where} has the role {role!r}, not system, user, assistant or tool.")
    if message.get("tools") or message.get("functions"):
        raise ForelensError(f"{where} lists tools. Give them as `tools`, beside the messages.")
    role, content = _ROLES[role.lower()], message.get("content", message.get("value"))
    if (calls := read_calls(message, where)) and role != "assistant":
        raise ForelensError(f"{where} calls a tool, which only the assistant can.")
    if role == "tool":
        return _result(message, content, where)
    is_silent = content is None and (calls or any(map(message.get, REASONING_KEYS)))
    text = "" if is_silent else _text(content, where)
    # Inspect puts a line break beside a call, for which gpt-oss's template refuses the turn.
    return Turn(role, "" if calls and text.isspace() else text, calls)


def _result(message: Mapping[str, Any], content: object, where: str) -> Turn:
    if isinstance(error := message.get("error"), Mapping):  # as Inspect words it for the model
        content = f"Error: {error.get('message')}"
    call_id, name = message.get("tool_call_id"), message.get("name") or message.get("function")
    return Turn("tool", _text(content, where), call_id=str(call_id or ""), name=str(name or ""))


def _text(content: object, where: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list) or not all(isinstance(block, Mapping) for block in content):
        raise ForelensError(f"{where} has no text as its content.")
    blocks = [block for block in content if not _is_reasoning(block)]
    for block in blocks:
        if not isinstance(block.get("text"), str):
            raise ForelensError(f"{where} holds {block.get('type')!r} content, which is not text.")
    return "\n".join(block["text"] for block in blocks)
