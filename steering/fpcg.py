"""Future Probe Controlled Generation.

Until the response ends: draw K next sentences, read the probe after each, and keep the highest, or
the lowest. The winner's keys and values join the trunk, so nothing is computed twice. Under a
scaffold only the reasoning is chosen: the answer is drawn once.

Without `select_answer` the answer is drawn once in every format, and the model alone decides
whether to reason at all: nothing is chosen until the reasoning has a word in it.

`adaptive` draws in small rounds, and stops once another candidate is not expected to gain that
much probability. `target` picks between the candidates on either side of a rate, with the odds
that make the expected reading equal to it.
"""

from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, ndtri

from interp.engine.programs.sampling import Task
from interp.engine.requests import Branch, Draw, Emit, Program, Trunk
from interp.errors import ForelensError
from interp.site import ModelId, Tap
from interp.stats.streams import stream, uniforms
from interp.text.cursor import Cursor, Rules
from interp.text.sentences import has_words
from interp.trace import Trace
from steering.edits import VectorEdit
from steering.policies import Policy, rescored, sign_of
from steering.readers import ForcedAnswers, Gauge, Reader, check_reader, filled, name_of, taps_of

DEFAULT_GAIN = 0.01
_FIRST_ROUND = 2
_SENTENCE_TOKENS = 16  # about
_SETTLED_FOR, _SETTLED_AGAINST = 0.03, 0.01  # a long shot is still worth trying
_NORMAL_QUANTILES = ndtri((np.arange(64) + 0.5) / 64)


@dataclass(frozen=True)
class Sentence:
    """One step of a response. A reading is the probe's probability of the behaviour."""

    text: str
    reading: float | None  # forced answers cannot be read once the answer has begun
    part: str
    rejected: list[tuple[str, float | None]]


