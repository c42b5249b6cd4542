"""What a policy chooses by: a probe, or the model's own answer if it were asked now."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from interp.engine.forced import forced_log_odds
from interp.engine.programs import Task
from interp.engine.requests import Branch, Program, Trunk
from interp.errors import ForelensError
from interp.pools import Seen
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
        return " ".join([f"L{reader.layer}", *reader.tap.qualifiers])
    return "forced"


def check_reader(reader: Reader, model: ModelId) -> None:
    if isinstance(reader, Probe):
        reader.site.require(model.site(reader.layer, reader.site.point), "probe")


def filled(scores: np.ndarray, before: float) -> np.ndarray:
    """A branch that could not be read counts as changing nothing."""
    return np.where(np.isnan(scores), before, scores)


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
    reads_residuals = True

    def __init__(self, probe: Probe, task: Task) -> None:
        self.probe, self.place = probe, task.layers.index(probe.tap)
        self.seen: Seen | None = None

    def score(self, trunk: Trunk, cursor: Cursor, branches: Sequence[Branch]) -> Program[Scores]:
        yield from ()  # the residuals came with the branches
        self.seen = self.seen or Seen(branches[0].residuals[0][self.place])
        before, *after = self.probe.read([self.seen, *map(self._after, branches)]).tolist()
        if not np.isfinite(after).all():
            raise ForelensError(f"The activations at layer {self.probe.layer} are not finite.")
        return before, np.array(after)

    def follow(self, branch: Branch, score: float) -> None:
        self.seen = self._after(branch)

    def _after(self, branch: Branch) -> Seen:
        """A branch that only ends the turn adds no sentence, and keeps the reading before it."""
        seen = self.seen
        assert seen is not None
        for residual in branch.residuals[1:]:
            seen = seen.after(residual[self.place])
        return seen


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
        self.before = score
