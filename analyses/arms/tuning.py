"""Choosing each arm's setting on validation, as far as the responses that are there allow."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from analyses.arms.comparison import Measured
from analyses.arms.kit import Kit
from analyses.arms.limits import SEARCH_ROUNDS, choose, next_multiplier
from analyses.arms.table import Arm
from analyses.settings import Settings

Measure = Callable[[Arm, Any], Measured | None]  # of a policy; None until it has been drawn


def tune(kit: Kit, arms: Sequence[Arm], measure: Measure) -> list[dict[str, Any]]:
    """Fills `kit.chosen`, and returns a row for each setting of the arms that it could choose."""
    settings, sweeps = kit.settings, list[dict[str, Any]]()
    for arm in arms:
        for way in arm.directions if arm.tuned else ():
            policies, kit.chosen[arm.name, way] = arm.policies(kit, way), None
            listed = [own for one in policies for own in _listed(arm, one, settings)]
            if len(listed) == 1:
                kit.chosen[arm.name, way] = listed[0]
                continue
            found = [measure(arm, policy) for policy in listed] or [
                own for one in policies for own in _searched(arm, one, settings.rule, measure)
            ]
            if len(tried := list(filter(None, found))) == len(found):
                best = tried[choose([one.row for one in tried], way, settings.rule)]
                kit.chosen[arm.name, way] = best.policy
                sweeps += [{**one.row, "chosen": one is best} for one in tried]
    return sweeps


def _listed(arm: Arm, policy: Any, settings: Settings) -> Iterator[Any]:
    """The policy at each strength that the settings name."""
    if arm.tuned == "candidates":
        return (replace(policy, candidates=count) for count in sorted(set(settings.candidates)))
    strengths = sorted(set(settings.multipliers or ()))
    return (replace(policy, multiplier=policy.multiplier * own) for own in strengths)


def _searched(arm: Arm, policy: Any, rule: str, measure: Measure) -> Sequence[Measured | None]:
    tried: list[Measured] = []
    for _ in range(SEARCH_ROUNDS):
        strength = next_multiplier([one.row for one in tried], rule)
        if not (found := measure(arm, replace(policy, multiplier=policy.multiplier * strength))):
            return [None]
        tried.append(found)
    return sorted(tried, key=lambda one: abs(one.row["multiplier"] or 0))
