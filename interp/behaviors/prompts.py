"""Rows into prompts, with ids and near-duplicate groups that follow from the content alone."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from interp.behaviors.rows import Row, column_key, read_rows
from interp.behaviors.types import Prompt
from interp.errors import ForelensError

TEXT_COLUMNS = ("prompt", "question", "text", "instruction", "input", "turns")
SYSTEM_COLUMNS = ("system", "system_prompt")


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def read_prompt_rows(
    path: Path, column: str | None, usual: Sequence[str] = TEXT_COLUMNS
) -> tuple[list[Row], str]:
    """A prompt file's rows, and the column that holds the text."""
    rows = read_rows(path, [column] if column else usual)
    if column:
        return rows, column
    present = [name for name in usual if column_key(name) in rows[0].cells]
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
    """Prompts share a group if they differ only in case, spacing or punctuation."""
    text = row.required(column)
    system = next(filter(None, map(row.optional, system_columns)), None)
    identity = digest(text, system) if system else digest(text)
    return Prompt(identity, text, system, digest(" ".join(words_of(text)) or text), fields or {})


def with_system(
    prompts: Sequence[Prompt], chosen: str | None, default: str | None = None
) -> list[Prompt]:
    """Apply the user's system prompt (empty for none), or else the behaviour's own."""
    if chosen is not None and any(prompt.system for prompt in prompts):
        raise ForelensError("These prompts bring their own system prompts, so give no other.")
    system = default if chosen is None else chosen or None
    return [replace(prompt, system=prompt.system or system) for prompt in prompts]


def with_unique_ids(prompts: Iterable[Prompt]) -> tuple[Prompt, ...]:
    """Number the repeats of a prompt, so that their samples stay apart."""
    seen: Counter[str] = Counter()
    numbered = []
    for prompt in prompts:
        seen[prompt.id] += 1
        count = seen[prompt.id]
        numbered.append(prompt if count == 1 else replace(prompt, id=f"{prompt.id}-{count}"))
    return tuple(numbered)
