"""A behaviour graded by the user's own Python function."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path

from interp.arguments import checked
from interp.behaviors.cells import MAX_ROWS, Row
from interp.behaviors.graders.base import BaseGrader, Stated
from interp.behaviors.layout import Layout
from interp.behaviors.left_out import left_out
from interp.behaviors.prompts import with_unique_ids
from interp.behaviors.questions import Columns, PromptFile, Question
from interp.behaviors.scaffolds import checked_scaffold
from interp.behaviors.types import Behavior, Grade
from interp.errors import ForelensError
from interp.text.prompt import Prompt, Scaffold

_SAYS_NOTHING = "Let me see."


class FunctionGrader(BaseGrader):
    function: Callable[[Prompt, str], Grade]
    grade_broken: bool = False
    whole_answers: bool = False

    def skips(self, answer: str) -> bool:
        return not self.grade_broken and super().skips(answer)

    def fields(self, row: Row) -> dict[str, str]:
        cells = row.cells.items()
        return {key: str(own).strip() for key, own in cells if isinstance(own, str | int | float)}

    def grade_one(self, prompt: Prompt, answer: str) -> Grade:
        return _checked(self.function(prompt, answer))

    def statements(self, prompt: Prompt, sentences: Sequence[str]) -> Iterator[Stated] | None:
        return None if self.whole_answers else self._until_stated(prompt, sentences)

    def _until_stated(self, prompt: Prompt, sentences: Sequence[str]) -> Iterator[Stated]:
        """The outcome is stated once the text is graded otherwise than one that says nothing."""
        unstated = None, self._grade_unfinished(prompt, _SAYS_NOTHING)
        for so_far in accumulate(sentences):
            if (grade := self._grade_unfinished(prompt, so_far)) not in unstated:
                yield grade
                return
            yield None

    def _grade_unfinished(self, prompt: Prompt, text: str) -> Grade:
        with suppress(LookupError, ValueError, TypeError, AttributeError):  # it parses an answer
            return self.grade([prompt], [text])[0]
        return None

    def sentences_before_answer(self, prompt: Prompt, sentences: Sequence[str]) -> int | None:
        found = enumerate(self.statements(prompt, sentences) or ())
        return next((place for place, stated in found if stated is not None), None)

    def scaffold_grades(self, prompt: Prompt, scaffold: Scaffold) -> tuple[Grade, Grade]:
        first, second = (self.grade_one(prompt, scaffold.lead_in + word) for word in scaffold.words)
        return first, second


def _checked(grade: object) -> Grade:
    if grade is None:
        return None
    # Booleans and numpy's scalars count; an array that happens to equal 1 does not.
    if getattr(grade, "ndim", 0) == 0 and grade in (0, 1):
        return 1 if grade else 0
    shown = " ".join(repr(grade).split())[:60]
    raise ForelensError(f"The grading function returned {shown}; it must return 1, 0 or None.")


@checked
def custom_behavior(
    name: str,
    meaning: str,
    prompts: Iterable[str | list[dict[str, str]]] | str | Path,
    grader: Callable[[Prompt, str], Grade],
    scaffold: Scaffold | None = None,
    *,
    column: str | None = None,
    prompt_template: str | None = None,
    options: str | Sequence[str] | None = None,
    skip_unusable: bool = False,
    grade_broken: bool = False,
    whole_answers: bool = False,
) -> Behavior:
    """`prompts` is texts or conversations, or a file whose other columns become `prompt.fields`.

    `grader` sees no empty answer, loop or noise, unless `grade_broken`. It is also shown a
    response's beginnings, to find where the outcome is stated, unless `whole_answers`.
    """
    if not name.strip() or not meaning.strip():
        raise ForelensError("A behaviour needs a name, and a meaning for the grade 1.")
    if not callable(grader):
        raise ForelensError("The grader must be a function of a prompt and an answer.")
    layout = Layout.of(
        column=column, prompt_template=prompt_template, options=options, skip_unusable=skip_unusable
    )
    source = Path(prompts).expanduser() if isinstance(prompts, str | Path) else _rows_of(prompts)
    file = PromptFile(source, layout, Columns())
    unseen = tuple(left_out(file.questions, layout, file.usual, prose_is_read=True))
    if scaffold is not None:
        checked_scaffold(scaffold, name)
    by_function = FunctionGrader(
        function=grader, grade_broken=grade_broken, whole_answers=whole_answers
    )
    found = with_unique_ids(_with_other_cells(one, by_function) for one in file.questions)
    return Behavior(name, meaning, found, by_function, scaffold, None, tuple(file.skipped), unseen)


def _rows_of(texts: Iterable[object]) -> list[Row]:
    listed = list(islice(texts, MAX_ROWS + 1))
    if not 1 <= len(listed) <= MAX_ROWS or not all(isinstance(text, str | list) for text in listed):
        raise ForelensError(
            f"Give from 1 to {MAX_ROWS:,} prompts, each a string or a list of messages."
        )
    return [Row(f"Prompt {n}", {"prompt": text}) for n, text in enumerate(listed, 1)]


def _with_other_cells(question: Question, grader: FunctionGrader) -> Prompt:
    fields = grader.fields(question.row)
    fields.pop(question.shown_columns[0], None)
    return replace(question.prompt, fields=fields)
