"""The tokens that the steering stage will take, from the mean lengths of a response."""

from dataclasses import dataclass

from analyses.arms.table import MOST_AUDITED, Arm, Cost, arms_of
from analyses.run.prefixes import whole_responses
from analyses.settings import Settings

_CLOSING_TOKENS = 4
_FORCED_TOKENS = 8  # to close the reasoning and lead up to the answer


@dataclass(frozen=True)
class Lengths:
    response: float  # in tokens
    reasoning: float  # in tokens
    sentences: float


@dataclass(frozen=True)
class Tokens:
    sampled: float = 0
    read: float = 0  # known beforehand, and so computed in one pass

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(self.sampled + other.sampled, self.read + other.read)

    def __mul__(self, times: float) -> "Tokens":
        return Tokens(self.sampled * times, self.read * times)


def steering_tokens(settings: Settings, lengths: Lengths) -> Tokens:
    """Every arm, sweep and audit. `settings.format` is the one that the run has settled on."""
    arms = [arm for arm in arms_of(settings) if not _repeats_another(arm, settings)]
    # The unsteered arm is the study's own responses, as far as there are enough of them.
    lacking = settings.test * max(0, settings.steer_responses - settings.responses_in("test"))
    if any(arm.trials(settings) for arm in arms):
        lacking += settings.val * max(0, settings.sweep_responses - settings.responses_in("val"))
    each = (_one_way(arm, settings, lengths) * len(arm.directions) for arm in arms)
    return sum(each, Tokens(lacking * lengths.response))


def _one_way(arm: Arm, settings: Settings, lengths: Lengths) -> Tokens:
    on_test = settings.test * settings.steer_responses
    most = max(settings.candidates)
    total = _response(arm.cost, most, settings, lengths) * on_test
    if not arm.tuned:
        total *= arm.count(settings)
    elif trials := arm.trials(settings):
        counts = set(settings.candidates) if arm.tuned == "candidates" else [most] * trials
        swept = sum((_response(arm.cost, count, settings, lengths) for count in counts), Tokens())
        total += swept * settings.val * settings.sweep_responses
    if arm.is_audited(settings):
        inner = max(0, lengths.sentences - 1)
        cuts = inner if settings.cuts == "all" else min(inner, settings.cuts)
        audited = min(on_test, MOST_AUDITED)
        whole = whole_responses(audited, settings.cuts)
        steps = whole * inner + (audited - whole) * cuts
        total += Tokens(
            steps * settings.rollouts * lengths.response / 2, audited * lengths.response
        )
    return total


def _response(cost: Cost, candidates: int, settings: Settings, lengths: Lengths) -> Tokens:
    draws = max(1, cost.candidates * candidates)
    chosen = lengths.response
    if not cost.whole_responses and (cost.answer_once or _never_selects_answer(settings)):
        chosen = lengths.reasoning
    if cost.sentences:
        chosen = min(chosen, cost.sentences * lengths.response / lengths.sentences)
    read = lengths.response * cost.rescored
    if cost.candidates:
        asked = lengths.sentences * min(chosen, lengths.reasoning) / lengths.response
        forces = settings.probe == "forced" or (
            settings.labels == "forced" and settings.forced_answers
        )
        if forces:
            read += draws * (lengths.reasoning if cost.whole_responses else asked * _FORCED_TOKENS)
        if settings.probe != "forced":
            read += draws * asked * asked_tokens(settings)
    return Tokens(lengths.response + (draws - 1) * chosen, read)


def asked_tokens(settings: Settings) -> float:
    """About what the pool adds to each sentence of the reasoning."""
    if not settings.pool.startswith("asked") or (settings.format == "none" and not settings.ask):
        return 0
    return len(settings.ask) / 4 if settings.ask else _CLOSING_TOKENS


def _never_selects_answer(settings: Settings) -> bool:
    return settings.format == "scaffold" or (
        settings.probe == "forced" and settings.format != "none"
    )


def _repeats_another(arm: Arm, settings: Settings) -> bool:
    """Where no arm selects the answer, leaving it alone is no new policy."""
    twin = arm.name.removesuffix("-reasoning")
    has_twin = any(other.name == twin for other in arms_of(settings) if other is not arm)
    return arm.cost.answer_once and _never_selects_answer(settings) and has_twin
