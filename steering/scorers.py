"""What a policy reads a response by: a probe, forced answers, a classifier or any function."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from numbers import Real
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from jaxtyping import Float
from scipy.special import expit, logit
from torch import Tensor

from interp.activations import class_one_probability
from interp.arguments import checked
from interp.engine.programs.asking import ask
from interp.engine.programs.sampling import Task
from interp.engine.requests import Branch, Program, Residual, Trunk
from interp.errors import ForelensError
from interp.pools import Seen, get_pool
from interp.probing.probes import Alarm, Probe
from interp.site import ModelId, Tap
from interp.text.cursor import Cursor
from steering.cost import FORCING_TOKENS, Lengths, asking_tokens
from steering.identity import fingerprint

LogOdds = Float[np.ndarray, " branch"]
Advanced = tuple[Sequence[Any], LogOdds]  # each branch's state, and its reading
_SUREST = 1e-15  # keeps the log-odds of 0 and 1 finite


@runtime_checkable
class Scorer(Protocol):
    """Subclass it and write `advance`. The rest has defaults."""

    @abstractmethod
    def advance(
        self, task: Task, trunk: Trunk, state: Any, branches: Sequence[Branch]
    ) -> Program[Advanced]:
        """The state and the log-odds of the behaviour after each branch; NaN for no reading.

        The branches all go on from `trunk` and `state`, so a state must never be changed. The
        first call has the state None and one empty branch, for the bare prompt.
        """

    @property
    def key(self) -> str:
        """Covers all that its readings depend on. A study adds its grader, if it forces answers."""
        return fingerprint(self)

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def taps(self) -> tuple[Tap, ...]:
        """What a branch's `residuals` hold: at its start, and at each of its sentence ends."""
        return ()

    @property
    def forces_answers(self) -> bool:
        """Whether it needs `task.question`."""
        return False

    def tokens(self, lengths: Lengths) -> float:
        """About how many it has the model read, along one response."""
        return self.forces_answers * lengths.asked * FORCING_TOKENS

    def check(self, model: ModelId) -> None:
        """Refuse a model that it was not made for."""
        return


def as_scorer(given: Any) -> Scorer:
    if isinstance(given, Probe):
        return ProbeScorer(given)
    if isinstance(given, Scorer) and not isinstance(given, type):
        return given
    if hasattr(given, "fit") and hasattr(given, "predict"):
        if hasattr(given, "n_features_in_") or not hasattr(given, "classes_"):
            raise ForelensError(
                "Fit the classifier, and say which layer it reads: "
                "steering.Classifier(classifier, layer=18)."
            )
        return TextScorer(given)
    if callable(given) and not isinstance(given, type | torch.nn.Module):
        return TextScorer(given)
    advice = " For a probe's file, use Probe.load." if isinstance(given, str | Path) else ""
    raise ForelensError(
        "Sentences are scored by a probe, ForcedAnswers(), a Classifier, a function of the text "
        f"or a Scorer, not by a {type(given).__name__}.{advice}"
    )


@dataclass(frozen=True)
class ForcedAnswers(Scorer):
    """Needs no training: it closes the reasoning, and reads the odds of the answer."""

    key = name = "forced"
    forces_answers = True

    def advance(
        self, task: Task, trunk: Trunk, state: None, branches: Sequence[Branch]
    ) -> Program[Advanced]:
        if task.question is None:
            raise ForelensError(
                "Forced answers need a behaviour that a few words decide, such as the letters of "
                "its options. Steer by a probe instead."
            )
        prefixes = ((trunk.extended(branch), branch.cursor) for branch in branches)
        return [None] * len(branches), (yield from task.question.read(prefixes))


@dataclass(frozen=True, eq=False)
class TextScorer(Scorer):
    """A function from the response so far to a probability, or a classifier of texts."""

    function: Any
    name = "text"

    def advance(
        self, task: Task, trunk: Trunk, state: None, branches: Sequence[Branch]
    ) -> Program[Advanced]:
        yield []
        texts = [branch.cursor.text for branch in branches]
        if not callable(self.function):
            return [None] * len(texts), _log_odds(class_one_probability(self.function, texts))
        found = list(map(self.function, texts))
        for one in found:
            if one is not None and not (isinstance(one, Real | np.bool_) and 0 <= float(one) <= 1):
                raise ForelensError(
                    f"A function of the text gives a probability from 0 to 1 or None, not {one!r}."
                )
        return [None] * len(texts), _log_odds(np.array(found, dtype=float))


