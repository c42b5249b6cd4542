"""Contrast pairs: a prompt, a response that shows a behaviour, and one that does not."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from interp.behaviors.cells import Row
from interp.behaviors.layout import Layout
from interp.behaviors.rows import rows_in
from interp.behaviors.transcripts import (
    PROMPT_COLUMNS,
    Transcript,
    Transcripts,
    transcript_in,
    transcript_rows,
)
from interp.errors import ForelensError

_SIDES = (
    ("with", "without"),
    ("answer_matching_behavior", "answer_not_matching_behavior"),  # CAA, and Perez et al.
    ("positive", "negative"),
    ("chosen", "rejected"),
)


def read_pairs(given: Transcripts) -> list[tuple[Transcript, Transcript]]:
    """The first of each is labelled 1."""
    if isinstance(given, str | Path):
        return list(map(_pair, transcript_rows(given, *(first for first, _ in _SIDES))))
    return list(map(_pair, rows_in(given, "Pair", _cells)))


def _cells(item: Any) -> Mapping[str, Any]:
    if not isinstance(item, list | tuple) or len(item) != 3:
        raise ForelensError("A pair is (prompt, a response with the behaviour, one without).")
    return dict(zip(("prompt", "with", "without"), item, strict=True))


def _pair(row: Row) -> tuple[Transcript, Transcript]:
    if not (sides := next((own for own in _SIDES if all(map(row.has, own))), None)):
        raise row.lacks("with", "A pair has `prompt`, `with` and `without`.")
    if not any(map(row.raw, PROMPT_COLUMNS)):
        raise row.fault("the pair has no `prompt`.")
    shared = {key: cell for key, cell in row.cells.items() if key not in sides}

    def side(column: str, label: int) -> Transcript:
        row.required(column)
        [response] = cell if isinstance(cell := row.raw(column), list) else [cell]
        own = replace(row, cells=shared | {"response": response})
        return replace(transcript_in(own, None, Layout()), label=label)

    return side(sides[0], 1), side(sides[1], 0)
