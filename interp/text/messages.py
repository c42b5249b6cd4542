"""Chat messages as other tools write them, into turns of plain text."""

import re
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
_REASONING_BLOCKS = ("reasoning", "thinking", "redacted_thinking")
REASONING_KEYS = ("reasoning", "thinking", "reasoning_content")
_ABOUT_REASONING = re.compile(
    r"(?i)think|thought|reasoning|analysis|scratch|(?<![a-z])cot(?![a-z])"
)
_TOOL_KEYS = ("tool_calls", "function_call", "tools", "functions")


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
    if any(map(message.get, _TOOL_KEYS)):
        raise ForelensError(f"{where} calls a tool, and only text can be given to the model.")
    return Turn(_ROLES[role.lower()], _text(message.get("content", message.get("value")), where))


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
