"""Future Probe Controlled Generation.

Until the response ends: draw K next sentences, read the probe at the last token of each, and keep
the highest, or the lowest. The winner's keys and values join the trunk, so nothing is computed
twice. Under a scaffold only the reasoning is chosen: the answer is drawn once.

`adaptive` draws in small rounds, and stops once another candidate is not expected to gain that
much probability. `target` picks between the candidates on either side of a rate, with the odds
that make the expected reading equal to it.
"""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.special import expit, ndtri

from interp.cursor import Cursor
from interp.engine.requests import Branch, Draw, Emit, Program, Trunk
from interp.errors import ForelensError
from interp.probes import Probe
from interp.rollouts import Task
from interp.site import ModelId
from interp.streams import stream, uniforms
from interp.trace import Trace
from steering.edits import VectorEdit
from steering.policies import Policy, rescored, sign_of

DEFAULT_GAIN = 0.01
_FIRST_ROUND = 2
_SETTLED_FOR, _SETTLED_AGAINST = 0.03, 0.01  # a long shot is still worth trying
_NORMAL_QUANTILES = ndtri((np.arange(64) + 0.5) / 64)


@dataclass(frozen=True)
class Sentence:
    """One step of a response. A reading is the probe's probability of the behaviour."""

    text: str
    reading: float
    part: str
    rejected: list[tuple[str, float]]


