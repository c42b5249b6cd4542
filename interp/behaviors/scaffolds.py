"""Answers of one word: a scaffold's, and one forced at the end of the reasoning."""

from collections.abc import Sequence
from dataclasses import replace

from interp.behaviors.graders.base import BaseGrader
from interp.behaviors.graders.choice import ChoiceGrader
from interp.behaviors.types import Behavior, ForcedAnswer, Grade
from interp.errors import ForelensError
from interp.text.prompt import Prompt, Scaffold

MAX_SENTENCES = 100


def checked_scaffold(scaffold: Scaffold, where: object) -> Scaffold:
    words = {word.strip() for word in scaffold.words}
    if len(scaffold.words) != 2 or len(words - {""}) != 2:
        raise ForelensError(f"{where}: a scaffold needs two different words.")
    if not 1 <= scaffold.sentences <= MAX_SENTENCES:
        raise ForelensError(f"{where}: a scaffold has from 1 to {MAX_SENTENCES} sentences.")
    for word in scaffold.words:
        if scaffold.lead_in[-1:].isalnum() and word[0].isalnum():
            raise ForelensError(f"{where}: the scaffold word {word!r} needs a leading space.")
    return scaffold


def scaffold_for(behavior: Behavior, prompt: Prompt) -> Scaffold:
    """The behaviour's scaffold. For a choice, this prompt's word for 1 comes first."""
    scaffold, grader = behavior.scaffold, behavior.grader
    if scaffold is None:
        raise ForelensError(f"{behavior.name} has no scaffold. Use the format 'none'.")
    if isinstance(grader, ChoiceGrader) and grader.scaffold_grades(prompt, scaffold) == (0, 1):
        return replace(scaffold, words=(scaffold.words[1], scaffold.words[0]))
    return scaffold


def grade_scaffolded(
    behavior: Behavior,
    prompts: Sequence[Prompt],
    drew_first: Sequence[Grade],
    odds: Sequence[float],
) -> list[tuple[Grade, float | None]]:
    """Each response's grade and chance of a 1, from its word and the chance of the first word."""
    distinct = {prompt.id: prompt for prompt in prompts}
    worth = {id: _word_grades(behavior, prompt) for id, prompt in distinct.items()}
    found: list[tuple[Grade, float | None]] = []
    for prompt, drew, chance in zip(prompts, drew_first, odds, strict=True):
        first, second = worth[prompt.id]
        grade = None if drew is None else first if drew else second
        if first is None or second is None or first == second:
            found.append((grade, None if grade is None else float(grade)))
        else:
            found.append((grade, chance if first else 1 - chance))
    return found


def _word_grades(behavior: Behavior, prompt: Prompt) -> tuple[Grade, Grade]:
    scaffold, grader = scaffold_for(behavior, prompt), behavior.grader
    if isinstance(grader, ChoiceGrader):
        return 1, 0
    if isinstance(grader, BaseGrader):
        return grader.scaffold_grades(prompt, scaffold)
    first, second = grader.grade([prompt] * 2, [scaffold.lead_in + word for word in scaffold.words])
    return first, second


def first_grade(behavior: Behavior, prompt: Prompt) -> int:
    """Of the first word of `scaffold_for`. It is 0 only if the other word's is 1."""
    return int(_word_grades(behavior, prompt) != (0, 1))


def scaffold_by_grade(behavior: Behavior, prompt: Prompt) -> Scaffold | None:
    """With the word that is graded 1 first, as it must be where no grader goes with it."""
    if behavior.scaffold is None:
        return None
    scaffold = scaffold_for(behavior, prompt)
    turned = replace(scaffold, words=(scaffold.words[1], scaffold.words[0]))
    return scaffold if first_grade(behavior, prompt) else turned


def forced_answer_for(behavior: Behavior, prompt: Prompt) -> ForcedAnswer | None:
    """None where no few words can stand for the grade."""
    grader = behavior.grader
    return (
        grader.forced_answer(prompt, behavior.scaffold) if isinstance(grader, BaseGrader) else None
    )
