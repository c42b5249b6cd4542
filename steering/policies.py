"""A policy is how a response is produced. One loop, one engine and one grader serve them all."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any

from interp.engine.programs.sampling import Task, unsteered_logprob
from interp.engine.requests import Branch, Edit, Hook, Program
from interp.errors import unknown
from interp.site import ModelId
from interp.store.digests import digest
from interp.text.prompt import Prompt
from interp.trace import Trace
from steering.cost import Lengths, Tokens
from steering.identity import fingerprint, is_ours
from steering.response import Candidate, Response
from steering.scorers import Readable, Scorer, as_scorer

DIRECTIONS = {"toward": 1, "away": -1}


def sign_of(direction: str) -> int:
    if direction not in DIRECTIONS:
        raise unknown("direction", direction, DIRECTIONS)
    return DIRECTIONS[direction]


class Policy(ABC):
    """Plain sampling. Each way of steering changes some of the steps that `respond` calls."""

    hooks: Sequence[Hook] = ()  # TransformerLens hooks, under which its responses are drawn

    def respond(
        self, task: Task, number: int, *, live: bool = False, watcher: Scorer | None = None
    ) -> Program[Trace]:
        """Until the response ends: draw candidates, read them, and keep one."""
        response = Response(task, number, self.edit, self.scorer or watcher, live)
        yield from response.begin(self.given(task))
        while not response.cursor.ended:
            yield from self._step(response)
        trace = self.finish(response)
        reworded = task.plain_prompt_ids not in (None, trace.prompt_ids)
        if (self.edit or reworded) and not live:  # perplexity is the unsteered model's
            return replace(trace, logprob=(yield from unsteered_logprob(task, trace.response_ids)))
        return trace

    def _step(self, response: Response) -> Program[None]:
        candidates: list[Candidate] = []
        while streams := self.streams(response, candidates):
            by_sentence = self.by_sentence(response) or (response.live and len(streams) == 1)
            drawn = yield from response.draw(streams, by_sentence)
            if by_sentence or len(drawn) > 1:
                read = yield from response.scored([self.judged(response, one) for one in drawn])
                candidates += (one._replace(branch=b) for one, b in zip(read, drawn, strict=True))
            else:
                candidates += map(Candidate, drawn)
        yield from response.keep(candidates, self.choose(response, candidates))

    @property
    def scorer(self) -> Scorer | None:
        return None

    @property
    def edit(self) -> Edit | None:
        """Under which it draws."""
        return None

    def reword(self, prompt: Prompt) -> Prompt:
        return prompt

    def given(self, task: Task) -> list[int]:
        """The tokens that the response has before anything is drawn."""
        return []

    def streams(self, response: Response, drawn: Sequence[Candidate]) -> list[int]:
        """Of the candidates to draw next, after those `drawn`. With none, one is chosen."""
        return [] if drawn else [response.task.stream(response.number)]

    def by_sentence(self, response: Response) -> bool:
        """Whether a candidate is the next sentence, or else all the rest."""
        return False

    def judged(self, response: Response, branch: Branch) -> Branch:
        """As much of a candidate as the scorer is shown."""
        return branch

    def choose(self, response: Response, candidates: Sequence[Candidate]) -> int:
        return 0

    def finish(self, response: Response) -> Trace:
        return response.trace()

    # What a study needs to know of it.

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

    def tokens(self, lengths: Lengths) -> Tokens:
        """About what one response takes."""
        return Tokens(lengths.response, lengths.response * bool(self.edit))

    def check(self, model: ModelId) -> None:
        """Refuse a probe or vector that was made on another model."""
        if self.scorer:
            self.scorer.check(model)


class Guided(Policy):
    """A policy that reads the response as it is written."""

    probe: Readable

    @cached_property
    def scorer(self) -> Scorer:
        return as_scorer(self.probe)

    def __post_init__(self) -> None:
        as_scorer(self.probe)


def _built_in(value: Any) -> bool:
    """Whether it holds none of a user's code, so that its description says everything."""
    if isinstance(value, Policy):
        fields = (own for name, own in vars(value).items() if name != "scorer")
        return is_ours(type(value)) and all(map(_built_in, fields))
    return is_ours(type(value)) or isinstance(value, str | Real | dict | None)


class Unsteered(Policy):
    """The model as it is."""

    def describe(self) -> dict[str, Any]:
        return {"method": "unsteered", "direction": None, "setting": ""}
