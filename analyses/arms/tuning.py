"""Choosing each arm's setting on validation. All arms take each round together, in one batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from analyses.arms.comparison import Entry, Measured
from analyses.arms.kit import Kit
from analyses.arms.limits import SEARCH_ROUNDS, choose, next_multiplier
from analyses.arms.table import Arm
from analyses.settings import Settings


@dataclass
class _Series:
    """One policy at several strengths."""

    arm: Arm
    policy: Any
    tried: list[Measured] = field(default_factory=list)

    def untried(self, settings: Settings) -> list[Entry]:
        if self.arm.tuned == "candidates":
            counts = sorted(set(settings.candidates))[len(self.tried) :]
            policies = [replace(self.policy, candidates=count) for count in counts]
        else:
            sign = self.policy.multiplier
            policies = [replace(self.policy, multiplier=sign * m) for m in self._next(settings)]
        return [Entry(self.arm.method, policy) for policy in policies]

    def _next(self, settings: Settings) -> list[float]:
        if settings.multipliers:
            return sorted(set(settings.multipliers))[len(self.tried) :]
        rows = [one.row for one in self.tried]
        return [next_multiplier(rows, settings.rule)] if len(rows) < SEARCH_ROUNDS else []


def tune(
    kit: Kit, arms: Sequence[Arm], measure: Callable[[list[Entry]], list[Measured]]
) -> list[dict[str, Any]]:
    """Fills `kit.chosen`, and returns a row for each setting that was tried."""
    settings, groups = kit.settings, {}
    for arm in arms:
        for way in arm.directions if arm.tuned else ():
            own = [_Series(arm, policy) for policy in arm.policies(kit, way)]
            if arm.trials(settings):
                groups[arm.name, way] = own
            else:
                kit.chosen[arm.name, way] = own[0].untried(settings)[0].policy

    every = [series for own in groups.values() for series in own]
    while todo := [(series, entry) for series in every for entry in series.untried(settings)]:
        for (series, _), found in zip(todo, measure([entry for _, entry in todo]), strict=True):
            series.tried.append(found)

    sweeps = []
    for (name, way), own in groups.items():
        tried = [one for series in own for one in sorted(series.tried, key=_strength)]
        best = tried[choose([one.row for one in tried], way, settings.rule)]
        kit.chosen[name, way] = best.policy
        sweeps += [{**one.row, "chosen": one is best} for one in tried]
    return sweeps


def _strength(one: Measured) -> float:
    return abs(one.row["multiplier"] or one.row["candidates"] or 0)
