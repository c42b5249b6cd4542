"""What a policy chooses by: a probe, or the model's own answer if it were asked now."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from interp.engine.programs.forced import forced_log_odds
from interp.engine.programs.sampling import Task
from interp.engine.requests import Branch, Program, Residual, Trunk
from interp.errors import ForelensError
from interp.pools import Seen, get_pool
from interp.probing.probes import Probe
from interp.site import ModelId, Tap
from interp.text.cursor import Cursor

Scores = tuple[float, Float[np.ndarray, " branch"]]  # log-odds before the branches, and after each


@dataclass(frozen=True)
class ForcedAnswers:
    """Stands in for a probe, and needs no training: it closes the reasoning and reads the odds."""

    digest = "forced"


Reader = Probe | ForcedAnswers


def taps_of(reader: Reader) -> tuple[Tap, ...]:
    return (reader.tap,) if isinstance(reader, Probe) else ()


def name_of(reader: Reader) -> str:
    if isinstance(reader, Probe):
        return " ".join([f"L{reader.layer}", *reader.tap._replace(question="").qualifiers])
    return "forced"


def check_reader(reader: Reader, model: ModelId) -> None:
    if isinstance(reader, Probe):
        reader.site.require(model.site(reader.layer, reader.site.point), "probe")


def filled(scores: np.ndarray, before: float) -> np.ndarray:
    """A branch that could not be read counts as changing nothing."""
    return np.where(np.isnan(scores), np.nan_to_num(before), scores)


class Gauge(ABC):
    """Follows one response as it is written."""

    reads_residuals = False

    @staticmethod
    def of(reader: Reader, task: Task) -> "Gauge":
        return _ProbeGauge(reader, task) if isinstance(reader, Probe) else _ForcedGauge(task)

    @abstractmethod
    def score(self, trunk: Trunk, cursor: Cursor, branches: Sequence[Branch]) -> Program[Scores]:
        """Of branches drawn from `cursor`. A score is NaN where nothing can be read."""

    @abstractmethod
    def follow(self, branch: Branch, score: float) -> None:
        """The response goes on from this branch."""


class _ProbeGauge(Gauge):
    def __init__(self, probe: Probe, task: Task) -> None:
        self.probe, self.task, self.place = probe, task, task.layers.index(probe.tap)
        self.reads_residuals = not probe.tap.asked
        self.question = task.question if probe.uses_forced_answers else None
        self.seen: Seen | None = None
        self.before = 0.0
        self.after: dict[tuple[int, ...], Seen] = {}  # by a branch's tokens

    def score(self, trunk: Trunk, cursor: Cursor, branches: Sequence[Branch]) -> Program[Scores]:
        if self.seen is None:
            if self.reads_residuals:
                first = branches[0].residuals[0]
            else:
                first = yield from self.task.asker.read(trunk, cursor, self.probe.tap.question)
            self.seen = Seen(first[self.place].cpu())
            [self.before] = yield from self._log_odds(trunk, [Branch(cursor)], [self.seen])
        for branch in branches:
            if tuple(branch.tokens) not in self.after:
                # A branch that only ends the turn adds no sentence, and keeps the reading.
                ends = yield from self._sentence_ends(trunk, cursor, branch)
                own = (residual[self.place].cpu() for residual in ends)
                self.after[tuple(branch.tokens)] = reduce(Seen.after, own, self.seen)
        prefixes = [self.after[tuple(branch.tokens)] for branch in branches]
        return self.before, (yield from self._log_odds(trunk, branches, prefixes))

    def follow(self, branch: Branch, score: float) -> None:
        self.seen, self.before, self.after = self.after[tuple(branch.tokens)], score, {}

    def _sentence_ends(
        self, trunk: Trunk, cursor: Cursor, branch: Branch
    ) -> Program[list[Residual]]:
        if self.reads_residuals:
            return branch.residuals[1:]
        ends, found = branch.cursor.ends[len(cursor.ends) :], []
        for end in ends if "running" in get_pool(self.probe.pool).reads else ends[-1:]:
            cursor = cursor.after(branch.cursor.tokens[len(cursor.tokens) : end])
            asked = self.task.asker.read(trunk.extended(branch), cursor, self.probe.tap.question)
            found.append((yield from asked))
        return found

    def _log_odds(
        self, trunk: Trunk, branches: Sequence[Branch], prefixes: Sequence[Seen]
    ) -> Program[Float[np.ndarray, " branch"]]:
        logits = self.probe.read(prefixes).double().numpy()
        if not np.isfinite(logits).all():
            raise ForelensError(f"The activations at layer {self.probe.layer} are not finite.")
        if self.question is None:
            return logits
        forced = yield from forced_log_odds(self.question, trunk, branches)
        return self.probe.join(logits, expit(np.array(forced, dtype=float)))


class _ForcedGauge(Gauge):
    def __init__(self, task: Task) -> None:
        if task.question is None:
            raise ForelensError(
                "Forced answers need a behaviour that a few words decide, such as the letters of "
                "its options. Steer by a probe instead."
            )
        self.question = task.question
        self.before: float | None = None

    def score(self, trunk: Trunk, cursor: Cursor, branches: Sequence[Branch]) -> Program[Scores]:
        first = [Branch(cursor)] if self.before is None else []
        asked = yield from forced_log_odds(self.question, trunk, [*first, *branches])
        scores = np.array(asked, dtype=float)
        if self.before is None:
            self.before = float(scores[0])
        return self.before, scores[len(first) :]

    def follow(self, branch: Branch, score: float) -> None:
        self.before = self.before if np.isnan(score) else score
