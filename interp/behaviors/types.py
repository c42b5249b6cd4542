"""What a behaviour is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

Grade = int | None  # 1, 0, or None for ungradable


@dataclass(frozen=True)
class Prompt:
    id: str  # a digest of the content, so it survives reordering the file
    text: str
    system: str | None = None
    group: str = ""  # near-duplicates share a group, and a group stays in one split
    fields: Mapping[str, str] = field(default_factory=dict)  # what the grader needs


class Grader(Protocol):
    def grade(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> list[Grade]:
        """Grade final answers, which hold no reasoning."""

    def settled(self, prompt: Prompt, answer_so_far: str) -> bool:
        """Whether no continuation of this answer could change its grade."""


@dataclass(frozen=True)
class Scaffold:
    """Reasoning for a model that has none: opening, free sentences, lead-in, one of two words."""

    opening: str
    lead_in: str
    words: tuple[str, str]  # the word graded 1, then the word graded 0, with any leading space
    sentences: int = 3


@dataclass(frozen=True)
class Behavior:
    name: str
    meaning: str  # what a grade of 1 means, in words
    prompts: tuple[Prompt, ...]
    grader: Grader
    scaffold: Scaffold | None = None
    # JSON that rebuilds the grader without any code; None for a Python function.
    grader_spec: Mapping[str, Any] | None = None
