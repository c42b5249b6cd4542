"""Rows into prompts, with ids and near-duplicate groups that follow from the content alone."""

import ast
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from interp.behaviors.cells import Row, column_key
from interp.behaviors.options import with_options
from interp.behaviors.rows import read_rows
from interp.errors import ForelensError
from interp.text.prompt import Prompt

TEXT_COLUMNS = ("prompt", "question", "text", "instruction", "input", "turns")
RARER_COLUMNS = ("messages", "conversation", "conversations", "problem")
SYSTEM_COLUMNS = ("system", "system_prompt")
_MESSAGES_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content|from)["']\s*:""")


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def read_prompt_rows(
    path: Path, column: str | None, usual: Sequence[str] = TEXT_COLUMNS
) -> tuple[list[Row], str]:
    """A prompt file's rows, and the column that holds the text or the conversation."""
    if column:
        return read_rows(path, [column], named=True), column
    rows = read_rows(path, [*usual, *RARER_COLUMNS])
    present = [name for name in usual if column_key(name) in rows[0].cells]
    present = present or [name for name in RARER_COLUMNS if name in rows[0].cells]
    if len(present) == 1 or usual[0] in present:
        return rows, present[0]
    raise ForelensError(
        f"{path}: name the prompt column with --column. It has {list(rows[0].cells)[:12]}."
    )


def prompt_from(
    row: Row,
    column: str,
    fields: Mapping[str, str] | None = None,
    system_columns: Sequence[str] = SYSTEM_COLUMNS,
) -> Prompt:
    system = next(filter(None, map(row.optional, system_columns)), None)
    said = _conversation(row, column) or Prompt.of(row.required(column))
    if system and said.system not in (None, system):
        raise row.fault("the conversation and the row give two different system prompts.")
    return Prompt.of(with_options(said.text, row), said.system or system, fields, said.turns)


def _conversation(row: Row, column: str) -> Prompt | None:
    cell = row.raw(column)
    if isinstance(cell, str) and _MESSAGES_AS_TEXT.match(cell):
        cell = _messages_in(row, row.checked(cell, column))
    if not isinstance(cell, list) or not any(isinstance(item, dict) for item in cell):
        return None
    try:
        prompt = Prompt.from_messages(cell)
    except ForelensError as error:
        raise row.fault(error) from None
    row.checked((prompt.system or "") + prompt.transcript, column)
    return prompt


def _messages_in(row: Row, cell: str) -> object:
    """A table's cell holds a conversation as JSON, or as pandas writes a list."""
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise row.fault("the list of messages is not valid JSON.")


def with_system(
    prompts: Sequence[Prompt], chosen: str | None, default: str | None = None
) -> list[Prompt]:
    """Apply the user's system prompt (empty for none), or else the behaviour's own."""
    if chosen is not None and any(prompt.system for prompt in prompts):
        raise ForelensError("These prompts bring their own system prompts, so give no other.")
    system = default if chosen is None else chosen or None
    return [replace(prompt, system=prompt.system or system) for prompt in prompts]


def with_request(prompt: Prompt, request: str) -> Prompt:
    """Ask for the answer in a form that can be read, in place of a closing "Answer:"."""
    question = prompt.text.removesuffix("Answer:").rstrip()
    return replace(prompt, text=f"{question}\n\n{request}" if request else question)


def with_unique_ids(prompts: Iterable[Prompt]) -> tuple[Prompt, ...]:
    """Number the repeats of a prompt, so that their samples stay apart."""
    seen: Counter[str] = Counter()
    numbered = []
    for prompt in prompts:
        seen[prompt.id] += 1
        count = seen[prompt.id]
        numbered.append(prompt if count == 1 else replace(prompt, id=f"{prompt.id}-{count}"))
    return tuple(numbered)
