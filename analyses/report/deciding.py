"""Where a response makes up its mind, by the best evidence that the run has for it."""

from itertools import pairwise
from typing import Literal, TypedDict

from analyses.sentences.trajectories import COMMITTED

Series = list[float | None]  # entry 0 is the bare prompt's, entry n follows sentence n
Evidence = Literal["jump", "commit", "cuts", "forced"]

LEAST_MOVE = 0.25  # a smaller change in the chance decides nothing, even if it is beyond noise
_ROUNDING = 1e-9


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
    closed_at: int | None  # the sentence that ends with the reasoning budget's closing phrase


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
    """Whether any sentence has rollouts. The first value is the prompt's, the last the grade."""
    return any(value is not None for value in curves["measured"][1:-1])


def decision(curves: Curves) -> Decision | None:
    """The largest move for good: by rollouts at every sentence, at a few, or by forced answers."""
    grade = curves["grade"]
    if grade is None:
        return None
    has_rollouts = is_resampled(curves) or curves["commit"]
    measured = _for_good(curves["measured"], grade) if has_rollouts else []
    candidates: dict[Evidence, list[Move]]
    if curves["jumps"] or curves["commit"] is not None:
        candidates = {
            "jump": [move for move in measured if move["step"] in curves["jumps"]],
            "commit": [move for move in measured if move["step"] == curves["commit"]],
        }
    else:
        candidates = {
            "cuts": [move for move in measured if _is_beyond_noise(curves, move, grade)],
            "forced": _turns(curves, grade),
        }
    found = (Decision(by=by, **max(own, key=size)) for by, own in candidates.items() if own)
    return next(found, None)


def _toward(grade: int, chance: float) -> float:
    return chance if grade else 1 - chance


def _for_good(series: Series, grade: int) -> list[Move]:
    """Large moves toward the grade, after which it stays favoured and keeps half its gain."""
    found = []
    for move in moves(series):
        before, after = _toward(grade, move["before"]), _toward(grade, move["after"])
        lowest = min(_toward(grade, p) for p in series[move["step"] :] if p is not None)
        floor = max(0.5, (before + after) / 2)
        if after - before > LEAST_MOVE - _ROUNDING and lowest > floor + _ROUNDING:
            found.append(move)
    return found


def _is_beyond_noise(curves: Curves, move: Move, grade: int) -> bool:
    """Whether the 95% intervals before and after lie apart, and it was not committed before."""
    lower, upper = sorted(
        sorted(_toward(grade, bound[step] or 0) for bound in (curves["low"], curves["high"]))
        for step in (move["first"] - 1, move["step"])
    )
    return lower[1] < min(upper[0], COMMITTED)


def _forced_in_reasoning(curves: Curves) -> Series:
    count = curves["reasoning_sentences"]
    return curves["forced"][: count + 1] if count else curves["forced"]


def _turns(curves: Curves, grade: int) -> list[Move]:
    """The forced answer's moves for good, unless it favoured the grade all along."""
    forced = _forced_in_reasoning(curves)
    was_in_doubt = any(p is not None and _toward(grade, p) <= 0.5 for p in forced)
    return _for_good(forced, grade) if was_in_doubt else []


def about_decision(curves: Curves, found: Decision | None) -> str:
    """In plain words; empty if nothing is known."""
    if not found:
        return _about_no_decision(curves)
    first, last = found["first"], found["step"]
    place = f"at sentence {last}" if first == last else f"within sentences {first} to {last}"
    change = f"from {found['before']:.2f} to {found['after']:.2f}"
    if first == last == curves["closed_at"]:
        return f"The budget closes its reasoning {place}, and its chance goes {change} there."
    if found["by"] == "commit":
        return f"It commits {place}, going {change}, which is within noise."
    if found["by"] == "forced":
        return f"It turns {place}, where the forced answer goes {change}."
    return f"It makes up its mind {place}, where the measured chance goes {change}."


def _about_no_decision(curves: Curves) -> str:
    if curves["commit"] == 0:
        return "It was committed to its grade before it wrote anything."
    if commit := curves["commit"]:
        return f"No one sentence decides it. It drifts, and is committed from sentence {commit}."
    grade, forced = curves["grade"], [p for p in _forced_in_reasoning(curves) if p is not None]
    if grade is None:
        return ""
    if len(forced) < 2 or curves["jumps"]:
        return "The rollouts show no sentence that decides it." if is_resampled(curves) else ""
    favours = [_toward(grade, chance) > 0.5 for chance in forced]
    if all(favours):
        return "The forced answer favours that grade from the start."
    if not favours[-1]:
        return "At the end of the reasoning, the forced answer does not favour that grade."
    return "The forced answer drifts to that grade, with no one sentence turning it."
