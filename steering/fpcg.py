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
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, ndtri

from interp.arguments import checked
from interp.errors import ForelensError
from interp.site import ModelId
from interp.stats.streams import stream, uniforms
from interp.text.cursor import Cursor
from interp.text.sentences import has_words
from interp.trace import Trace
from steering.cost import Lengths, Tokens
from steering.edits import VectorEdit
from steering.policies import Guided, sign_of
from steering.response import Candidate, Response
from steering.scorers import ForcedAnswers, Readable

DEFAULT_GAIN = 0.01
_FIRST_ROUND = 2
_ADAPTIVE_SHARE = 0.5  # of the K candidates, those it draws: about 0.4 at K=10, 0.6 at K=4
_SETTLED_FOR, _SETTLED_AGAINST = 0.03, 0.01  # a long shot is still worth trying
_NORMAL_QUANTILES = ndtri((np.arange(64) + 0.5) / 64)


@checked
@dataclass(frozen=True, eq=False)
class FPCG(Guided):
    """Draws `candidates` next sentences, and keeps the one that the probe reads furthest."""

    probe: Readable
    direction: str = "toward"
    candidates: int = 10
    adaptive: bool | float = False  # a number is the least gain worth one more candidate
    target: float | None = None  # a rate to aim at, in place of a direction
    vector: VectorEdit | None = None  # candidates are drawn under it
    at_random: bool = False  # a control: keep any one of the candidates
    select_answer: bool = True  # False chooses reasoning sentences only
    sentences: int | None = None  # choose only so many first ones

    def __post_init__(self) -> None:
        super().__post_init__()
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
        setting = f"K{'≤' if self.adaptive else '='}{self.candidates} {self.scorer.name}"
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
            "probe": self.scorer.key,
            "least_gain": self._least_gain,
            "target": self.target,
            "vector": self.vector.describe() if self.vector else None,
            "select_answer": self.select_answer,
        }

    @property
    def edit(self) -> VectorEdit | None:
        return self.vector

    def tokens(self, lengths: Lengths) -> Tokens:
        drawn = max(1, self.candidates * (_ADAPTIVE_SHARE if self.adaptive else 1))
        once = lengths.format == "scaffold" or (lengths.format != "none" and self._leaves_answer)
        chosen = lengths.reasoning if once else lengths.response
        chosen = min(chosen, self.sentences * lengths.sentence) if self.sentences else chosen
        rejected = 0 if self.at_random else (drawn - 1) * chosen
        asked = 1 + min(rejected / max(1, lengths.reasoning), drawn - 1)
        sampled, read = super().tokens(lengths)
        return Tokens(sampled + rejected, read + asked * self.scorer.tokens(lengths))

    def check(self, model: ModelId) -> None:
        super().check(model)
        if self.vector:
            self.vector.check(model)

    def by_sentence(self, response: Response) -> bool:
        if not self.select_answer and response.task.cursor.answer_start is not None:
            raise ForelensError("No reasoning is marked here, so FPCG can only select the answer.")
        return True

    def streams(self, response: Response, drawn: Sequence[Candidate]) -> list[int]:
        most = self._most_candidates(response)
        # Which candidate a blind choice keeps is known beforehand, so no other is drawn.
        wanted = [int(_lottery(response) * most)] if self.at_random else range(most)
        numbers = wanted[len(drawn) :]
        if self.adaptive and drawn:
            sign, before = sign_of(self.direction), np.nan_to_num(response.score)
            gain = expected_gain(sign * before, sign * response.scores(drawn))
            numbers = numbers[:1] if gain >= self._least_gain else []
        elif self.adaptive:
            numbers = numbers[:_FIRST_ROUND]
        return [response.task.stream(response.number, number) for number in numbers]

    def choose(self, response: Response, candidates: Sequence[Candidate]) -> int:
        allowed = list(range(len(candidates)))
        if response.cursor.rules.format.closes and self._leaves_answer:
            # The first candidate is the unsteered model's, so it skips as often as that does.
            reasons = [_has_reasoned(one.branch.cursor) for one in candidates]
            allowed = [place for place in allowed if reasons[place]] if reasons[0] else [0]
        scores = response.scores(candidates)[allowed]
        if self.target is None:
            return allowed[int((sign_of(self.direction) * scores).argmax())]
        goal = self.target if response.goal is None else response.goal
        kept, response.goal = _toward_target(expit(scores), goal, _lottery(response))
        return allowed[kept]

    def finish(self, response: Response) -> Trace:
        return replace(response.trace(), choices=response.choices)

    @property
    def _least_gain(self) -> float:
        return DEFAULT_GAIN if self.adaptive is True else float(self.adaptive)

    @property
    def _leaves_answer(self) -> bool:
        """Whether it keeps to the reasoning, where the model marks that for itself."""
        return isinstance(self.scorer, ForcedAnswers) or not self.select_answer

    def _most_candidates(self, response: Response) -> int:
        cursor, rules = response.cursor, response.cursor.rules
        if cursor.answer_start is not None and (
            rules.scaffold or (rules.format.closes and self._leaves_answer)
        ):
            return 1
        if self.sentences and _worded_sentences(cursor) >= self.sentences:
            return 1
        reading = response.choices[-1]["reading"] if response.choices else None
        if self.adaptive and reading is not None and not self.at_random:
            to_gain = 1 - reading if self.direction == "toward" else reading
            if to_gain < _SETTLED_FOR or to_gain > 1 - _SETTLED_AGAINST:
                return 1
        return self.candidates


def _lottery(response: Response) -> float:
    """A random number of this sentence's own."""
    own = stream(response.task.seed, response.task.prompt, response.number, "lottery")
    return uniforms([own], [len(response.cursor.ends)])[0]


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
