"""The engine programs that sample responses, resample their prefixes and read their residuals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp.engine.programs.asked import Asker
from interp.engine.programs.forced import Question, forced_answers
from interp.engine.requests import Branch, Draw, Edit, Program, Read, Residual, Trunk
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
    layers: tuple[Tap, ...] = ()  # what the engine reads, in order
    # The prompt that perplexity is measured on, where a policy has reworded it.
    plain_prompt_ids: list[int] | None = None
    question: Question | None = None  # None where the behaviour has no forced answer
    chat: Chat | None = None  # for a program that writes text into the response

    @property
    def asker(self) -> Asker:
        assert self.chat, "an asked tap needs the chat"
        return Asker.of(self.chat, self.cursor)

    def stream(self, response: int, candidate: int = 0) -> int:
        """Candidate 0 is the unsteered response, so FPCG with one candidate is plain sampling."""
        return stream(self.seed, self.prompt, response, "candidate", candidate)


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


def trace_of(task: Task, response: int, branch: Branch) -> Trace:
    known = {"logprob": branch.logprob, "odds": branch.odds, "tokens_spent": len(branch.tokens)}
    return Trace.of(branch.cursor, task.prompt, response, **known)


def sample(
    task: Task,
    responses: Sequence[int],
    *,
    edit: Edit | None = None,
    read: bool = False,
    finished: Callable[[Trace, TraceResiduals | None], None] | None = None,
) -> Program[list[tuple[Trace, TraceResiduals | None]]]:
    """The numbered responses. `finished` gets each as it ends, before the others have."""
    results: dict[int, tuple[Trace, TraceResiduals | None]] = {}

    def keep(row: int, branch: Branch) -> None:
        results[row] = _sampled(task, responses[row], branch)
        if finished:
            finished(*results[row])

    streams = [task.stream(response) for response in responses]
    yield [Draw(Trunk.of_prompt(task.cursor, edit), task.cursor, streams, read=read, finished=keep)]
    return [results[row] for row in range(len(responses))]


def sample_and_ask(
    task: Task,
    response: int,
    force: bool,
    finished: Callable[[Trace, TraceResiduals | None], None],
) -> Program[tuple[Trace, list[float | None]]]:
    """One response, then its asked taps and forced answers, on the keys and values at hand."""
    trunk, streams = Trunk.of_prompt(task.cursor), [task.stream(response)]
    [[branch]] = yield [Draw(trunk, task.cursor, streams, read=bool(task.layers), keep_tail=True)]
    trace, residuals = _sampled(task, response, branch)
    if residuals and any(tap.asked for tap in task.layers):
        ends = yield from task.asker.along(trace, task.layers, residuals.ends)
        residuals = replace(residuals, ends=ends)
    finished(trace, residuals)
    odds = (yield from forced_answers(task.question, trace)) if force and task.question else []
    return trace, odds


def _sampled(task: Task, response: int, branch: Branch) -> tuple[Trace, TraceResiduals | None]:
    trace = trace_of(task, response, branch)
    answer_sum = branch.answer_sum if trace.answer_positions else None
    return trace, TraceResiduals.of(branch.residuals, answer_sum) if branch.residuals else None


def resample(
    task: Task,
    trace: Trace,
    rollouts: Mapping[int, Sequence[int]],
    settled: Callable[[str], bool] | None = None,
    *,
    finished: Callable[[int, int, Outcome], None] | None = None,
) -> Program[dict[int, list[Outcome]]]:
    """For each step, the numbered rollouts from the end of that many sentences, ungraded.

    `finished` gets each one's step, number and outcome as it ends.
    """

    def report(step: int, row: int, branch: Branch) -> None:
        if finished:
            finished(step, rollouts[step][row], _outcome_of(branch))

    cuts = [0, *trace.ends]
    trunk = Trunk(trace.prompt_ids + trace.response_ids[: cuts[max(rollouts)]])
    cursor, draws = task.cursor, []
    for step, numbers in sorted(rollouts.items()):
        cursor = cursor.after(trace.response_ids[len(cursor.tokens) : cuts[step]])
        start = cursor.fork()
        start.settled = settled
        streams = [
            stream(task.seed, task.prompt, trace.response, "rollout", step, n) for n in numbers
        ]
        draws.append(Draw(trunk, start, streams, finished=partial(report, step)))
    replies = yield draws
    return {
        step: [_outcome_of(branch) for branch in branches]
        for step, branches in zip(sorted(rollouts), replies, strict=True)
    }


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


def tagged(tag: Any, program: Program[Any]) -> Program[tuple[Any, Any]]:
    """Programs finish in any order, so this keeps a result with its name."""
    return tag, (yield from program)
