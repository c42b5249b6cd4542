"""A policy is how a response is produced. One engine and one grader serve them all."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from interp.behaviors.types import Prompt
from interp.engine.requests import Draw, Program, Trunk
from interp.errors import unknown
from interp.probes import Probe
from interp.rollouts import Task, sample, trace_of, unsteered_logprob
from interp.site import ModelId
from interp.trace import Trace

DIRECTIONS = {"toward": 1, "away": -1}


def sign_of(direction: str) -> int:
    if direction not in DIRECTIONS:
        raise unknown("direction", direction, DIRECTIONS)
    return DIRECTIONS[direction]


class Policy(ABC):
    """Plain sampling, which each way of steering changes in part."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """`method`, `direction`, a `setting` in words, and all else that decides the responses."""

    @property
    def read_layers(self) -> tuple[int, ...]:
        return ()

    @property
    def rows(self) -> int:
        """How many rows of the batch one response takes."""
        return 1

    def check(self, model: ModelId) -> None:  # noqa: B027
        """Refuse a probe or vector that was made on another model."""

    def reword(self, prompt: Prompt) -> Prompt:
        return prompt

    def programs(self, task: Task, responses: Sequence[int]) -> Iterator[Program[list[Trace]]]:
        yield _plain(task, responses)


def _plain(task: Task, responses: Sequence[int]) -> Program[list[Trace]]:
    return [trace for trace, _ in (yield from sample(task, responses))]


def rescored(task: Task, traces: list[Trace]) -> Program[list[Trace]]:
    """With the unsteered model's log-probabilities, for traces that another distribution drew."""
    result = []
    for trace in traces:
        logprob = yield from unsteered_logprob(task, trace.response_ids)
        result.append(replace(trace, logprob=logprob))
    return result


class Unsteered(Policy):
    """The model as it is."""

    def describe(self) -> dict[str, Any]:
        return {"method": "unsteered", "direction": None, "setting": ""}


@dataclass(frozen=True)
class Instruction(Policy):
    """A control: ask for the behaviour, or against it, at the end of the user's message."""

    text: str
    direction: str = "toward"

    def describe(self) -> dict[str, Any]:
        return {
            "method": "instruction",
            "direction": self.direction,
            "setting": "",
            "text": self.text,
        }

    def reword(self, prompt: Prompt) -> Prompt:
        return replace(prompt, text=f"{prompt.text}\n\n{self.text}")

    def programs(self, task: Task, responses: Sequence[int]) -> Iterator[Program[list[Trace]]]:
        def respond() -> Program[list[Trace]]:
            return (yield from rescored(task, (yield from _plain(task, responses))))

        yield respond()


@dataclass(frozen=True)
class BestOfN(Policy):
    """A control: N whole responses, read where FPCG would make its last choice."""

    probe: Probe
    direction: str = "toward"
    count: int = 10

    def describe(self) -> dict[str, Any]:
        sign_of(self.direction)
        named = {"method": "best-of-n", "direction": self.direction, "setting": f"N={self.count}"}
        return named | {"probe": self.probe.digest}

    @property
    def read_layers(self) -> tuple[int, ...]:
        return (self.probe.layer,)

    @property
    def rows(self) -> int:
        return self.count

    def check(self, model: ModelId) -> None:
        self.probe.site.require(model.site(self.probe.layer), "probe")

    def programs(self, task: Task, responses: Sequence[int]) -> Iterator[Program[list[Trace]]]:
        return (self._respond(task, response) for response in responses)

    def _respond(self, task: Task, response: int) -> Program[list[Trace]]:
        streams = [task.stream(response, number) for number in range(self.count)]
        [branches] = yield [Draw(Trunk.of_prompt(task.cursor), task.cursor, streams, read=True)]
        last = -2 if task.cursor.rules.scaffold else -1  # a scaffold's answer is never selected
        residuals = torch.stack([branch.residuals[last] for branch in branches])
        scores = self.probe.logits(residuals[:, task.layers.index(self.probe.layer)])
        best = branches[int((sign_of(self.direction) * scores).argmax())]
        spent = sum(len(branch.tokens) for branch in branches)
        return [replace(trace_of(task, response, best), tokens_spent=spent)]
