"""Every arm of the steering comparison. `--arms`, the tables, the figures and the dry run follow.

`--help` reads this module, so policies are named as `steering.X`, which loads torch on use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Literal

import steering
from analyses.settings import Settings
from interp.errors import unknown

if TYPE_CHECKING:
    from analyses.arms.kit import Kit

RANDOM_VECTORS = 4
OPENING_SENTENCES = 4


@dataclass(frozen=True)
class Arm:
    name: str
    about: str
    policies: Callable[[Kit, str], Sequence[steering.Policy]]  # for a direction
    _: KW_ONLY
    # "usual" arms run unless some of them are named. The others are asked for by name, by "all",
    # or as "controls".
    kind: Literal["usual", "extra", "control"] = "extra"
    # The setting that validation tunes. Only the best policy is then reported, and else each one.
    tuned: Literal["candidates", "multiplier"] | None = None
    needs: str | None = None  # a setting without which it has no policy
    directed: bool = True  # it runs both toward and away
    pooled: bool = False  # its policies share one row
    needs_reasoning: bool = False
    audited: Literal["always", "on request"] | None = None
    rivals: tuple[str, ...] = ()  # the report compares it with the first of these that ran
    builds_on: tuple[str, ...] = ()  # arms whose chosen settings it takes
    reported_as: str = ""

    @property
    def method(self) -> str:
        return self.reported_as or self.name

    @property
    def directions(self) -> tuple[str, ...]:
        return ("toward", "away") if self.directed else ("toward",)

    def asked_for(self, settings: Settings) -> bool:
        names = {self.name, "all", *(["controls"] if self.kind == "control" else [])}
        usual = self.kind == "usual" and (self.name not in USUAL or not USUAL & {*settings.arms})
        needed = any(self.name in arm.builds_on and arm.runs(settings) for arm in ARMS)
        possible = not self.needs or bool(getattr(settings, self.needs))
        return possible and (usual or needed or not names.isdisjoint(settings.arms))

    def runs(self, settings: Settings) -> bool:
        return self.asked_for(settings) and not (self.needs_reasoning and settings.format == "none")

    def is_audited(self, settings: Settings) -> bool:
        requested = not {"audit", "all"}.isdisjoint(settings.arms)
        return self.audited == "always" or (self.audited == "on request" and requested)


# An arm comes after those that it builds on.
ARMS = (
    Arm(
        "fpcg",
        "keeps the best of K next sentences, by the probe",
        lambda kit, way: [kit.fpcg(way)],
        kind="usual",
        tuned="candidates",
        audited="on request",
    ),
    Arm(
        "fpcg-reasoning",
        "FPCG that leaves the answer alone",
        lambda kit, way: [kit.fpcg(way, select_answer=False)],
        tuned="candidates",
        needs_reasoning=True,
        audited="on request",
    ),
    Arm(
        "fpcg-detection",
        "FPCG on the reasoning, by the detection probe",
        lambda kit, way: [replace(kit.fpcg_on_reasoning(way), probe=kit.detector)],
        needs_reasoning=True,
        rivals=("fpcg-reasoning", "fpcg"),
    ),
    Arm(
        "fpcg-activations",
        "FPCG on the reasoning, by the probe without the forced answer",
        lambda kit, way: [replace(kit.fpcg_on_reasoning(way), probe=kit.activations_alone)],
        needs_reasoning=True,
        rivals=("fpcg-reasoning", "fpcg"),
    ),
    Arm(
        "fpcg-opening",
        f"FPCG in the first {OPENING_SENTENCES} sentences of the reasoning only",
        lambda kit, way: [replace(kit.fpcg_on_reasoning(way), sentences=OPENING_SENTENCES)],
        needs_reasoning=True,
    ),
    Arm(
        "vector",
        "adds the difference in means at each generated token",
        lambda kit, way: [kit.add(vector, way) for vector in kit.vectors],
        kind="usual",
        tuned="multiplier",
        rivals=("fpcg", "fpcg-reasoning"),
    ),
    Arm(
        "vector-reasoning",
        "the vector on the reasoning alone, so that it cannot push the answer's word",
        lambda kit, way: [kit.add(vector, way, "reasoning") for vector in kit.vectors],
        kind="usual",
        tuned="multiplier",
        needs_reasoning=True,
        rivals=("fpcg-reasoning", "fpcg"),
    ),
    Arm(
        "probe-direction",
        "a vector along the linear prediction probe",
        lambda kit, way: [kit.add(kit.probe_vector, way)],
        tuned="multiplier",
    ),
    Arm(
        "sae-feature",
        "a vector along the SAE feature that predicts best",
        lambda kit, way: [kit.add(kit.feature_vector, way)],
        tuned="multiplier",
    ),
    Arm(
        "adaptive",
        "FPCG that draws more candidates only where they disagree",
        lambda kit, way: [kit.fpcg(way, adaptive=True)],
        reported_as="fpcg-adaptive",
    ),
    Arm(
        "adaptive-reasoning",
        "adaptive FPCG that leaves the answer alone",
        lambda kit, way: [kit.fpcg(way, adaptive=True, select_answer=False)],
        needs_reasoning=True,
    ),
    Arm(
        "hybrid",
        "FPCG on candidates drawn under half the chosen vector, or the least of --multipliers",
        lambda kit, way: [replace(kit.choice("fpcg", way), vector=kit.mild_vector(way))],
        audited="always",
        builds_on=("fpcg", "vector"),
    ),
    Arm(
        "best-of-n",
        "the best of K whole responses, by the probe",
        lambda kit, way: [steering.BestOfN(kit.probe, way, kit.candidates(way))],
        kind="control",
    ),
    Arm(
        "instruction",
        "asks for the behaviour, or against it, in the prompt",
        lambda kit, way: [steering.Instruction(kit.request(way), way)],
        kind="control",
    ),
    Arm(
        "fpcg-target",
        "FPCG aimed at each of --targets",
        lambda kit, _: [kit.aimed_at(target) for target in kit.settings.targets],
        kind="usual",
        needs="targets",
        directed=False,
    ),
    Arm(
        "project-out",
        "removes the component along the vector",
        lambda kit, way: [steering.ProjectOut(kit.choice("vector", way).vector)],
        directed=False,
        builds_on=("vector",),
    ),
    Arm(
        "random-candidate",
        "FPCG that keeps any candidate",
        lambda kit, way: [kit.fpcg(way, at_random=True)],
        kind="control",
        directed=False,
    ),
    Arm(
        "random-vector",
        f"{RANDOM_VECTORS} random vectors as strong as the chosen one",
        lambda kit, _: [kit.random_vector(seed) for seed in range(RANDOM_VECTORS)],
        kind="control",
        directed=False,
        pooled=True,
        builds_on=("vector",),
    ),
)
USUAL = {arm.name for arm in ARMS if arm.kind == "usual" and arm.directed}


def choices() -> dict[str, str]:
    """What `--arms` takes, each with its help."""
    controls = ", ".join(arm.name for arm in ARMS if arm.kind == "control")
    return {arm.name: arm.about for arm in ARMS if arm.kind != "usual" or arm.directed} | {
        "audit": "resamples the sentences that FPCG chose, in up to 16 responses each way",
        "controls": controls,
        "all": "all of these",
    }


def check_arms(names: Iterable[str]) -> None:
    for name in names:
        if name not in choices():
            raise unknown("arm", name, choices())


def arms_of(settings: Settings) -> list[Arm]:
    check_arms(settings.arms)
    return [arm for arm in ARMS if arm.runs(settings)]
