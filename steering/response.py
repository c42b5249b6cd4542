"""A response under way: what has been kept of it, and what its scorer has made of that."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from interp.engine.programs.drafts import draw_to_end, replay
from interp.engine.programs.sampling import Task
from interp.engine.requests import Branch, Draw, Edit, Emit, Program, Trunk
from interp.stats.streams import stream
from interp.trace import Draft, Trace
from steering.scorers import Scorer, alarm_of


@dataclass(frozen=True)
class Sentence:
    """One step of a response. A reading is the scorer's probability of the behaviour."""

    text: str
    reading: float | None  # with no scorer, or for forced answers once the answer has begun
    part: str
    rejected: list[tuple[str, float | None]]
    alarm: bool = False  # whether the probe's alarm first sounds here
    tokens: list[int] = field(default_factory=list, repr=False)


class Candidate(NamedTuple):
    branch: Branch
    state: Any = None  # the scorer's
    score: float = np.nan  # in log-odds


class Response:
    """If it is `live`, it emits each `Sentence` as that is kept, after one for the bare prompt."""

    def __init__(
        self, task: Task, number: int, edit: Edit | None, scorer: Scorer | None, live: bool
    ) -> None:
        self.task, self.number, self.scorer, self.live = task, number, scorer, live
        self.cursor, self.trunk = task.cursor, Trunk.of_prompt(task.cursor, edit)
        self.state: Any = None
        self.score = np.nan  # the latest that could be read
        self.goal: float | None = None  # the reading that a policy aims at
        self.choices: list[dict[str, Any]] = []
        self._logprob, self._spent, self._unpaid = 0.0, 0, 0
        self._odds: float | None = None
        self._reads = bool(scorer) and any(not tap.asked for tap in task.taps)
        self._stream = stream(task.stream(number), "kept")
        self._alarm = alarm_of(scorer, task) if live else None

    def begin(self, given: Sequence[int]) -> Program[None]:
        """Read the bare prompt, then go past the `given` tokens, or else an earlier draft's."""
        [bare] = yield from self.scored([Branch(self.cursor)])
        self.state, self.score = bare.state, bare.score
        if self.live:
            yield self._emit(Sentence("", _probability(bare.score), "prompt", []))
        draft = (self.task.drafts or {}).get(self._stream)
        if tokens := draft.tokens if draft else given:
            branch = yield from replay(self.trunk, self.cursor, tokens, self._reads)
            [known] = yield from self.scored([branch])
            yield from self._tell(known, [])
            self._follow(known)
        if draft:
            self._logprob, self.cursor.forced = draft.logprob, tuple(draft.notes["forced"])
            self._spent, self.goal = draft.notes["spent"], draft.notes["goal"]
            self.choices = list(draft.notes["choices"])
        else:
            self._unpaid = len(self.cursor.tokens) - len(self.cursor.unsampled)

    def draw(self, streams: Sequence[int], one_sentence: bool) -> Program[list[Branch]]:
        read = self._reads and (one_sentence or len(streams) > 1)
        draw = Draw(
            self.trunk, self.cursor, streams, one_sentence, read, keep_tail=bool(self.scorer)
        )
        if one_sentence:
            branches = yield draw
        else:
            [branches] = yield from draw_to_end([draw], self.task.drafts)
        self._spent += sum(len(branch.tokens) for branch in branches)
        return branches

    def scored(self, branches: Sequence[Branch]) -> Program[list[Candidate]]:
        """Branches with the same tokens are read once."""
        if not self.scorer:
            return list(map(Candidate, branches))
        distinct = {tuple(branch.tokens): branch for branch in branches}
        read = yield from self.scorer.advance(
            self.task, self.trunk, self.state, [*distinct.values()]
        )
        found = dict(zip(distinct, zip(*read, strict=True), strict=True))
        return [Candidate(branch, *found[tuple(branch.tokens)]) for branch in branches]

    def scores(self, candidates: Sequence[Candidate]) -> np.ndarray:
        """A candidate that could not be read counts as changing nothing."""
        own = np.array([candidate.score for candidate in candidates], dtype=float)
        return np.where(np.isnan(own), np.nan_to_num(self.score), own)

    def prefix(self, branch: Branch, length: int | None) -> Branch:
        """So many first tokens of a branch that was drawn from here."""
        cursor, kept = self.cursor.after(branch.tokens[:length]), slice(length)
        residuals = branch.residuals[: 1 + len(cursor.ends) - len(self.cursor.ends)]
        return Branch(cursor, branch.tokens[kept], branch.edited[kept], residuals=residuals)

    def keep(self, candidates: Sequence[Candidate], place: int) -> Program[None]:
        kept, written = candidates[place], len(self.cursor.text)
        rejected = [
            (other.branch.cursor.text[written:], _probability(other.score))
            for other in (*candidates[:place], *candidates[place + 1 :])
        ]
        yield from self._tell(kept, rejected)
        if kept.branch.cursor.at_sentence_end:
            others = [list(pair) for pair in rejected]
            self.choices.append({"reading": _probability(kept.score), "rejected": others})
        self._follow(kept)
        if self.task.drafts is not None and not self.cursor.ended:
            notes = {
                "spent": self._spent,
                "goal": self.goal,
                "choices": self.choices.copy(),
                "forced": self.cursor.forced,
            }
            yield Emit(Draft(self._stream, self.cursor.tokens, self._logprob, notes))

    def trace(self) -> Trace:
        sampled = len(self.cursor.tokens) - len(self.cursor.unsampled) - self._unpaid
        known = {"logprob": self._logprob, "odds": self._odds, "tokens_spent": self._spent}
        return replace(
            Trace.of(self.cursor, self.task.prompt, self.number, **known), sampled=sampled
        )

    def _follow(self, kept: Candidate) -> None:
        branch, self.state = kept.branch, kept.state
        self.score = self.score if np.isnan(kept.score) else kept.score
        self.cursor, self.trunk = branch.cursor, self.trunk.extended(branch)
        self._logprob, self._odds = self._logprob + branch.logprob, branch.odds

    def _tell(self, kept: Candidate, rejected: list[tuple[str, float | None]]) -> Program[None]:
        ends = kept.branch.cursor.ends[len(self.cursor.ends) :] if self.live else ()
        if not ends:
            return
        steps = [kept] * len(ends)
        if len(ends) > 1:  # it was not drawn a sentence at a time
            before = len(self.cursor.tokens)
            steps = yield from self.scored([self.prefix(kept.branch, n - before) for n in ends])
        whole = kept.branch.cursor
        starts, texts = (0, *whole.ends), whole.sentences
        for number, (branch, _, score) in enumerate(steps, len(self.cursor.ends)):
            others = rejected if number == len(whole.ends) - 1 else []
            tokens = whole.tokens[starts[number] : whole.ends[number]]
            said = texts[number], _probability(score), branch.cursor.last_part
            yield self._emit(Sentence(*said, others, tokens=tokens))

    def _emit(self, sentence: Sentence) -> Emit:
        if self._alarm and self._alarm.step_in([sentence.reading]) is not None:
            sentence, self._alarm = replace(sentence, alarm=True), None
        return Emit(sentence)


def _probability(log_odds: float) -> float | None:
    return None if np.isnan(log_odds) else float(expit(log_odds))
