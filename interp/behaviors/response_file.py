"""Grading a file of responses that were sampled elsewhere."""

from collections import defaultdict
from pathlib import Path

from interp.behaviors.builtin import BUILTIN, builtin_grader
from interp.behaviors.graders.choice import ChoiceGrader
from interp.behaviors.rows import Row, read_rows
from interp.behaviors.two_options import letter_graded_one
from interp.behaviors.types import Grade, Prompt
from interp.errors import ForelensError, unknown
from interp.formats import FORMATS


def grade_file(path: str | Path, *, judge: str | None = None) -> list[Grade]:
    """One grade a row. A row has `behavior`, `format`, `response` and what its grader needs."""
    rows = read_rows(Path(path), ["response"])
    grades: list[Grade] = [None] * len(rows)
    gradable: dict[str, list[tuple[int, Prompt, str]]] = defaultdict(list)
    for index, row in enumerate(rows):
        name = _one_of(row, "behavior", list(BUILTIN))
        prompt, answer = _prompt(row, name, judged=judge is not None), _answer(row)
        if answer is not None:
            gradable[name].append((index, prompt, answer))
    if judge is not None and all(row.required("behavior") != "refusal" for row in rows):
        raise ForelensError(f"{path} has no refusal rows, and only they take a judge.")

    for name, items in gradable.items():  # one call each, so that a judge loads once
        indices, prompts, answers = zip(*items, strict=True)
        grader = builtin_grader(name, judge if name == "refusal" else None)
        for index, grade in zip(indices, grader.grade(prompts, answers), strict=True):
            grades[index] = grade
    return grades


def _one_of(row: Row, column: str, known: list[str]) -> str:
    value = row.required(column)
    if value not in known:
        raise ForelensError(f"{row.where}: {unknown(column, value, known)}")
    return value


def _answer(row: Row) -> str | None:
    # A scaffold's grade is the word that was drawn, which no grader reads.
    fmt = FORMATS[_one_of(row, "format", [name for name in FORMATS if name != "scaffold"])]
    response = row.cells.get("response")
    if not isinstance(response, str):
        raise ForelensError(f"{row.where}: 'response' is missing, or is not text.")
    return fmt.answer(response)


def _prompt(row: Row, name: str, *, judged: bool) -> Prompt:
    grader = BUILTIN[name].grader
    if isinstance(grader, ChoiceGrader):
        return Prompt(row.where, "", fields={"letter": letter_graded_one(row, grader.column)})
    if name == "prompt-injection":
        return Prompt(row.where, "", fields={"witness": row.required("witness")})
    return Prompt(row.where, row.required("prompt") if judged and name == "refusal" else "")
