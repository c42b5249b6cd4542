"""The questions of a prompt file: each row as the model will see it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from interp.behaviors.cells import Row, UnusableRow, column_key, unpacked
from interp.behaviors.layout import Layout
from interp.behaviors.near_duplicates import merge_near_duplicates
from interp.behaviors.options import Listing, listing_in, options_in, usual_option_columns
from interp.behaviors.prompts import digest, words_of
from interp.behaviors.rows import read_rows
from interp.errors import ForelensError
from interp.text.calls import Tool
from interp.text.prompt import Prompt
from interp.text.tools import read_tools

_MESSAGES_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content|from)["']\s*:""")
Read = TypeVar("Read")


class UnusablePrompts(ForelensError):
    """The file has rows, but they do not make questions as they are laid out."""


@dataclass(frozen=True)
class Columns:
    """Those that are read without being named. Of each kind, the first that a file has."""

    text: tuple[str, ...] = ("prompt", "question", "text", "instruction", "input", "turns")
    rarer_text: tuple[str, ...] = ("messages", "conversation", "conversations", "problem")
    system: tuple[str, ...] = ("system", "system_prompt")
    passage: tuple[str, ...] = ()  # goes before the question
    target: tuple[str, ...] = ()
    group: tuple[str, ...] = ()  # prompts that share its text stay in one split
    beside: tuple[str, ...] = ()  # known to be no part of the question


@dataclass(frozen=True)
class Question:
    row: Row
    prompt: Prompt
    listing: Listing
    option_columns: Sequence[str] = ()  # empty if only its text lists the options
    shown_columns: Sequence[str] = ()
    holds_its_target: bool = False  # whether the target's column is one of the options'


class PromptFile:
    """`source` is a file, or rows that have been read."""

    def __init__(self, source: Path | list[Row], layout: Layout, usual: Columns) -> None:
        named = layout.question_columns
        main = named or [*usual.text, *usual.rarer_text]
        rows = source if isinstance(source, list) else read_rows(source, main, named=bool(named))
        self.layout, self.usual, self.skipped = layout, usual, list[str]()
        present = (name for name in usual.target if any(row.has(name) for row in rows))
        self.target = next(present, min(usual.target, default=""))
        if not named:
            layout = layout.model_copy(update={"column": _text_column(rows[0], usual)})
        self.questions = self._each(lambda row: question_in(row, layout, usual, self.target), rows)

    def each(self, read: Callable[[Question], Read]) -> list[Read]:
        """What `read` makes of each question, less those that are unusable and may be skipped."""
        return self._each(read, self.questions)

    def _each(self, read: Callable[..., Read], items: Iterable[object]) -> list[Read]:
        found = []
        for item in items:
            try:
                found.append(read(item))
            except UnusableRow as fault:
                self.skipped.append(str(fault))
        if self.skipped and not (found and self.layout.skip_unusable):
            advice = f" --skip-unusable leaves out such rows, here {len(self.skipped):,}."
            raise UnusablePrompts(self.skipped[0] + advice * bool(found))
        return found

    def grouped(self, prompts: Sequence[Prompt], texts: Sequence[str]) -> list[Prompt]:
        return list(prompts) if self.layout.split_alike else merge_near_duplicates(prompts, texts)


def _text_column(row: Row, usual: Columns) -> str:
    present = list(filter(row.has, usual.text)) or list(filter(row.has, usual.rarer_text))
    if len(present) == 1 or usual.text[0] in present:
        return present[0]
    example = "\\n\\n".join(f"{{{row.name(key)}}}" for key in present or list(row.cells)[:2])
    advice = f"Name one with --column, or join several, as in --prompt-template '{example}'."
    raise UnusablePrompts(str(row.lacks(usual.text[0], advice)))


def question_in(row: Row, layout: Layout, usual: Columns, target: str = "") -> Question:
    """The layout names the question's columns."""
    column, tools = layout.whole_column, tools_in(row, layout)
    said = _as_it_stands(row, column, tools) if column else Prompt.of(layout.filled(row))
    system = _first(row, usual.system)
    if system and said.system not in (None, system):
        raise row.fault("the conversation and the row give two different system prompts.")

    named = [column_key(name) for name in layout.question_columns]
    apart = layout.options or [name for name in usual_option_columns(row) if name not in named]
    options = options_in(row, apart) if apart else []
    holds_target = any(f"{column_key(target)}.".startswith(f"{column_key(x)}.") for x in apart)
    if holds_target:  # so the right option's place would give it away
        options.sort(key=lambda option: digest(said.text, option))
    text, listing = said.text, listing_in(said.text)
    if options and not listing.shows(options):
        text = (listing := Listing(text, tuple(options))).written

    passage = _first(row, usual.passage)
    if not layout.prompt_template and passage not in said.transcript:
        text = f"{passage}\n\n{text}"
    prompt = Prompt.of(text, said.system or system, None, said.turns, said.steps, tools)
    if shared := _first(row, usual.group):
        prompt = replace(prompt, group=digest(*words_of(shared)))
    shown = [*named, *apart, *["tools"] * bool(tools)]
    return Question(row, prompt, listing, apart if options else (), shown, holds_target)


def tools_in(row: Row, layout: Layout) -> tuple[Tool, ...]:
    """Beside a template, a column `tools` that describes no functions is like any other."""
    try:
        return read_tools(unpacked(row.raw("tools")))
    except ForelensError as error:
        if layout.prompt_template:
            return ()
        raise row.fault(error) from None


def _first(row: Row, columns: Sequence[str]) -> str:
    return next(filter(None, map(row.optional, columns)), "")


def _as_it_stands(row: Row, column: str, tools: Sequence[Tool]) -> Prompt:
    """A column's text, or its conversation."""
    if isinstance(cell := row.raw(column), dict):
        example = f"{{{column}.{next(iter(cell), 'text')}}}"
        raise row.lacks(column, f"Name a field of it, as in --prompt-template '{example}'.")
    if not (messages := messages_in(row, column)):
        return Prompt.of(row.required(column))
    try:
        prompt = Prompt.from_messages(messages, tools=tools)
    except ForelensError as error:
        raise row.fault(error) from None
    row.text((prompt.system or "") + prompt.transcript, column)
    return prompt


def messages_in(row: Row, column: str) -> list[Any] | None:
    cell = row.raw(column)
    if isinstance(cell, str) and _MESSAGES_AS_TEXT.match(cell):
        cell = unpacked(row.text(cell, column))
        if isinstance(cell, str):
            raise row.fault("the list of messages is not valid JSON.")
    return cell if isinstance(cell, list) and any(isinstance(one, dict) for one in cell) else None
