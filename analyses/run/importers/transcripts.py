"""Transcripts to be read by a probe: conversations with their responses, from a file or a list."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from interp.behaviors.cells import Row
from interp.behaviors.rows import read_rows
from interp.behaviors.tables import NoSuchColumn
from interp.errors import ForelensError
from interp.text.messages import reasoning_in
from interp.text.prompt import Prompt
from interp.text.replies import Reply, read_exchange

Transcripts = str | Path | Iterable[Mapping[str, Any] | list[Mapping[str, Any]]]

_PROMPT_COLUMNS = ("messages", "conversation", "conversations", "prompt", "question", "input")
_RESPONSE_COLUMNS = ("response", "completion", "output")


@dataclass(frozen=True)
class Transcript:
    where: str
    prompt: Prompt
    reply: Reply


def read_transcripts(given: Transcripts, system: str | None = None) -> list[Transcript]:
    """A row without `system` gets this one, unless its prompt is a whole list of messages."""
    if isinstance(given, str | Path):
        try:
            rows = read_rows(Path(given).expanduser(), _PROMPT_COLUMNS)
        except NoSuchColumn:
            raise ForelensError(
                f"{given} needs a column `messages`, or columns `prompt` and `response`."
            ) from None
    else:
        items = (item if isinstance(item, Mapping) else {"messages": item} for item in given)
        rows = [Row.of(f"Transcript {n}", item, item.values()) for n, item in enumerate(items, 1)]
    return [_transcript(row, system) for row in rows]


def _transcript(row: Row, system: str | None) -> Transcript:
    asked = next((name for name in _PROMPT_COLUMNS if row.raw(name)), None)
    answered = next((name for name in _RESPONSE_COLUMNS if row.raw(name) is not None), None)
    messages = _messages(row.raw(asked)) if asked else None
    if not asked or not (answered or messages):
        filled = [name for name, cell in row.cells.items() if cell]
        raise row.fault(
            "a transcript is `messages` that end with the assistant's turn, or a `prompt` and a "
            f"`response`. This row fills {filled[:12]}."
        )
    if "system" in row.cells or messages:
        system = row.optional("system") or None
    prompt = None if messages else Prompt.of(row.required(asked))
    try:
        if answered:
            reply = Reply(_text(row, answered), reasoning_in(row.cells))
            prompt = prompt or Prompt.from_messages(messages)
        else:
            prompt, reply = read_exchange(messages)
        f"{prompt.system}{prompt.transcript}{reply.reasoning}{reply.text}".encode()
    except UnicodeEncodeError:
        raise row.fault("the text holds half of a Unicode character.") from None
    except ForelensError as error:
        raise row.fault(error) from None
    return Transcript(row.where, replace(prompt, system=prompt.system or system), reply)


def _messages(cell: object) -> list[Any] | None:
    """A table's cell holds them as JSON."""
    if isinstance(cell, str):
        try:
            cell = json.loads(cell)
        except (ValueError, RecursionError):
            return None
    return cell if isinstance(cell, list) and any(isinstance(one, dict) for one in cell) else None


def _text(row: Row, column: str) -> str:
    """Untrimmed: white space is tokens too."""
    value = row.raw(column)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ForelensError(f"{column!r} must be one piece of text.")
    return str(value)
