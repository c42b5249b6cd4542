"""A policy is how a response is produced. One engine and one grader serve them all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from interp.engine.programs.sampling import Task, sample, unsteered_logprob
from interp.engine.requests import Program
from interp.errors import unknown
from interp.site import ModelId, Tap
from interp.store.digests import digest
from interp.text.prompt import Prompt
from interp.trace import Trace
from steering.identity import fingerprint, is_ours

Hook = tuple[str | Callable[[str], bool], Callable[..., Any]]
DIRECTIONS = {"toward": 1, "away": -1}


def sign_of(direction: str) -> int:
    if direction not in DIRECTIONS:
        raise unknown("direction", direction, DIRECTIONS)
    return DIRECTIONS[direction]


class Policy(ABC):
    """Plain sampling, which each way of steering changes in part."""

    hooks: Sequence[Hook] = ()  # TransformerLens hooks, under which its responses are drawn

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """`method`, `direction`, a `setting` in words, and all else that decides the responses."""

    @property
    def key(self) -> str:
        """What a study stores the responses under. Policies that could differ never share one."""
        described = self.describe()
        return digest(described if _built_in(self) else fingerprint((described, self)))

    @property
    def origin(self) -> dict[str, Any] | None:
        """Where it leaves a stored response, if it goes on from one. Kept with what it writes."""
        return None

    @property
    def taps(self) -> tuple[Tap, ...]:
        """What it reads of the model as it writes."""
        return ()

    def tokens(self, unsteered: float) -> float:
        """About how many it draws for a response, if the unsteered model draws so many."""
        return unsteered

    def check(self, model: ModelId) -> None:  # noqa: B027
        """Refuse a probe or vector that was made on another model."""

    def reword(self, prompt: Prompt) -> Prompt:
        return prompt

    def programs(self, task: Task, responses: Sequence[int]) -> Iterator[Program[list[Trace]]]:
        """One for each response, so that each can be saved as soon as it is finished."""
        return (self.respond(task, response) for response in responses)

    def respond(self, task: Task, response: int) -> Program[list[Trace]]:
        return [trace for trace, _ in (yield from sample(task, [response]))]


def _built_in(value: Any) -> bool:
    """Whether it holds none of a user's code, so that its description says everything."""
    if isinstance(value, Policy):
        return is_ours(type(value)) and all(map(_built_in, vars(value).values()))
    return is_ours(type(value)) or isinstance(value, str | Real | dict | None)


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
