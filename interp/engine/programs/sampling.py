"""The engine programs that sample responses, resample their prefixes and read their residuals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from interp.engine.programs.asked import Asker
from interp.engine.programs.drafts import Drafts, draw_to_end
from interp.engine.programs.forced import Question, forced_answers
from interp.engine.requests import Branch, Draw, Program, Read, Residual, Trunk
from interp.site import Tap
from interp.stats.streams import stream
from interp.text.chat import Chat
from interp.text.cursor import Cursor
from interp.trace import Outcome, Trace


@dataclass(frozen=True)
class Task:
    """A prompt to respond to, and the seed that all its randomness comes from."""

    prompt: str
    cursor: Cursor
    seed: int = 0
    taps: tuple[Tap, ...] = ()  # what the engine reads, in order
    # The prompt that perplexity is measured on, where a policy has reworded it.
    plain_prompt_ids: list[int] | None = None
    question: Question | None = None  # None where the behaviour has no forced answer
    chat: Chat | None = None  # for a program that writes text into the response
    drafts: Drafts | None = None  # given these, it emits new ones as its rows grow

    @property
    def asker(self) -> Asker:
        assert self.chat, "an asked tap needs the chat"
        return Asker.of(self.chat, self.cursor)

    def stream(self, response: int, candidate: int = 0) -> int:
        """Candidate 0 is the unsteered response, so FPCG with one candidate is plain sampling."""
        return stream(self.seed, self.prompt, response, "candidate", candidate)

    def rollout_stream(self, trace: Trace, step: int, number: int) -> int:
        return stream(self.seed, self.prompt, trace.response, "rollout", step, number)


@dataclass(frozen=True)
class TraceResiduals:
    ends: Float[Tensor, "prefix layer d_model"]  # the bare prompt, then each sentence end
    answer_sum: Float[Tensor, "layer d_model"]

    @staticmethod
    def of(residuals: list[Residual], answer_sum: Residual | None) -> "TraceResiduals":
        ends = torch.stack(residuals).cpu()
        return TraceResiduals(
            ends, torch.zeros(ends.shape[1:]) if answer_sum is None else answer_sum.cpu()
        )


class Sampled(NamedTuple):
    trace: Trace
    residuals: TraceResiduals | None = None
    forced: list[float | None] | None = None

    @property
    def tokens_spent(self) -> int:
        return self.trace.tokens_spent


def sample(task: Task, response: int, force: bool = False) -> Program[Sampled]:
    """An unsteered response, with what its taps read, and with `force` its forced answers."""
    trunk, streams = Trunk.of_prompt(task.cursor), [task.stream(response)]
    draw = Draw(trunk, task.cursor, streams, read=bool(task.taps), keep_tail=True)
    [[branch]] = yield from draw_to_end([draw], task.drafts)
    known = {"logprob": branch.logprob, "odds": branch.odds, "tokens_spent": len(branch.tokens)}
    trace, residuals = Trace.of(branch.cursor, task.prompt, response, **known), None
    if task.taps:
        answer_sum = branch.answer_sum if trace.answer_positions else None
        residuals = TraceResiduals.of(branch.residuals, answer_sum)
    if residuals and any(tap.asked for tap in task.taps):
        ends = yield from task.asker.along(trace, task.taps, residuals.ends)
        residuals = replace(residuals, ends=ends)
    if force and task.question:  # while the response's keys and values are at hand
        return Sampled(trace, residuals, (yield from forced_answers(task.question, trace)))
    return Sampled(trace, residuals)


def resample(
    task: Task,
    trace: Trace,
    rollouts: Mapping[int, Sequence[int]],
    settled: Callable[[str], bool] | None = None,
    *,
    finished: Callable[[int, int, Outcome], Any] = lambda *_: None,
) -> Program[dict[int, list[Outcome]]]:
    """For each step, the numbered rollouts from the end of that many sentences, ungraded.

    `finished` gets each one's step, number and outcome as it ends. What it returns is emitted.
    """
    steps, trunk, draws = sorted(rollouts), Trunk(trace.prompt_ids + trace.response_ids), []
    for step, cursor in enumerate(trace.cursors(task.cursor)):
        if step in rollouts:
            start = cursor.fork()
            start.settled = settled
            streams = [task.rollout_stream(trace, step, number) for number in rollouts[step]]
            draws.append(Draw(trunk, start, streams))

    def report(place: int, row: int, branch: Branch) -> Any:
        return finished(steps[place], rollouts[steps[place]][row], _outcome_of(branch))

    replies = yield from draw_to_end(draws, task.drafts, report)
    return {step: list(map(_outcome_of, own)) for step, own in zip(steps, replies, strict=True)}


def _outcome_of(branch: Branch) -> Outcome:
    return Outcome(
        answer=branch.cursor.answer,
        ended=branch.cursor.ended or "length",
        tokens_spent=len(branch.tokens),
        odds=branch.odds,
        grade=branch.cursor.word,
    )


def read_residuals(
    trace: Trace, taps: Sequence[Tap] = (), asker: Asker | None = None
) -> Program[TraceResiduals]:
    """Give the engine's `taps` and an `asker` if any of them is asked."""
    trunk = Trunk(trace.prompt_ids + trace.response_ids)
    reading = yield Read(trunk, trace.positions, summed=trace.answer_positions)
    found = TraceResiduals.of(reading.residuals, reading.residual_sum)
    return (
        replace(found, ends=(yield from asker.along(trace, taps, found.ends))) if asker else found
    )


def unsteered_logprob(task: Task, response_ids: list[int]) -> Program[float]:
    cursor = task.cursor.after(response_ids)
    prompt, unsampled = task.plain_prompt_ids or cursor.rules.prompt_ids, set(cursor.unsampled)
    scored = [len(prompt) + place for place in range(len(cursor.tokens)) if place not in unsampled]
    reading = yield Read(Trunk((prompt + cursor.tokens)[: scored[-1] + 1]), scored=scored)
    return reading.logprob