@dataclass(frozen=True, eq=False)
class FPCG(Policy):
    probe: Reader
    direction: str = "toward"
    candidates: int = 10
    adaptive: bool | float = False  # a number is the least gain worth one more candidate
    target: float | None = None  # a rate to aim at, in place of a direction
    vector: VectorEdit | None = None  # candidates are drawn under it
    at_random: bool = False  # a control: keep any one of the candidates
    select_answer: bool = True  # False chooses reasoning sentences only
    sentences: int | None = None  # choose only so many first ones

    def __post_init__(self) -> None:
        sign_of(self.direction)
        if self.candidates < 1:
            raise ForelensError(f"FPCG needs at least one candidate, not {self.candidates}.")
        if self.sentences is not None and self.sentences < 1:
            raise ForelensError(f"FPCG chooses at least one sentence, not {self.sentences}.")
        if self.target is not None and not 0 < self.target < 1:
            raise ForelensError(f"A target rate lies between 0 and 1, not at {self.target}.")
        if self.target is not None and self.adaptive:
            raise ForelensError("FPCG is either adaptive or aimed at a target rate, not both.")

    def describe(self) -> dict[str, Any]:
        method, direction = "fpcg", self.direction
        setting = f"K{'≤' if self.adaptive else '='}{self.candidates} {name_of(self.probe)}"
        if self.at_random:
            method, direction, setting = "random-candidate", "", f"K={self.candidates}"
        elif self.target is not None:
            method, direction, setting = "fpcg-target", "", f"{self.target:.0%} {setting}"
        elif self.vector:
            method, setting = "hybrid", f"{setting}, {self.vector.describe()['setting']}"
        elif self.adaptive:
            method, setting = "fpcg-adaptive", f"{setting} gain {self._least_gain:g}"
        if not self.select_answer and not self.at_random:
            method = f"{method.removeprefix('fpcg-')}-reasoning"
        if self.sentences:
            setting += f", first {self.sentences}"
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
    def taps(self) -> tuple[Tap, ...]:
        return taps_of(self.probe)

    def tokens(self, unsteered: float) -> float:
        drawn = min(self.candidates, 4) if self.adaptive else self.candidates
        if self.sentences:
            return unsteered + (drawn - 1) * min(unsteered, self.sentences * _SENTENCE_TOKENS)
        return unsteered * (1 if self.at_random else drawn)

    @property
    def _least_gain(self) -> float:
        return DEFAULT_GAIN if self.adaptive is True else float(self.adaptive)

    def check(self, model: ModelId) -> None:
        check_reader(self.probe, model)
        if self.vector:
            self.vector.check(model)

    def respond(self, task: Task, response: int, live: bool = False) -> Program[list[Trace]]:
        """With `live`, emits each `Sentence` as it is chosen, after one for the bare prompt."""
        cursor, trunk = task.cursor, Trunk.of_prompt(task.cursor, self.vector)
        if not self.select_answer and cursor.answer_start is not None:
            raise ForelensError("No reasoning is marked here, so FPCG can only select the answer.")
        gauge, goal, reading = Gauge.of(self.probe, task), self.target, None
        choices: list[dict[str, Any]] = []
        logprob, spent = 0.0, 0
        while not cursor.ended:
            lottery = stream(task.seed, task.prompt, response, "lottery")
            [chance] = uniforms([lottery], [len(cursor.ends)])
            most = self._most_candidates(cursor, reading)
            # Which candidate a blind choice keeps is known beforehand, so no other is drawn.
            numbers = [int(chance * most)] if self.at_random else range(most)
            streams = [task.stream(response, number) for number in numbers]
            branches, before, scores = yield from self._draw(gauge, trunk, cursor, streams)
            kept, goal = self._choose(branches, before, scores, goal, chance)
            rejected = [
                (branch.cursor.text[len(cursor.text) :], _probability(score))
                for branch, score in zip(branches, scores, strict=True)
            ]
            winner, (text, reading) = branches[kept], rejected.pop(kept)
            if live and not cursor.tokens:
                yield Emit(Sentence("", _probability(before), "prompt", []))
            if winner.cursor.at_sentence_end:
                choices.append({"reading": reading, "rejected": [list(pair) for pair in rejected]})
                if live:
                    yield Emit(Sentence(text, reading, winner.cursor.last_part, rejected))
            gauge.follow(winner, scores[kept])
            cursor, trunk = winner.cursor, trunk.extended(winner)
            logprob += winner.logprob
            for branch in branches:
                spent += len(branch.tokens)
                branch.tail = None  # or it would be held through the next sentence
        trace = Trace.of(cursor, task.prompt, response, logprob=logprob, tokens_spent=spent)
        traces = [replace(trace, odds=winner.odds, choices=choices)]
        return (yield from rescored(task, traces)) if self.vector else traces

    def _draw(
        self, gauge: Gauge, trunk: Trunk, cursor: Cursor, streams: list[int]
    ) -> Program[tuple[list[Branch], float, np.ndarray]]:
        """The next sentence's candidates, with the log-odds before them and after each."""
        branches: list[Branch] = []
        scores, sign = np.empty(0), sign_of(self.direction)
        while True:
            size = (1 if branches else _FIRST_ROUND) if self.adaptive else len(streams)
            own = streams[len(branches) :][:size]
            [drawn] = yield [
                Draw(trunk, cursor, own, one_sentence=True, read=gauge.reads_residuals)
            ]
            before, after = yield from gauge.score(trunk, cursor, drawn)
            branches, scores = branches + drawn, np.append(scores, after)
            if len(branches) == len(streams) or (
                expected_gain(sign * np.nan_to_num(before), sign * filled(scores, before))
                < self._least_gain
            ):
                return branches, before, scores

    def _choose(
        self,
        branches: list[Branch],
        before: float,
        scores: np.ndarray,
        goal: float | None,
        chance: float,
    ) -> tuple[int, float | None]:
        """The candidate to keep, and the goal from then on."""
        allowed = list(range(len(branches)))
        if self._leaves_answer(branches[0].cursor.rules):
            # The first candidate is the unsteered model's, so it skips as often as that does.
            reasons = [_has_reasoned(branch.cursor) for branch in branches]
            allowed = [place for place in allowed if reasons[place]] if reasons[0] else [0]
        scores = filled(scores, before)[allowed]
        if goal is None or np.isnan(scores).any():
            return allowed[int((sign_of(self.direction) * scores).argmax())], goal
        kept, goal = _toward_target(expit(scores), goal, chance)
        return allowed[kept], goal

    def _leaves_answer(self, rules: Rules) -> bool:
        """Whether it keeps to a reasoning that the model marks for itself."""
        forced = isinstance(self.probe, ForcedAnswers)
        return rules.format.closes is not None and (forced or not self.select_answer)

    def _most_candidates(self, cursor: Cursor, reading: float | None) -> int:
        if cursor.answer_start is not None and (
            cursor.rules.scaffold or self._leaves_answer(cursor.rules)
        ):
            return 1
        if self.sentences and _worded_sentences(cursor) >= self.sentences:
            return 1
        if self.adaptive and reading is not None and not self.at_random:
            to_gain = 1 - reading if self.direction == "toward" else reading
            if to_gain < _SETTLED_FOR or to_gain > 1 - _SETTLED_AGAINST:
                return 1
        return self.candidates


def _probability(log_odds: float) -> float | None:
    return None if np.isnan(log_odds) else float(expit(log_odds))


def _worded_sentences(cursor: Cursor) -> int:
    """A bare marker such as `<think>` does not count."""
    return sum(has_words(cursor.rules.format.without_markers(own)) for own in cursor.sentences)


def _has_reasoned(cursor: Cursor) -> bool:
    """A model may settle on skipping its reasoning with a blank line, before it closes it."""
    reasoning = cursor.sentences
    if cursor.answer_start is not None:
        reasoning = reasoning[: bisect_right(cursor.ends, cursor.answer_start)]
    return has_words(cursor.rules.format.without_markers("".join(reasoning)))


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
