"""Where a response makes up its mind, by the best evidence that the run has for it."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Literal, TypedDict

from analyses.sentences.trajectories import COMMITTED

Series = list[float | None]  # entry 0 is the bare prompt's, entry n follows sentence n
Evidence = Literal["jump", "commit", "cuts", "forced"]

_LEAST_TURN = 0.1  # of a forced answer, which has no test against noise


class Curves(TypedDict):
    """A response's chances of grade 1, sentence by sentence."""

    grade: int | None
    reasoning_sentences: int
    measured: Series
    low: Series
    high: Series
    predicted: Series
    forced: Series
    jumps: list[int]
    commit: int | None


class Move(TypedDict):
    """A change between two values. Sentences `first` to `step` lie between them."""

    first: int
    step: int
    before: float
    after: float


class Decision(Move):
    by: Evidence


def moves(series: Series) -> list[Move]:
    known = [(step, value) for step, value in enumerate(series) if value is not None]
    return [
        Move(first=start + 1, step=step, before=before, after=after)
        for (start, before), (step, after) in pairwise(known)
    ]


def size(move: Move) -> float:
    return abs(move["after"] - move["before"])


def is_resampled(curves: Curves) -> bool:
    """The first value is the prompt's, and the last is only the grade over again."""
    return any(value is not None for value in curves["measured"][1:-1])


def decision(curves: Curves) -> Decision | None:
    """Rollouts at every sentence, or else at a few of them, or else forced answers."""
    grade = curves["grade"]
    if grade is None:
        return None
    measured = moves(curves["measured"]) if is_resampled(curves) or curves["commit"] else []
    candidates: dict[Evidence, list[Move]]
    if curves["jumps"] or curves["commit"] is not None:
        candidates = {
            "jump": _lasting(measured, curves["jumps"], grade),
            "commit": _lasting(measured, [curves["commit"]], grade),
        }
    else:
        shifts = [move["step"] for move in measured if _is_shift(curves, move, grade)]
        candidates = {"cuts": _lasting(measured, shifts, grade), "forced": _turns(curves, grade)}
    found = (Decision(by=by, **max(own, key=size)) for by, own in candidates.items() if own)
    return next(found, None)


def _toward(grade: int, chance: float) -> float:
    return chance if grade else 1 - chance


def _gain(move: Move, grade: int) -> float:
    return _toward(grade, move["after"]) - _toward(grade, move["before"])


def _lasting(every: Sequence[Move], steps: Collection[int | None], grade: int) -> list[Move]:
    """Of the moves at these steps, those toward the grade since the last one away from it."""
    lasting: list[Move] = []
    for move in every:
        if move["step"] in steps and _gain(move, grade):
            lasting = [*lasting, move] if _gain(move, grade) > 0 else []
    return lasting


def _is_shift(curves: Curves, move: Move, grade: int) -> bool:
    """Whether the two ends' intervals lie apart, and the lower is short of commitment."""
    lower, upper = sorted(
        sorted(_toward(grade, bound[step] or 0) for bound in (curves["low"], curves["high"]))
        for step in (move["first"] - 1, move["step"])
    )
    return lower[1] < min(upper[0], COMMITTED)


def _forced_in_reasoning(curves: Curves) -> Series:
    count = curves["reasoning_sentences"]
    return curves["forced"][: count + 1] if count else curves["forced"]


def _turns(curves: Curves, grade: int) -> list[Move]:
    """The forced answer's moves toward the grade, since it last favoured the other."""
    every = moves(_forced_in_reasoning(curves))
    doubts = [place for place, move in enumerate(every) if _toward(grade, move["before"]) <= 0.5]
    if not doubts or _toward(grade, every[-1]["after"]) <= 0.5:
        return []
    return [move for move in every[doubts[-1] :] if _gain(move, grade) >= _LEAST_TURN]


def about_decision(curves: Curves, found: Decision | None) -> str:
    """In one plain sentence; empty if nothing is known."""
    if not found:
        return _about_no_decision(curves)
    first, last = found["first"], found["step"]
    place = f"at sentence {last}" if first == last else f"within sentences {first} to {last}"
    change = f"from {found['before']:.2f} to {found['after']:.2f}"
    if found["by"] == "commit":
        return f"It commits {place}, going {change}, which is within noise."
    if found["by"] == "forced":
        return f"It turns {place}, where the forced answer goes {change}."
    return f"It makes up its mind {place}, where the measured chance goes {change}."


def _about_no_decision(curves: Curves) -> str:
    if curves["commit"] == 0:
        return "It was committed to its grade before it wrote anything."
    grade, forced = curves["grade"], [p for p in _forced_in_reasoning(curves) if p is not None]
    if grade is None or len(forced) < 2:
        return ""
    favours = [_toward(grade, chance) > 0.5 for chance in forced]
    if all(favours):
        return "The forced answer favours that grade from the start."
    if not favours[-1]:
        return "At the end of the reasoning, the forced answer does not favour that grade."
    return "The forced answer drifts to that grade, with no one sentence turning it."
