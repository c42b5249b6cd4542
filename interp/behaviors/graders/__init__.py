"""Graders. Each is its own settings, so it can be stored as JSON and rebuilt without code."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from interp.behaviors.files import invalid
from interp.behaviors.graders.choice import ChoiceGrader
from interp.behaviors.graders.judge import JudgeGrader
from interp.behaviors.graders.pattern import RegexGrader
from interp.behaviors.graders.refusal import RefusalGrader
from interp.behaviors.graders.verdict import VerdictGrader
from interp.behaviors.graders.words import WordsGrader
from interp.behaviors.types import Grader
from interp.errors import ForelensError

RULES_VERSION = 1  # raise it whenever a change could alter a grade

StoredGrader = (
    ChoiceGrader | VerdictGrader | WordsGrader | RegexGrader | RefusalGrader | JudgeGrader
)


def spec_of(grader: StoredGrader) -> dict[str, Any]:
    return {**grader.model_dump(mode="json"), "version": RULES_VERSION}


def grader_from_spec(spec: Mapping[str, Any]) -> Grader:
    settings = dict(spec)
    version = settings.pop("version", None)
    if version != RULES_VERSION:
        raise ForelensError(
            f"The stored grader has version {version!r} of the grading rules, "
            f"and this forelens has version {RULES_VERSION}."
        )
    adapter: TypeAdapter[StoredGrader] = TypeAdapter(
        Annotated[StoredGrader, Field(discriminator="kind")]
    )
    try:
        return adapter.validate_python(settings)
    except ValidationError as error:
        raise invalid("The stored grader", error) from None