@dataclass(frozen=True, eq=False)
class FPCG(Policy):
    probe: Probe
    direction: str = "toward"
    candidates: int = 10
    adaptive: bool | float = False  # a number is the least gain worth one more candidate
    target: float | None = None  # a rate to aim at, in place of a direction
    vector: VectorEdit | None = None  # candidates are drawn under it
    at_random: bool = False  # a control: keep any one of the candidates
    select_answer: bool = True  # False chooses reasoning sentences only

    def __post_init__(self) -> None:
        sign_of(self.direction)
        if self.candidates < 1:
            raise ForelensError(f"FPCG needs at least one candidate, not {self.candidates}.")
        if self.target is not None and not 0 < self.target < 1:
            raise ForelensError(f"A target rate lies between 0 and 1, not at {self.target}.")
        if self.target is not None and self.adaptive:
            raise ForelensError("FPCG is either adaptive or aimed at a target rate, not both.")

    def describe(self) -> dict[str, Any]:
        method, direction = "fpcg", self.direction
        setting = f"K{'≤' if self.adaptive else '='}{self.candidates} L{self.probe.layer}"
        if self.at_random:
            method, direction, setting = "random-candidate", "", f"K={self.candidates}"
        elif self.target is not None:
            method, direction, setting = "fpcg-target", "", f"{self.target:.0%} {setting}"
        elif self.vector:
            method, setting = "hybrid", f"{setting}, {self.vector.describe()['setting']}"
        elif self.adaptive:
            method, setting = "fpcg-adaptive", f"{setting} gain {self._least_gain:g}"
        return {
            "method": method,
            "direction": direction or None,
            "setting": setting,
            "candidates": self.candidates,
            "probe": self.probe.digest,
            "least_gain": self._least_gain,
            "target": self.target,
            "vector": self.vector.describe() if self.vector else None,
            "select_answer": self.select_answer,
        }

    @property
    def read_layers(self) -> tuple[int, ...]:
        return (self.probe.layer,)

    @property
    def rows(self) -> int:
        return (
            1 if self.at_random else min(self.candidates, 4) if self.adaptive else self.candidates
        )

    @property
    def _least_gain(self) -> float:
        return DEFAULT_GAIN if self.adaptive is True else float(self.adaptive)

    def check(self, model: ModelId) -> None:
        self.probe.site.require(model.site(self.probe.layer), "probe")
        if self.vector:
            self.vector.check(model)

    def programs(self, task: Task, responses: Sequence[int]) -> Iterator[Program[list[Trace]]]:
        return (self.respond(task, response) for response in responses)

    def respond(self, task: Task, response: int, live: bool = False) -> Program[list[Trace]]:
        """With `live`, emits each `Sentence` as it is chosen, after one for the bare prompt."""
        cursor, trunk = task.cursor, Trunk.of_prompt(task.cursor, self.vector)
        goal, reading = self.target, None
        choices: list[dict[str, Any]] = []
        logprob, spent = 0.0, 0
        while not cursor.ended:
            lottery = stream(task.seed, task.prompt, response, "lottery")
            [chance] = uniforms([lottery], [len(cursor.ends)])
            branches, before, scores = yield from self._draw(
                task, response, trunk, cursor, reading, chance
            )
            readings = expit(scores)
            if goal is None:
                kept = int((sign_of(self.direction) * scores).argmax())
            else:
                kept, goal = _toward_target(readings, goal, chance)
            texts = [branch.cursor.text[len(cursor.text) :] for branch in branches]
            rejected = [(texts[i], float(readings[i])) for i in range(len(texts)) if i != kept]
            winner, reading = branches[kept], float(readings[kept])
            if live and not cursor.tokens:
                yield Emit(Sentence("", float(expit(before)), "prompt", []))
            if winner.cursor.at_sentence_end:
                choices.append({"reading": reading, "rejected": [list(pair) for pair in rejected]})
                if live:
                    yield Emit(Sentence(texts[kept], reading, winner.cursor.last_part, rejected))
            cursor, trunk = winner.cursor, trunk.extended(winner)
            logprob += winner.logprob
            for branch in branches:
                spent += len(branch.tokens)
                branch.tail = None  # or it would be held through the next sentence
        trace = Trace.of(cursor, task.prompt, response, logprob=logprob, tokens_spent=spent)
        traces = [replace(trace, odds=winner.odds, choices=choices)]
        return (yield from rescored(task, traces)) if self.vector else traces

    def _draw(
        self,
        task: Task,
        response: int,
        trunk: Trunk,
        cursor: Cursor,
        reading: float | None,
        chance: float,
    ) -> Generator[list[Draw], Any, tuple[list[Branch], float, np.ndarray]]:
        """The next sentence's candidates, with the log-odds before them and after each."""
        most = self._most_candidates(cursor, reading)
        # Which candidate a blind choice keeps is known beforehand, so no other is drawn.
        numbers = [int(chance * most)] if self.at_random else list(range(most))
        branches: list[Branch] = []
        while True:
            size = (1 if branches else _FIRST_ROUND) if self.adaptive else most
            streams = [task.stream(response, n) for n in numbers[len(branches) :][:size]]
            [drawn] = yield [Draw(trunk, cursor, streams, one_sentence=True, read=True)]
            branches += drawn
            # A candidate that only ends the turn adds no sentence, and keeps the reading before it.
            residuals = [branches[0].residuals[0], *(branch.residuals[-1] for branch in branches)]
            at_layer = torch.stack(residuals)[:, task.layers.index(self.probe.layer)]
            before, *after = self.probe.logits(at_layer).tolist()
            scores = np.array(after)
            if not np.isfinite(scores).all():
                raise ForelensError(f"The activations at layer {self.probe.layer} are not finite.")
            sign = sign_of(self.direction)
            if len(branches) == len(numbers) or (
                expected_gain(sign * before, sign * scores) < self._least_gain
            ):
                return branches, before, scores

    def _most_candidates(self, cursor: Cursor, reading: float | None) -> int:
        answering = cursor.answer is not None
        if answering and (cursor.rules.scaffold or not self.select_answer):
            return 1
        if self.adaptive and reading is not None:
            to_gain = 1 - reading if self.direction == "toward" else reading
            if to_gain < _SETTLED_FOR or to_gain > 1 - _SETTLED_AGAINST:
                return 1
        return self.candidates


def expected_gain(before: float, scores: np.ndarray) -> float:
    """How much probability one more candidate would add, if log-odds were normal.

    The reading before the sentence estimates the candidates' mean, so it counts as one of them.
    """
    seen = np.append(scores, before)
    spread = seen.std(ddof=1) * np.sqrt(1 + 1 / len(seen))
    possible = expit(seen.mean() + spread * _NORMAL_QUANTILES)
    return float(np.maximum(possible - expit(scores.max()), 0).mean())


def _toward_target(readings: np.ndarray, goal: float, chance: float) -> tuple[int, float]:
    """The candidate to keep, and the goal from then on.

    After a lottery its result is the goal: undoing it at the next sentence would shift the mean.
    """
    below, above = readings[readings <= goal], readings[readings > goal]
    if not len(below) or not len(above):
        return int(np.abs(readings - goal).argmin()), goal
    low, high = below.max(), above.min()
    drawn = high if chance < (goal - low) / (high - low) else low
    return int((readings == drawn).argmax()), float(drawn)
