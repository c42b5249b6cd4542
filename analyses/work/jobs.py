"""The work that needs the model. A job is one request to the engine, and emits what is saved."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch

from analyses.run.records import Forced, Rollout, Steered
from analyses.work.worker import Worker
from interp.behaviors import Prompt
from interp.engine import Params
from interp.engine.programs.asked import Asker
from interp.engine.programs.forced import forced_answers
from interp.engine.programs.reading import read_positions
from interp.engine.programs.sampling import (
    Sampled,
    TraceResiduals,
    read_residuals,
    resample,
    sample,
)
from interp.engine.requests import Program
from interp.errors import ForelensError
from interp.site import Tap
from interp.trace import Draft, Outcome, Trace
from steering.cost import FORCING_TOKENS, Lengths, Tokens, asking_tokens
from steering.policies import Policy


class Residuals(NamedTuple):
    trace: str  # its key
    found: TraceResiduals


@dataclass(frozen=True)
class Job(ABC):
    prompt: Prompt
    taps: tuple[Tap, ...] = field(default=(), kw_only=True)
    drafts: Mapping[int, Draft] = field(default_factory=dict, kw_only=True)

    graded: ClassVar[bool] = True  # whether it needs the grader
    samples: ClassVar[bool] = True  # or else it only reads
    knows_its_length: ClassVar[bool] = True  # from the trace that it is about

    @property
    @abstractmethod
    def name(self) -> str:
        """The same whenever it is planned again."""

    @abstractmethod
    def request(self, worker: Worker) -> tuple[Program[Any], Params]: ...

    @abstractmethod
    def tokens(self, lengths: Lengths) -> Tokens: ...

    @property
    def rows(self) -> int:
        return 1

    @property
    def awaited_with(self) -> object:
        """Once all jobs that are alike in this have ended, more work may be ready."""
        return None

    def stored_vectors(self, lengths: Lengths) -> float:
        """About how many residuals it leaves on disk."""
        return 0


@dataclass(frozen=True)
class Sample(Job):
    number: int
    force: bool  # ask for its forced answers too, if they can share the pass

    knows_its_length = False
    name = property(lambda self: f"traces/{self.prompt.id}/{self.number}")

    def request(self, worker: Worker) -> tuple[Program[Any], Params]:
        def on_the_server() -> Program[Sampled]:
            return Sampled(replace((yield from sample(task, self.number)).trace, served=True))

        task = worker.task(self.prompt)
        if worker.served.server:  # it has random numbers of its own, so it takes no drafts
            return on_the_server(), worker.served
        task = replace(task, taps=self.taps, drafts=self.drafts)
        return sample(task, self.number, self.force), replace(worker.params, taps=self.taps)

    def tokens(self, lengths: Lengths) -> Tokens:
        forcing = self.force * lengths.asked * FORCING_TOKENS
        prompt = lengths.prompt * (self.number == 0)
        return Tokens(lengths.response, prompt + forcing + _asking(self.taps, lengths))

    def stored_vectors(self, lengths: Lengths) -> float:
        return (lengths.sentences + 2) * len(self.taps)


@dataclass(frozen=True)
class Resample(Job):
    trace: Trace
    numbers: Mapping[int, Sequence[int]]  # by step

    name = property(lambda self: f"rollouts/{self.trace.key}")
    rows = property(lambda self: sum(map(len, self.numbers.values())))

    def request(self, worker: Worker) -> tuple[Program[Any], Params]:
        def finished(step: int, number: int, outcome: Outcome) -> Rollout:
            return Rollout(
                **vars(outcome),
                prompt=self.prompt.id,
                trace=self.trace.key,
                step=step,
                number=number,
            )

        def program() -> Program[None]:
            if (cut := [0, *self.trace.ends][max(self.numbers)]) >= task.cursor.rules.limit:
                raise ForelensError(f"A response is cut after {cut:,} tokens. Raise --max-tokens.")
            yield from resample(task, self.trace, self.numbers, settled, finished=finished)

        task = replace(
            worker.task(self.prompt), drafts=None if worker.served.server else self.drafts
        )
        settled = partial(worker.behavior.grader.settled, self.prompt)
        return program(), worker.served

    def tokens(self, lengths: Lengths) -> Tokens:
        cuts = [0, *self.trace.ends]
        end = cuts[-1] * lengths.until_settled / lengths.response
        left = (len(own) * max(1, end - cuts[step]) for step, own in self.numbers.items())
        return Tokens(sum(left), lengths.prompt + cuts[max(self.numbers)])


@dataclass(frozen=True)
class Force(Job):
    trace: Trace

    samples = False
    name = property(lambda self: f"forced/{self.trace.key}")

    def request(self, worker: Worker) -> tuple[Program[Any], Params]:
        def program() -> Program[Forced]:
            odds: list[float | None] = [None] * len(self.trace.parts)
            if question := worker.task(self.prompt).question:
                odds = yield from forced_answers(question, self.trace)
            return Forced(self.trace.key, odds)

        return program(), worker.served

    def tokens(self, lengths: Lengths) -> Tokens:
        return Tokens(read=lengths.prompt + lengths.reasoning + lengths.asked * FORCING_TOKENS)


@dataclass(frozen=True)
class Steer(Job):
    number: int
    policy: Policy
    arm: str  # what its responses are stored under
    split: str | None = None
    first_grade: int = 1  # of a scaffold's first word. A worker has no Python grader to ask.

    knows_its_length = property(lambda self: bool(self.policy.origin))  # type: ignore[assignment]
    name = property(lambda self: f"steered/{self.arm}/{self.prompt.id}/{self.number}")
    awaited_with = property(lambda self: self.split and (self.arm, self.split))

    def request(self, worker: Worker) -> tuple[Program[Any], Params]:
        policy, scorer = self.policy, self.policy.scorer

        def program() -> Program[Steered]:
            task = worker.task(policy.reword(self.prompt), self.first_grade)
            task = replace(
                task,
                taps=taps,
                drafts=self.drafts,
                plain_prompt_ids=worker.task(self.prompt).cursor.rules.prompt_ids,
                # Only if it says so does the arm's key cover the grader.
                question=task.question if scorer and scorer.forces_answers else None,
            )
            trace = yield from policy.respond(task, self.number)
            own = {one.name: getattr(trace, one.name) for one in fields(trace)}
            return Steered(**own, arm=self.arm, origin=policy.origin)

        taps = scorer.taps if scorer else ()
        return program(), replace(worker.params, taps=taps, hooks=policy.hooks)

    def tokens(self, lengths: Lengths) -> Tokens:
        return self.policy.tokens(lengths)


@dataclass(frozen=True)
class ReadSentences(Job):
    trace: Trace

    graded = samples = False
    name = property(lambda self: f"activations/{self.trace.key}")

    def request(self, worker: Worker) -> tuple[Program[Any], Params]:
        def program() -> Program[Residuals]:
            [trace] = worker.tokenized([self.prompt], [self.trace])
            return Residuals(self.trace.key, (yield from self._read(worker, trace)))

        return program(), Params(taps=self.taps, residuals_only=True)

    def _read(self, worker: Worker, trace: Trace) -> Program[TraceResiduals]:
        if trace.published:
            return read_residuals(trace, self.taps, Asker.after(worker.chat, trace))
        return read_residuals(trace, self.taps, worker.task(self.prompt).asker)

    def tokens(self, lengths: Lengths) -> Tokens:
        return Tokens(read=lengths.prompt + self.trace.length + _asking(self.taps, lengths))

    def stored_vectors(self, lengths: Lengths) -> float:
        return (len(self.trace.sentences) + 2) * len(self.taps)


class ReadTokens(ReadSentences):
    """Every response token but the special ones, whose huge residuals would distort an SAE."""

    def _read(self, worker: Worker, trace: Trace) -> Program[TraceResiduals]:
        tokens, cfg = trace.prompt_ids + trace.response_ids, worker.model.cfg
        places = range(len(trace.prompt_ids), len(tokens))
        ordinary = [place for place in places if tokens[place] not in worker.chat.special_tokens]
        none = torch.empty(0, len(self.taps), cfg.d_model, dtype=cfg.dtype)
        found = (yield from read_positions(tokens, ordinary)).cpu() if ordinary else none
        return TraceResiduals(found, none.sum(0))

    def stored_vectors(self, lengths: Lengths) -> float:
        return self.trace.length * len(self.taps)


def _asking(taps: Sequence[Tap], lengths: Lengths) -> float:
    return sum(asking_tokens(one, lengths) for one in {tap.question for tap in taps if tap.asked})
