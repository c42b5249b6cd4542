"""Transcripts: conversations with their responses, from a file, a frame or a list."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from interp.behaviors.cells import Row, column_key
from interp.behaviors.layout import Layout
from interp.behaviors.left_out import left_out
from interp.behaviors.questions import Columns, messages_in, question_in, tools_in
from interp.behaviors.rows import read_rows, rows_in
from interp.behaviors.tables import NoSuchColumn
from interp.errors import ForelensError
from interp.text.formats import ABOUT_REASONING, MARKED_FORMATS, MARKER, Format
from interp.text.messages import REASONING_KEYS, is_redacted, reasoning_in
from interp.text.prompt import Prompt
from interp.text.replies import Reply, read_exchange, until_last_reply

Transcripts = str | Path | Iterable[Any]  # a file, a frame, or a list of rows or conversations

_CONVERSATIONS = ("messages", "conversation", "conversations")
PROMPT_COLUMNS = (*_CONVERSATIONS, "prompt", "question", "instruction", "input")
RESPONSE_COLUMNS = ("response", "completion", "output")
COLUMNS = Columns(beside=(*RESPONSE_COLUMNS, *REASONING_KEYS))


@dataclass(frozen=True)
class Transcript:
    where: str
    prompt: Prompt
    reply: Reply
    label: int | None = None
    is_cut_off: bool = False  # by the file's own word

    def turns(self) -> list["Transcript"]:
        """Each turn in which the assistant answered the user or a tool. The last is this one."""
        prompt, found = self.prompt, list[Transcript]()
        said, reasonings = prompt.conversation, chain(self.reply.earlier, repeat(None))
        for place, turn in enumerate(said):
            if turn.role != "assistant":
                continue
            reply = Reply(turn.text, next(reasonings) or turn.reasoning or None)
            asked = [one.content.strip() for one in said[:place] if one.role == "user"]
            is_a_reply = any(asked[-1:]) and said[place - 1].role in ("user", "tool")
            if is_a_reply and (reply.reasoning or reply.text.strip()):
                before = Prompt.from_turns(said[:place], prompt.fields, prompt.tools)
                where = f"{self.where}, turn {len(found) + 1}"
                found.append(Transcript(where, replace(before, group=prompt.group), reply))
        return [*found, self]

    def require_known_markers(self, own: Format | None) -> None:
        """Or the reasoning would be read as the answer."""
        reply = self.reply.apart((own, *MARKED_FORMATS) if own else MARKED_FORMATS)
        for marker in MARKER.finditer(reply.text.strip() if reply.reasoning is None else ""):
            is_a_boundary = "/" in marker[0] or "end" in marker[0].lower() or not marker.start()
            if ABOUT_REASONING.search(marker[0]) and is_a_boundary:
                raise ForelensError(
                    f"{self.where}: {marker[0]!r} is a marker of no known format. Keep the "
                    "reasoning between <think> and </think>, or in a column `reasoning`, even if "
                    "empty."
                )


def read_transcripts(
    given: Transcripts, system: str | None = None, prompt_template: str | None = None
) -> list[Transcript]:
    """A row without `system` gets this one, unless its prompt is a whole list of messages."""
    layout = Layout.of(prompt_template=prompt_template)
    return [transcript_in(row, system, layout) for row in transcript_rows(given)]


def transcript_rows(given: Transcripts, *named: str) -> list[Row]:
    """A table's header may also be told by the columns that the user has `named`."""
    if not isinstance(given, str | Path):
        return rows_in(given, "Transcript", _cells)
    try:
        return read_rows(Path(given).expanduser(), [*PROMPT_COLUMNS, *RESPONSE_COLUMNS, *named])
    except NoSuchColumn:
        raise ForelensError(
            f"{given} needs a column `messages`, or columns `prompt` and `response`."
        ) from None


def _cells(item: Any) -> Mapping[str, Any]:
    if isinstance(item, list | tuple) and len(item) in (2, 3) and isinstance(item[1], str):
        return dict(zip(("prompt", "response", "label"), item, strict=False))
    return {"messages": list(item) if isinstance(item, tuple) else item}


def transcript_in(
    row: Row, system: str | None, layout: Layout, usual: Columns = COLUMNS
) -> Transcript:
    if str(row.raw("functions") or "[]") != "[]":
        raise row.fault("it offers `functions`. Give them as `tools`.")
    tools = tools_in(row, Layout())
    asked = layout.whole_column or next(filter(row.raw, PROMPT_COLUMNS), None)
    messages = messages_in(row, asked) if asked else None
    answered = next((name for name in RESPONSE_COLUMNS if row.raw(name) is not None), None)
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
            prompt, reply = read_exchange(replied := until_last_reply(messages or []), tools)
            if is_redacted(replied[-1]):
                raise ForelensError("its reasoning is redacted.")
            row = replace(row, cells={**row.cells, asked or "": prompt.messages})
        if reply.apart().reasoning is None or any(map(row.raw, REASONING_KEYS)):
            reply = replace(reply, reasoning=reply.reasoning or reasoning_in(row.cells))
        "".join(map(str, [reply.reasoning, reply.text, *reply.earlier])).encode()
    except UnicodeEncodeError:
        raise row.fault("the text holds half of a Unicode character.") from None
    except ForelensError as error:
        raise row.fault(error) from None

    if messages:  # they are all that the model saw
        seen = asked or "", "tools", *usual.system
        row = Row(row.where, {column_key(name): row.raw(name) for name in seen})
    named = layout if layout.prompt_template else Layout(column=asked)
    if asked == "instruction" and row.optional("input") and not layout.prompt_template:  # Alpaca
        named = Layout(prompt_template="{instruction}\n\n{input}")
    question = question_in(row, named, usual)
    left_out([question], layout, usual)
    if messages or any(map(row.has, usual.system)):
        system = question.prompt.system
    return Transcript(row.where, replace(question.prompt, system=system), reply)


def _text(row: Row, column: str) -> str:
    """Untrimmed: white space is tokens too."""
    value = row.raw(column)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ForelensError(f"{column!r} must be one piece of text.")
    return str(value)
