"""Transcripts to be read by a probe: conversations with their responses, from a file or a list."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from interp.behaviors.cells import Row, column_key
from interp.behaviors.layout import Layout
from interp.behaviors.left_out import left_out
from interp.behaviors.questions import Columns, messages_in, question_in
from interp.behaviors.rows import read_rows
from interp.behaviors.tables import NoSuchColumn
from interp.errors import ForelensError
from interp.text.messages import REASONING_KEYS, is_redacted, reasoning_in
from interp.text.prompt import Prompt
from interp.text.replies import Reply, read_exchange

Transcripts = str | Path | Iterable[Mapping[str, Any] | list[Mapping[str, Any]]]

_CONVERSATIONS = ("messages", "conversation", "conversations")
_PROMPT_COLUMNS = (*_CONVERSATIONS, "prompt", "question", "instruction", "input")
_RESPONSE_COLUMNS = ("response", "completion", "output")
_COLUMNS = Columns(beside=(*_RESPONSE_COLUMNS, *REASONING_KEYS))


@dataclass(frozen=True)
class Transcript:
    where: str
    prompt: Prompt
    reply: Reply


def read_transcripts(
    given: Transcripts, system: str | None = None, prompt_template: str | None = None
) -> list[Transcript]:
    """A row without `system` gets this one, unless its prompt is a whole list of messages."""
    layout = Layout.of(prompt_template=prompt_template)
    if isinstance(given, str | Path):
        try:
            rows = read_rows(Path(given).expanduser(), [*_PROMPT_COLUMNS, *_RESPONSE_COLUMNS])
        except NoSuchColumn:
            raise ForelensError(
                f"{given} needs a column `messages`, or columns `prompt` and `response`."
            ) from None
    else:
        items = (item if isinstance(item, Mapping) else {"messages": item} for item in given)
        rows = [Row.of(f"Transcript {n}", item, item.values()) for n, item in enumerate(items, 1)]
    return [_transcript(row, system, layout) for row in rows]


def _transcript(row: Row, system: str | None, layout: Layout) -> Transcript:
    if any(str(row.raw(name) or "[]") != "[]" for name in ("tools", "functions")):
        raise row.fault("it offers tools, and only text can be given to the model.")
    asked = layout.whole_column or next(filter(row.raw, _PROMPT_COLUMNS), None)
    messages = messages_in(row, asked) if asked else None
    answered = next((name for name in _RESPONSE_COLUMNS if row.raw(name) is not None), None)
    if not (asked or layout.prompt_template) or not (answered or messages):
        filled = [name for name, cell in row.cells.items() if cell]
        raise row.fault(
            "a transcript is `messages` that end with the assistant's turn, or a `prompt` and a "
            f"`response`. This row fills {filled[:12]}. --prompt-template reads other columns."
        )
    try:
        if answered:
            reply = Reply(_text(row, answered))
        else:
            prompt, reply = read_exchange(messages)
            if messages and is_redacted(messages[-1]):
                raise ForelensError("its reasoning is redacted.")
            row = replace(row, cells={**row.cells, asked or "": prompt.messages})
        if reply.apart().reasoning is None or any(map(row.raw, REASONING_KEYS)):
            reply = replace(reply, reasoning=reply.reasoning or reasoning_in(row.cells))
        f"{reply.reasoning}{reply.text}".encode()
    except UnicodeEncodeError:
        raise row.fault("the text holds half of a Unicode character.") from None
    except ForelensError as error:
        raise row.fault(error) from None

    if messages:  # they are all that the model saw
        row = Row(row.where, {column_key(x): row.raw(x) for x in (asked or "", *_COLUMNS.system)})
    named = layout if layout.prompt_template else Layout(column=asked)
    if asked == "instruction" and row.optional("input") and not layout.prompt_template:  # Alpaca
        named = Layout(prompt_template="{instruction}\n\n{input}")
    question = question_in(row, named, _COLUMNS)
    left_out([question], layout, _COLUMNS)
    if messages or any(map(row.has, _COLUMNS.system)):
        system = question.prompt.system
    return Transcript(row.where, replace(question.prompt, system=system), reply)


def _text(row: Row, column: str) -> str:
    """Untrimmed: white space is tokens too."""
    value = row.raw(column)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ForelensError(f"{column!r} must be one piece of text.")
    return str(value)
