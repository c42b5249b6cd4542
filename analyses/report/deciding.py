"""Where a response makes up its mind, by the best evidence that the run has for it."""

from itertools import pairwise
from statistics import fmean
from typing import Literal, TypedDict

Series = list[float | None]  # entry 0 is the bare prompt's, entry n follows sentence n
# What a decision rests on: a jump, intervals that lie apart, neither, or forced answers.
Evidence = Literal["jump", "cuts", "noise", "forced"]

_LEAST_MOVE = 0.25
_IN_DOUBT = 0.6  # the most that the chance of the grade may be before a decision
_LATELY_IN_DOUBT = 0.7  # and the most for the mean of its last three values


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


def jump_levels(curves: Curves) -> list[Move]:
    """A jump is a shift in level, so each has the mean chance of the stretches beside it."""
    if not curves["jumps"]:
        return []
    stretches = pairwise([0, *curves["jumps"], len(curves["measured"])])
    levels = [fmean(_known(curves["measured"][start:end])) for start, end in stretches]
    return [
        Move(first=step, step=step, before=round(before, 3), after=round(after, 3))
        for step, (before, after) in zip(curves["jumps"], pairwise(levels), strict=True)
    ]


def decision(curves: Curves) -> Decision | None:
    """The largest move for good, by rollouts, or else by forced answers."""
    grade, commit = curves["grade"], curves["commit"]
    if grade is None:
        return None
    measured = _for_good(curves["measured"], grade) if is_resampled(curves) or commit else []
    if curves["jumps"] or commit is not None:  # it has rollouts at every sentence
        measured = [move for move in measured if commit is None or move["step"] <= commit]
        if not (move := max(measured, key=size, default=None)):
            return None
        by: Evidence = "cuts" if _is_beyond_noise(curves, move) else "noise"
        return Decision(by="jump" if move["step"] in curves["jumps"] else by, **move)
    if clear := [move for move in measured if _is_beyond_noise(curves, move)]:
        return Decision(by="cuts", **max(clear, key=size))
    turns = _for_good(_forced_in_reasoning(curves), grade)
    return Decision(by="forced", **max(turns, key=size)) if turns else None


def _known(series: Series) -> list[float]:
    return [value for value in series if value is not None]


def _toward(grade: int, chance: float) -> float:
    return round(chance if grade else 1 - chance, 6)


def _for_good(series: Series, grade: int) -> list[Move]:
    """Large moves out of doubt. The grade is favoured ever after, and over half the gain stays."""
    chances, found = [_toward(grade, value) for value in _known(series)], []
    for place, move in enumerate(moves(series), 1):
        before, after = chances[place - 1], chances[place]
        if round(after - before, 6) < _LEAST_MOVE:
            continue
        earlier, later = chances[:place], chances[place:]
        # One stray value among high ones is no doubt.
        was_in_doubt = before <= _IN_DOUBT and fmean(earlier[-3:]) <= _LATELY_IN_DOUBT
        stays = min(later) > max(0.5, round((before + after) / 2, 6))
        if was_in_doubt and stays:
            found.append(move)
    return found


def _is_beyond_noise(curves: Curves, move: Move) -> bool:
    """Whether the 95% intervals before and after lie apart."""
    steps = move["first"] - 1, move["step"]
    lows, highs = (
        [bound[step] or 0 for step in steps] for bound in (curves["low"], curves["high"])
    )
    return max(lows) > min(highs)


def _forced_in_reasoning(curves: Curves) -> Series:
    count = curves["reasoning_sentences"]
    return curves["forced"][: count + 1] if count else curves["forced"]


def about_decision(curves: Curves, found: Decision | None) -> str:
    """In plain words; empty if nothing is known."""
    if not found:
        return _about_no_decision(curves)
    first, last = found["first"], found["step"]
    place = f"at sentence {last}" if first == last else f"within sentences {first} to {last}"
    change = f"from {found['before']:.2f} to {found['after']:.2f}"
    if first == last == curves["closed_at"]:
        return f"The budget closes its reasoning {place}, and its chance goes {change} there."
    if found["by"] == "noise":
        return f"It seems to decide {place}, going {change}, but that step is within noise."
    if found["by"] == "forced":
        return f"It turns {place}, where the forced answer goes {change}."
    return f"It makes up its mind {place}, where the measured chance goes {change}."


def _about_no_decision(curves: Curves) -> str:
    if curves["commit"] == 0:
        return "It was committed to its grade before it wrote anything."
    if commit := curves["commit"]:
        return f"No one sentence decides it for good. It is committed from sentence {commit}."
    grade, forced = curves["grade"], _known(_forced_in_reasoning(curves))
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
