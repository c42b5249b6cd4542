"""What every grader has in common. A new one gives `kind` and `grade_one`, and joins the table."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Self

from pydantic import BaseModel, ConfigDict

from interp.behaviors.broken import is_broken
from interp.behaviors.cells import Row
from interp.behaviors.questions import Columns, PromptFile
from interp.behaviors.types import ForcedAnswer, Grade
from interp.text.prompt import Prompt, Scaffold

UNCLEAR = 0.5  # an outcome is stated, in words that do not tell which grade it is
Stated = float | None  # the grade that a text states, or None if it states none


class BaseGrader(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def grade(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> list[Grade]:
        pairs = list(zip(prompts, answers, strict=True))
        readable = [not self.skips(answer) for answer in answers]
        kept = [pair for pair, keep in zip(pairs, readable, strict=True) if keep]
        grades = iter(self.grade_many(kept) if kept else ())
        return [next(grades) if keep else None for keep in readable]

    def skips(self, answer: str) -> bool:
        return is_broken(answer)

    def grade_many(self, pairs: Sequence[tuple[Prompt, str]]) -> list[Grade]:
        return [self.grade_one(prompt, answer) for prompt, answer in pairs]

    def grade_one(self, prompt: Prompt, answer: str) -> Grade:
        raise NotImplementedError

    def read(self, prompt: Prompt, answer: str) -> str | None:
        """The option or value that an answer states, if this grader reads such a thing."""
        return None

    def settled(self, prompt: Prompt, answer_so_far: str) -> bool:
        # A token may end inside a character, which decodes as U+FFFD until the rest arrives.
        so_far = answer_so_far.rstrip("\ufffd")
        return self.is_final(prompt, so_far) and not self.skips(so_far)

    def stands(self, prompt: Prompt, cut_off_answer: str) -> bool:
        """Whether an answer that reached the token limit had come to its grade by then."""
        return self.settled(prompt, cut_off_answer)

    def is_final(self, prompt: Prompt, answer_so_far: str) -> bool:
        return False

    def is_stated(self, prompt: Prompt, sentences_so_far: str) -> bool:
        """Whether they give an answer, so that a probe could read it off and need not predict."""
        return self.is_final(prompt, sentences_so_far + "\n")

    def sentences_before_answer(self, prompt: Prompt, sentences: Sequence[str]) -> int | None:
        found = (self.is_stated(prompt, so_far) for so_far in accumulate(sentences))
        return next((place for place, stated in enumerate(found) if stated), None)

    # Where the reasoning gives its outcome away. A false find only leaves out some rows, and a
    # miss lets detection pass for prediction, so these lean toward finding.

    def statement(self, prompt: Prompt, passage: str) -> Stated:
        """The outcome that a sentence or two of reasoning state."""
        return self.grade_one(prompt, passage)

    def statements(self, prompt: Prompt, sentences: Sequence[str]) -> Iterator[Stated] | None:
        """What each sentence states, given those before it. None if this grader cannot tell."""

        def of(before: str, sentence: str) -> Stated:
            found = self.statement(prompt, sentence)
            if found is None and self.statement(prompt, before) is None:
                return self.statement(prompt, before + sentence)  # one may span a sentence end
            return found

        return (of(*pair) for pair in pairwise(["", *sentences]))

    # What it needs from a file.

    def fields(self, row: Row) -> dict[str, str]:
        return {}

    def columns(self, usual: Columns) -> Columns:
        """With those that it reads."""
        return usual

    def prompts(self, file: PromptFile, *, scaffolded: bool) -> list[Prompt]:
        return file.each(lambda one: replace(one.prompt, fields=self.fields(one.row)))

    # Answers of one word.

    def scaffold_grades(self, prompt: Prompt, scaffold: Scaffold) -> tuple[Grade, Grade]:
        """The grades of a scaffold's two words: its own, if it tells them apart, else 1 and 0."""
        for lead_in in (scaffold.lead_in, ""):  # a lead-in may itself name a word that it knows
            first, second = (self.grade_one(prompt, lead_in + word) for word in scaffold.words)
            if {first, second} == {0, 1}:
                return first, second
        return 1, 0

    def forced_answer(self, prompt: Prompt, scaffold: Scaffold | None) -> ForcedAnswer | None:
        return None

    # For a grader with a model.

    @property
    def waits(self) -> bool:
        return False

    def placed(self, *, device: str | None = None, url: str | None = None) -> Self:
        """With where its model is to run. That is the user's own affair, and is never stored."""
        return self

    def check(self) -> None:
        pass

    def loaded(self) -> AbstractContextManager[None]:
        return nullcontext()
