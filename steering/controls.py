"""Simpler ways to get a behaviour, which a method of steering should beat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from interp.arguments import checked
from interp.engine.requests import Branch
from interp.errors import ForelensError
from interp.text.prompt import Prompt
from steering.cost import Lengths, Tokens
from steering.policies import Guided, Policy, sign_of
from steering.response import Candidate, Response
from steering.scorers import ForcedAnswers, Readable


@checked
@dataclass(frozen=True)
class Instruction(Policy):
    """Asks for the behaviour, or against it, at the end of the user's message."""

    text: str
    direction: str = "toward"

    def describe(self) -> dict[str, Any]:
        named = {"method": "instruction", "direction": self.direction, "setting": ""}
        return named | {"text": self.text}

    def reword(self, prompt: Prompt) -> Prompt:
        return replace(prompt, text=f"{prompt.text}\n\n{self.text}")

    def tokens(self, lengths: Lengths) -> Tokens:
        return Tokens(lengths.response, lengths.response)


@checked
@dataclass(frozen=True)
class BestOfN(Guided):
    """N whole responses, read where FPCG would make its last choice."""

    probe: Readable
    direction: str = "toward"
    count: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        sign_of(self.direction)
        if self.count < 1:
            raise ForelensError(f"Best-of-n needs at least one response, not {self.count}.")

    def describe(self) -> dict[str, Any]:
        named = {"method": "best-of-n", "direction": self.direction, "setting": f"N={self.count}"}
        return named | {"probe": self.scorer.key}

    def tokens(self, lengths: Lengths) -> Tokens:
        asks = any(tap.asked for tap in self.scorer.taps)
        read = self.scorer.tokens(lengths) / (1 if asks else lengths.asked)
        return Tokens(self.count * lengths.response, self.count * read)

    def streams(self, response: Response, drawn: Sequence[Candidate]) -> list[int]:
        numbers = () if drawn else range(self.count)
        return [response.task.stream(response.number, number) for number in numbers]

    def judged(self, response: Response, branch: Branch) -> Branch:
        cursor = branch.cursor
        if self.count > 1 and (cursor.rules.scaffold or isinstance(self.scorer, ForcedAnswers)):
            return replace(response.prefix(branch, cursor.answer_start), tail=branch.tail)
        return branch

    def choose(self, response: Response, candidates: Sequence[Candidate]) -> int:
        return int((sign_of(self.direction) * response.scores(candidates)).argmax())
