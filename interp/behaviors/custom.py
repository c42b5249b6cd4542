"""A behaviour graded by the user's own Python function."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from interp.behaviors.prompts import prompt_from, read_prompt_rows, with_unique_ids
from interp.behaviors.rows import MAX_ROWS, Row, column_key
from interp.behaviors.scaffolds import checked_scaffold
from interp.behaviors.types import Behavior, Grade, Prompt, Scaffold
from interp.errors import ForelensError


@dataclass(frozen=True)
class FunctionGrader:
    function: Callable[[Prompt, str], Grade]

    def grade(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> list[Grade]:
        pairs = zip(prompts, answers, strict=True)
        return [_checked(self.function(prompt, answer)) for prompt, answer in pairs]

    def settled(self, prompt: Prompt, answer_so_far: str) -> bool:
        return False


def _checked(grade: object) -> Grade:
    if grade is None:
        return None
    # Booleans and numpy's scalars count; an array that happens to equal 1 does not.
    if getattr(grade, "ndim", 0) == 0 and grade in (0, 1):
        return 1 if grade else 0
    shown = " ".join(repr(grade).split())[:60]
    raise ForelensError(f"The grading function returned {shown}; it must return 1, 0 or None.")


def custom_behavior(
    name: str,
    meaning: str,
    prompts: Iterable[str] | str | Path,
    grader: Callable[[Prompt, str], Grade],
    scaffold: Scaffold | None = None,
    *,
    column: str | None = None,
) -> Behavior:
    """`prompts` is the texts, or a file whose other columns become each prompt's `fields`."""
    if not name.strip() or not meaning.strip():
        raise ForelensError("A behaviour needs a name, and a meaning for the grade 1.")
    if not callable(grader):
        raise ForelensError("The grader must be a function of a prompt and an answer.")
    if isinstance(prompts, str | Path):
        rows, column = read_prompt_rows(Path(prompts).expanduser(), column)
    else:
        rows, column = _rows_of(prompts), "prompt"
    found = with_unique_ids(prompt_from(row, column, _other_cells(row, column)) for row in rows)
    if scaffold is not None:
        checked_scaffold(scaffold, name)
    return Behavior(name, meaning, found, FunctionGrader(grader), scaffold)


def _rows_of(texts: Iterable[str]) -> list[Row]:
    listed = list(islice(texts, MAX_ROWS + 1))
    if not 1 <= len(listed) <= MAX_ROWS or not all(isinstance(text, str) for text in listed):
        raise ForelensError(f"Give from 1 to {MAX_ROWS:,} prompts, each a string.")
    return [Row(f"Prompt {n}", {"prompt": text}) for n, text in enumerate(listed, 1)]


def _other_cells(row: Row, column: str) -> dict[str, str]:
    return {
        key: str(value).strip()
        for key, value in row.cells.items()
        if key != column_key(column) and isinstance(value, str | int | float)
    }
