"""Grading a file of responses that were sampled elsewhere."""

from collections import defaultdict
from pathlib import Path

from interp.behaviors.builtin import BUILTIN, builtin_grader
from interp.behaviors.cells import Row
from interp.behaviors.graders import StoredGrader
from interp.behaviors.graders.judge import JudgeGrader
from interp.behaviors.prompts import prompt_from
from interp.behaviors.rows import read_rows
from interp.behaviors.toml_file import grader_in, names_toml
from interp.behaviors.types import Grade
from interp.errors import ForelensError, unknown
from interp.text.formats import get_format
from interp.text.prompt import Prompt


def grade_file(
    path: str | Path,
    *,
    judge: str | None = None,
    column: str | None = None,
    behavior: str | None = None,
    format: str | None = None,
) -> list[Grade]:
    """One grade a row. A row has `behavior`, `format`, `response` and what its grader needs.

    `column` names another column for the response. `behavior` and `format` serve rows without.
    Only `behavior` may be a TOML file, so that a file of responses cannot name other files.
    """
    rows = read_rows(Path(path).expanduser(), [column or "response"], named=bool(column))
    names = [_behavior(row, behavior) for row in rows]
    graders = {name: _grader(name, judge) for name in dict.fromkeys(names)}
    if judge is not None and "refusal" not in graders and not any(map(names_toml, graders)):
        raise ForelensError(f"{path} has no refusal rows, and only they take a judge.")

    gradable: dict[str, list[tuple[int, Prompt, str]]] = defaultdict(list)
    for index, (row, name) in enumerate(zip(rows, names, strict=True)):
        prompt, answer = _prompt(row, graders[name]), _answer(row, column or "response", format)
        if answer is not None:
            gradable[name].append((index, prompt, answer))
    grades: list[Grade] = [None] * len(rows)
    for name, items in gradable.items():  # one call each, so that a judge loads once
        indices, prompts, answers = zip(*items, strict=True)
        for index, grade in zip(indices, graders[name].grade(prompts, answers), strict=True):
            grades[index] = grade
    return grades


def _given(row: Row, column: str, otherwise: str | None) -> str:
    if found := row.optional(column) or otherwise:
        return found
    raise row.fault(f"no {column} is given. Add a column {column!r}, or pass --{column}.")


def _behavior(row: Row, otherwise: str | None) -> str:
    name = _given(row, "behavior", otherwise)
    if name not in BUILTIN and not (name == otherwise and names_toml(name)):
        raise row.fault(unknown("behavior", name, BUILTIN))
    return name


def _grader(name: str, judge: str | None) -> StoredGrader:
    if names_toml(name):
        return grader_in(Path(name).expanduser(), judge)
    return builtin_grader(name, judge if name == "refusal" else None)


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
    if isinstance(grader, JudgeGrader):  # no other grader reads the request
        return prompt_from(row, "prompt")
    return Prompt(row.where, "", fields=grader.fields(row))
