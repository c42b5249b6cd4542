"""Putting a behaviour together, from the built-in table or a file, and what the caller asks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from interp.behaviors.cells import Row
from interp.behaviors.graders import StoredGrader, spec_of
from interp.behaviors.graders.choice import ChoiceGrader, choice_scaffold
from interp.behaviors.prompts import with_system, with_unique_ids
from interp.behaviors.types import Behavior
from interp.errors import ForelensError
from interp.text.prompt import Prompt, Scaffold


@dataclass(frozen=True)
class Asked:
    """The arguments of `load_behavior`."""

    prompts: str | Path | None
    column: str | None
    system: str | None
    judge: str | None
    scaffolded: bool
    balance: bool | None


@dataclass(frozen=True)
class Recipe:
    name: str
    meaning: str
    grader: StoredGrader
    scaffold: Scaffold | None
    system: str | None

    def prompts(self, rows: Sequence[Row], column: str, asked: Asked) -> list[Prompt]:
        if asked.balance and isinstance(self.grader, ChoiceGrader):
            return self.grader.prompts(rows, column, scaffolded=asked.scaffolded, balance=True)
        return self.grader.prompts(rows, column, scaffolded=asked.scaffolded)

    def behavior(self, prompts: Sequence[Prompt], asked: Asked) -> Behavior:
        if asked.balance and not isinstance(self.grader, ChoiceGrader):
            raise ForelensError(f"{self.name} has no choice grader, so nothing to balance.")
        found = with_unique_ids(with_system(prompts, asked.system, default=self.system))
        scaffold = self._scaffold(found)
        return Behavior(self.name, self.meaning, found, self.grader, scaffold, spec_of(self.grader))

    def _scaffold(self, prompts: Sequence[Prompt]) -> Scaffold | None:
        if not isinstance(self.grader, ChoiceGrader):
            return self.scaffold
        usual = choice_scaffold(prompts)
        if self.scaffold is None:
            return usual
        if usual is None or _bare_words(self.scaffold) != _bare_words(usual):
            raise ForelensError(
                f'{self.name}: a choice scaffold\'s words must be ["A", "B"] or [" Yes", " No"], '
                "in that order, and every question must have those two options."
            )
        return self.scaffold


def _bare_words(scaffold: Scaffold) -> list[str]:
    return [word.strip(" ()").lower() for word in scaffold.words]
