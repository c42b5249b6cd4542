"""A table of transcripts, each with the user's own label."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from interp.behaviors.cells import Row, column_key
from interp.behaviors.files import invalid
from interp.behaviors.graders.base import BaseGrader
from interp.behaviors.layout import Layout, Text
from interp.behaviors.near_duplicates import merge_named, merge_near_duplicates
from interp.behaviors.transcripts import (
    COLUMNS,
    PROMPT_COLUMNS,
    RESPONSE_COLUMNS,
    Transcript,
    Transcripts,
    transcript_in,
    transcript_rows,
)
from interp.behaviors.types import Behavior, Grader
from interp.errors import unknown
from interp.text.messages import REASONING_KEYS

_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0}
_MISSING = ("na", "n/a", "#n/a", "nan", "<na>", "null")  # as R, pandas and spreadsheets write it
_WHY_IT_ENDED = ("finish_reason", "stop_reason")
_AT_THE_LIMIT = ("length", "max_tokens", "model_length")


class Table(BaseModel):
    """Which column is which, where they do not have the usual names."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    label: Text | None = None
    positive: str | bool | int | None = None  # the label that counts as 1; any other is then 0
    response: Text | None = None
    group: Text | None = None  # rows that share its value stay in one split
    prompt_template: Text | None = None
    split_alike: bool = False

    @property
    def meaning(self) -> str:
        """Of the label 1, as it follows "the model"."""
        return f"is labelled {1 if self.positive is None else self.positive}"

    @staticmethod
    def of(given: Mapping[str, Any]) -> "Table":
        for name in given.keys() - Table.model_fields.keys():
            raise unknown("option", name, Table.model_fields)
        try:
            return Table(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            raise invalid("The table's columns", error) from None


def read_labelled(
    given: Transcripts, table: Table, behavior: Behavior | None = None, system: str | None = None
) -> list[Transcript]:
    """Near-duplicates share a group. Each prompt has the fields that the grader needs."""
    layout, label = Layout.of(prompt_template=table.prompt_template), table.label or "label"
    grader = behavior.grader if behavior else None
    named = [name for name in (table.label, table.response, table.group) if name]
    rows = transcript_rows(given, *named, *layout.question_columns)
    for name in (name for name in named if not any(row.has(name) for row in rows)):
        raise rows[0].lacks(name)
    usual = replace(COLUMNS, beside=(*COLUMNS.beside, label, *named))
    usual = grader.columns(usual) if isinstance(grader, BaseGrader) else usual
    found, fields = [], dict[str, Mapping[str, str]]()
    for row, own in zip(rows, _labels(rows, label, table.positive), strict=True):
        one = transcript_in(_with_response(row, table.response), system, layout, usual)
        if not (one.reply.text + (one.reply.reasoning or "")).strip():
            raise row.fault("the response is empty.")
        prompt = replace(one.prompt, fields=fields_in(row, grader, label, *named))
        if fields.setdefault(prompt.id, prompt.fields) != prompt.fields and usual.target:
            raise row.fault("an earlier row has the same prompt and another right answer.")
        found.append(replace(one, prompt=prompt, label=own, is_cut_off=at_limit(row)))
    return _grouped(found, rows, table)


def fields_in(row: Row, grader: Grader | None, *others: str) -> dict[str, str]:
    """A function is shown every column that is not the transcript itself or among `others`."""
    if not isinstance(grader, BaseGrader):
        return {}
    own = {*PROMPT_COLUMNS, *RESPONSE_COLUMNS, *REASONING_KEYS, *map(column_key, others)}
    return {name: text for name, text in grader.fields(row).items() if name not in own}


def label_text(row: Row, column: str) -> str:
    text = "" if row.raw(column) is None else str(row.raw(column)).strip()
    return "" if text.lower() in _MISSING else text


def at_limit(row: Row) -> bool:
    return any(row.optional(key).lower() in _AT_THE_LIMIT for key in _WHY_IT_ENDED)


def label_value(text: str) -> float | str:
    """So that `1`, `1.00`, `TRUE` and `yes` are one label."""
    with suppress(ValueError):
        return float(text)
    return _WORDS.get(text.casefold(), text.casefold())


def _labels(rows: Sequence[Row], column: str, positive: object) -> list[int | None]:
    cells = [label_text(row, column) for row in rows]
    if positive is not None:
        if (wanted := label_value(str(positive))) not in map(label_value, cells):
            raise unknown("label", str(positive), list(dict.fromkeys(filter(None, cells)))[:12])
        return [int(label_value(cell) == wanted) if cell else None for cell in cells]
    for row, cell in zip(rows, cells, strict=True):
        if cell and label_value(cell) not in (0, 1):
            raise row.fault(
                f"{column!r} must be 1, 0 or empty, not {cell[:40]!r}. Or name the label that "
                "counts as 1 with --positive."
            )
    return [int(label_value(cell) == 1) if cell else None for cell in cells]


def _with_response(row: Row, column: str | None) -> Row:
    if column is None:
        return row
    others = {key: cell for key, cell in row.cells.items() if key not in RESPONSE_COLUMNS}
    return replace(row, cells=others | {"response": row.raw(column)})


def _grouped(found: list[Transcript], rows: Sequence[Row], table: Table) -> list[Transcript]:
    prompts = {one.prompt.id: one.prompt for one in reversed(found)}
    merged = list(prompts.values())
    if not table.split_alike:
        merged = merge_near_duplicates(merged, [prompt.transcript for prompt in merged])
    if table.group:
        names = [label_text(row, table.group) for row in rows]
        merged = merge_named(merged, zip((one.prompt.id for one in found), names, strict=True))
    prompts = {prompt.id: prompt for prompt in merged}
    return [replace(one, prompt=prompts[one.prompt.id]) for one in found]