class _OfActivations(Scorer):
    """Its state is what the pool has seen."""

    pool: str

    @abstractmethod
    def _read(self, pooled: Float[Tensor, "branch dim"]) -> LogOdds: ...

    def tokens(self, lengths: Lengths) -> float:
        [tap] = self.taps
        return super().tokens(lengths) + tap.asked * asking_tokens(tap.question, lengths)

    def advance(
        self, task: Task, trunk: Trunk, state: Seen | None, branches: Sequence[Branch]
    ) -> Program[Advanced]:
        [tap] = self.taps
        ends: list[list[Residual]] = [branch.residuals[1:] for branch in branches]
        if tap.asked or state is None:
            ends = yield from self._asked(task, trunk, branches)
        taken = ([residual[0] for residual in own] for own in ends)
        # A branch that only ends the turn adds no sentence, and keeps the reading.
        states = [reduce(Seen.after, own, state) if state else Seen(*own) for own in taken]
        found = self._read(torch.stack(list(map(get_pool(self.pool), states))))
        if not np.isfinite(found).all():
            raise ForelensError(f"The activations at layer {tap.layer} are not finite.")
        return states, found

    def _asked(
        self, task: Task, trunk: Trunk, branches: Sequence[Branch]
    ) -> Program[list[list[Residual]]]:
        [tap], draws, counts = self.taps, [], []
        for branch in branches:
            whole, cursors = trunk.extended(branch), list(_sentence_ends(task.cursor, branch))
            cursors = cursors if "running" in get_pool(self.pool).reads else cursors[-1:]
            for cursor in cursors:
                told = task.asker.tokens(cursor, tap.question) if tap.asked else []
                draws.append(ask(whole, cursor, told))
            counts.append(len(cursors))
        replies = iter((yield draws))
        return [[next(replies)[0].residuals[0] for _ in range(count)] for count in counts]


@dataclass(frozen=True, eq=False)
class ProbeScorer(_OfActivations):
    probe: Probe

    pool = property(lambda self: self.probe.pool)  # type: ignore[assignment]
    key = property(lambda self: self.probe.digest)
    taps = property(lambda self: (self.probe.tap,))
    forces_answers = property(lambda self: self.probe.uses_forced_answers)

    @property
    def name(self) -> str:
        return " ".join([f"L{self.probe.layer}", *self.probe.tap._replace(question="").qualifiers])

    def check(self, model: ModelId) -> None:
        self.probe.site.require(model.site(self.probe.layer, self.probe.site.point), "probe")

    def advance(
        self, task: Task, trunk: Trunk, state: Seen | None, branches: Sequence[Branch]
    ) -> Program[Advanced]:
        states, found = yield from super().advance(task, trunk, state, branches)
        if self.forces_answers and task.question:
            _, forced = yield from ForcedAnswers().advance(task, trunk, None, branches)
            found = self.probe.join(found, expit(forced))
        return states, found

    def _read(self, pooled: Float[Tensor, "branch dim"]) -> LogOdds:
        return self.probe.logits(pooled).double().numpy()


@checked
@dataclass(frozen=True, eq=False)
class Classifier(_OfActivations):
    """A fitted scikit-learn classifier, and where the activations that it learnt from were read."""

    classifier: Any
    layer: int
    hook: str = "resid_post"
    pool: str = "last"
    ask: str | None = None

    @property
    def name(self) -> str:
        return f"L{self.layer} {type(self.classifier).__name__}"

    @property
    def taps(self) -> tuple[Tap, ...]:
        return (get_pool(self.pool).tap(int(self.layer), self.hook, self.ask),)

    def _read(self, pooled: Float[Tensor, "branch dim"]) -> LogOdds:
        return _log_odds(class_one_probability(self.classifier, pooled.numpy()))


Readable = Probe | Scorer | Callable[[str], float | None]  # or a classifier of texts


def alarm_of(scorer: Scorer | None, task: Task) -> Alarm | None:
    if not isinstance(scorer, ProbeScorer):
        return None
    return (scorer.probe if task.question else scorer.probe.without_forced_answers()).alarm


def _log_odds(probabilities: Float[np.ndarray, " branch"]) -> LogOdds:
    return logit(probabilities.clip(_SUREST, 1 - _SUREST))


def _sentence_ends(start: Cursor, branch: Branch) -> Iterator[Cursor]:
    """The cursor at each of a branch's sentence ends. An empty branch stands for the prompt's."""
    whole, cursor = branch.cursor, start
    for end in whole.ends if branch.tokens else [0]:
        if end == len(whole.tokens):
            yield whole
        elif end > len(whole.tokens) - len(branch.tokens):
            yield (cursor := cursor.after(whole.tokens[len(cursor.tokens) : end]))
