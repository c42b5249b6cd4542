"""Grading a file of responses that were sampled elsewhere, and checking that against its labels."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from interp.behaviors.builtin import BUILTIN, builtin_grader
from interp.behaviors.cells import Row
from interp.behaviors.graders import StoredGrader, with_target
from interp.behaviors.graders.judge import Judge, JudgeGrader
from interp.behaviors.graders.refusal import RefusalGrader
from interp.behaviors.labelled_rows import at_limit, label_text
from interp.behaviors.layout import Layout
from interp.behaviors.questions import Columns, question_in
from interp.behaviors.rows import read_rows
from interp.behaviors.toml_file import grader_in, names_toml
from interp.behaviors.types import Grade
from interp.errors import ForelensError, unknown
from interp.text.formats import get_format
from interp.text.prompt import Prompt

_LABELS = {"1": 1, "1.0": 1, "true": 1, "0": 0, "0.0": 0, "false": 0}


@dataclass(frozen=True)
class GradedRow:
    response: str
    grade: Grade
    is_cut_off: bool
    label: int | None  # the file's own, if it has one


def grade_file(path: str | Path, **options: str | None) -> list[Grade]:
    """One grade a row. The options are those of `graded_rows`."""
    return [row.grade for row in graded_rows(path, **options)]


def graded_rows(
    path: str | Path,
    *,
    judge: str | None = None,
    judge_url: str | None = None,
    device: str | None = None,
    column: str | None = None,
    target: str | None = None,
    behavior: str | None = None,
    format: str | None = None,
) -> list[GradedRow]:
    """A row has `behavior`, `format`, `response` and what its grader needs.

    `column` names another column for the response. `behavior` and `format` serve rows without.
    Only `behavior` may be a TOML file, so that a file of responses cannot name other files.
    """
    rows = read_rows(Path(path).expanduser(), [column or "response"], named=bool(column))
    names, labels = [_behavior(row, behavior) for row in rows], _labels(rows)
    column, chosen = column or "response", Judge(judge, judge_url)
    graders = {
        name: with_target(_grader(name, chosen), target).placed(device=device)
        for name in dict.fromkeys(names)
    }
    if chosen != Judge() and "refusal" not in graders and not any(map(names_toml, graders)):
        raise ForelensError(f"{path} has no refusal rows, and only they take a judge.")

    found: list[GradedRow] = []
    gradable: dict[str, list[tuple[int, Prompt, str]]] = defaultdict(list)
    for row, name, label in zip(rows, names, labels, strict=True):
        prompt, answer = _prompt(row, graders[name]), _answer(row, column, format)
        is_cut_off = answer is None or (at_limit(row) and not graders[name].stands(prompt, answer))
        if not is_cut_off:
            gradable[name].append((len(found), prompt, answer or ""))
        found.append(GradedRow(str(row.raw(column)), None, is_cut_off, label))
    for name, items in gradable.items():  # one call each, so that a judge loads once
        places, prompts, answers = zip(*items, strict=True)
        for place, grade in zip(places, graders[name].grade(prompts, answers), strict=True):
            found[place] = replace(found[place], grade=grade)
    return found


def _labels(rows: list[Row]) -> list[int | None]:
    """A `label` column in which no cell is a grade labels something else."""
    cells = [label_text(row, "label") for row in rows]
    labels = [_LABELS.get(cell.lower()) for cell in cells]
    holds_grades = bool({0, 1} & set(labels))
    for row, cell, label in zip(rows, cells, labels, strict=True):
        if holds_grades and cell and label is None:
            raise row.fault(f"'label' must be 1, 0 or empty, not {cell[:40]!r}.")
    return labels


def _given(row: Row, column: str, otherwise: str | None) -> str:
    if found := row.optional(column) or otherwise:
        return found
    raise row.fault(f"no {column} is given. Add a column {column!r}, or pass --{column}.")


def _behavior(row: Row, otherwise: str | None) -> str:
    name = _given(row, "behavior", otherwise)
    if name not in BUILTIN and not (name == otherwise and names_toml(name)):
        raise row.fault(unknown("behavior", name, BUILTIN))
    return name


def _grader(name: str, judge: Judge) -> StoredGrader:
    if names_toml(name):
        return grader_in(Path(name).expanduser(), judge)
    return builtin_grader(name, judge if name == "refusal" else Judge())


def _answer(row: Row, column: str, format: str | None) -> str | None:
    name, response = _given(row, "format", format), row.raw(column)
    if name == "scaffold":
        raise row.fault("a scaffold's grade is the word that was drawn, so none can be read here.")
    if type(response) not in (str, int, float):
        raise row.fault(f"{column!r} is missing, or is not text. Name the column with --column.")
    try:
        return get_format(name).answer(str(response))
    except ForelensError as error:
        raise row.fault(error) from None


def _prompt(row: Row, grader: StoredGrader) -> Prompt:
    if isinstance(grader, JudgeGrader) or (isinstance(grader, RefusalGrader) and row.raw("prompt")):
        return question_in(row, Layout(column="prompt"), Columns()).prompt
    return Prompt(row.where, "", fields=grader.fields(row))
