"""Putting a behaviour together, from the built-in table or a file, and what the caller asks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from interp.behaviors.graders import StoredGrader, spec_of, with_target
from interp.behaviors.graders.choice import ChoiceGrader, choice_scaffold
from interp.behaviors.graders.judge import Judge
from interp.behaviors.layout import Layout
from interp.behaviors.left_out import left_out
from interp.behaviors.prompts import with_system, with_unique_ids
from interp.behaviors.questions import Columns, PromptFile
from interp.behaviors.types import Behavior
from interp.errors import ForelensError
from interp.text.prompt import Prompt, Scaffold


@dataclass(frozen=True)
class Asked:
    """The arguments of `load_behavior`."""

    prompts: str | Path | None
    layout: Layout
    system: str | None
    judge: Judge
    scaffolded: bool
    balance: bool | None


class Recipe:
    def __init__(
        self, name: str, meaning: str, grader: StoredGrader, scaffold: Scaffold | None, asked: Asked
    ) -> None:
        self.name, self.meaning, self.scaffold, self.asked = name, meaning, scaffold, asked
        self.grader = with_target(grader, asked.layout.target)
        if asked.balance and not isinstance(grader, ChoiceGrader):
            raise ForelensError(f"{name} has no choice grader, so nothing to balance.")

    def read(self, path: Path, usual: Columns) -> PromptFile:
        return PromptFile(path, self.asked.layout, self.grader.columns(usual))

    def behavior(self, file: PromptFile, default_system: str | None) -> Behavior:
        asked, grader = self.asked, self.grader
        unseen = left_out(file.questions, file.layout, file.usual)
        if asked.balance and isinstance(grader, ChoiceGrader):
            prompts = grader.prompts(file, scaffolded=asked.scaffolded, balance=True)
        else:
            prompts = grader.prompts(file, scaffolded=asked.scaffolded)
        found = with_unique_ids(with_system(prompts, asked.system, default_system))
        about = spec_of(grader), tuple(file.skipped), tuple(unseen)
        return Behavior(self.name, self.meaning, found, grader, self._scaffold(found), *about)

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
