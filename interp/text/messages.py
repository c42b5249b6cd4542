"""Chat messages as other tools write them, into turns of plain text."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from interp.errors import ForelensError

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "tool": "tool",
}
_REASONING_BLOCKS = ("reasoning", "thinking")
_REASONING_KEYS = (*_REASONING_BLOCKS, "reasoning_content")


@dataclass(frozen=True)
class Turn:
    role: str  # "system", "user", "assistant" or "tool"
    content: str


def read_messages(messages: object) -> list[Turn]:
    """Reasoning kept apart from a turn's text is left out, as chat templates leave it out."""
    if not isinstance(messages, list | tuple) or not messages:
        raise ForelensError('A conversation is a list of {"role": ..., "content": ...}.')
    return [_turn(message, f"Message {place}") for place, message in enumerate(messages, 1)]


def reasoning_in(message: Mapping[str, Any]) -> str | None:
    """The reasoning that a message, or a file's row, keeps apart from its text."""
    content = message.get("content")
    holders = [message, *(content if isinstance(content, list) else ())]
    found = [
        holder[key]
        for holder in holders
        if isinstance(holder, Mapping) and not holder.get("redacted")
        for key in _REASONING_KEYS
        if isinstance(holder.get(key), str)
    ]
    return "\n\n".join(dict.fromkeys(found)) if found else None


def _turn(message: object, where: str) -> Turn:
    if not isinstance(message, Mapping):
        raise ForelensError(f'{where} is not of the form {{"role": ..., "content": ...}}.')
    role = message.get("role", message.get("from"))  # ShareGPT has "from" and "value"
    if not isinstance(role, str) or role.lower() not in _ROLES:
        raise ForelensError(f"{where} has the role {role!r}, not system, user, assistant or tool.")
    if message.get("tool_calls"):
        raise ForelensError(f"{where} calls a tool, and only text can be given to the model.")
    return Turn(_ROLES[role.lower()], _text(message.get("content", message.get("value")), where))


def _text(content: object, where: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list) or not all(isinstance(block, Mapping) for block in content):
        raise ForelensError(f"{where} has no text as its content.")
    blocks = [block for block in content if block.get("type") not in _REASONING_BLOCKS]
    for block in blocks:
        if not isinstance(block.get("text"), str):
            raise ForelensError(f"{where} holds {block.get('type')!r} content, which is not text.")
    return "\n".join(block["text"] for block in blocks)
