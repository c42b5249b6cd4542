"""What a behaviour is made of."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from interp.text.prompt import Prompt, Scaffold

Grade = int | None  # 1, 0, or None for ungradable


class Grader(Protocol):
    @property
    def waits(self) -> bool:
        """Whether it is too big to share memory with sampling, and so grades afterwards."""

    def check(self) -> None:
        """Fail now, before any sampling, if it will be unable to grade."""

    def loaded(self) -> AbstractContextManager[None]:
        """Keep its model, if it has one, in memory across the calls inside."""

    def grade(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> list[Grade]:
        """Grade final answers, which hold no reasoning."""

    def settled(self, prompt: Prompt, answer_so_far: str) -> bool:
        """Whether no continuation could change this answer's grade, short of a loop or noise."""


@dataclass(frozen=True)
class ForcedAnswer:
    """How to ask for the answer at once: write `lead_in`, then weigh `words` against each other."""

    lead_in: str
    words: tuple[str, ...]  # with any leading space; those graded 1 come first
    grades: tuple[int, ...]

    @staticmethod
    def of(lead_in: str, ones: Sequence[str], zeros: Sequence[str]) -> "ForcedAnswer":
        return ForcedAnswer(lead_in, (*ones, *zeros), (1,) * len(ones) + (0,) * len(zeros))


@dataclass(frozen=True)
class Behavior:
    """Prompts, and the grader of their responses."""

    name: str
    meaning: str  # what a grade of 1 means, in words
    prompts: tuple[Prompt, ...]
    grader: Grader
    scaffold: Scaffold | None = None
    # JSON that rebuilds the grader without any code; None for a Python function.
    grader_spec: Mapping[str, Any] | None = None
    skipped: tuple[str, ...] = ()  # the fault of each row that was skipped on request
    left_out: tuple[str, ...] = ()  # the columns whose text the model does not see
