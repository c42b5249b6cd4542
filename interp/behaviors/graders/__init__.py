"""The table of graders. Each is its own settings, so it is stored as JSON and rebuilt from it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from interp.behaviors.files import invalid
from interp.behaviors.graders.base import BaseGrader
from interp.behaviors.graders.choice import ChoiceGrader
from interp.behaviors.graders.correctness import CorrectnessGrader
from interp.behaviors.graders.hint import HintGrader
from interp.behaviors.graders.judge import JudgeGrader, ServedJudge
from interp.behaviors.graders.meaning import MeaningGrader
from interp.behaviors.graders.pattern import RegexGrader
from interp.behaviors.graders.phrases import PhrasesGrader
from interp.behaviors.graders.refusal import RefusalGrader
from interp.behaviors.graders.tool_call import ToolCallGrader
from interp.behaviors.graders.verdict import VerdictGrader
from interp.behaviors.graders.words import WordsGrader
from interp.behaviors.questions import Columns
from interp.behaviors.types import Behavior, Grader
from interp.errors import ForelensError
from interp.text.prompt import Prompt

RULES_VERSION = 3  # raise it whenever a change could alter a grade

StoredGrader = Annotated[
    ChoiceGrader
    | CorrectnessGrader
    | HintGrader
    | JudgeGrader
    | MeaningGrader
    | PhrasesGrader
    | RefusalGrader
    | RegexGrader
    | ServedJudge
    | ToolCallGrader
    | VerdictGrader
    | WordsGrader,
    Field(discriminator="kind"),
]
_STORED: TypeAdapter[StoredGrader] = TypeAdapter(StoredGrader)


def spec_of(grader: StoredGrader) -> dict[str, Any]:
    return {**grader.model_dump(mode="json"), "version": RULES_VERSION}


def grader_from_spec(spec: Mapping[str, Any]) -> StoredGrader:
    """It grades by today's rules, so store its grades under `current_spec(spec)`."""
    settings = dict(spec)
    version = settings.pop("version", None)
    if version not in range(1, RULES_VERSION + 1):
        raise ForelensError(
            f"The stored grader has version {version!r} of the grading rules, "
            f"and this forelens has version {RULES_VERSION}."
        )
    if version == 1 and settings.get("kind") == "refusal":
        settings["kind"] = "refusal-phrases"
    try:
        return _STORED.validate_python(settings)
    except ValidationError as error:
        raise invalid("The stored grader", error) from None


def current_spec(spec: Mapping[str, Any]) -> dict[str, Any]:
    return spec_of(grader_from_spec(spec))


def with_grader(behavior: Behavior, spec: Mapping[str, Any]) -> Behavior:
    return replace(behavior, grader=grader_from_spec(spec), grader_spec=current_spec(spec))


def with_target(grader: StoredGrader, column: str | None) -> StoredGrader:
    """Reading each prompt's right answer, or its word, from this column."""
    if column and not grader.columns(Columns()).target:
        raise ForelensError(f"A {grader.kind} grader reads no column, so it takes no target.")
    return grader.model_copy(update={"column": column}) if column else grader


def answers_read(
    grader: Grader, prompts: Sequence[Prompt], answers: Sequence[str | None]
) -> list[str | None]:
    """The option or value that each answer states; None if there is none to read."""
    if not isinstance(grader, BaseGrader):
        return [None] * len(answers)
    return [
        None if answer is None or grader.skips(answer) else grader.read(prompt, answer)
        for prompt, answer in zip(prompts, answers, strict=True)
    ]


def stands(grader: Grader, prompt: Prompt, cut_off_answer: str) -> bool:
    is_final = grader.stands if isinstance(grader, BaseGrader) else grader.settled
    return is_final(prompt, cut_off_answer)


def sentences_before_answer(grader: Grader, prompt: Prompt, sentences: Sequence[str]) -> int | None:
    """How many come before the first that states an answer; None if none is known to."""
    if not isinstance(grader, BaseGrader):
        return None
    return grader.sentences_before_answer(prompt, sentences)
