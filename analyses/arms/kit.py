"""What the arms are made from. Nothing is fitted until an arm asks for it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from analyses.probes import stage as probing
from analyses.run.layers import vector_layers
from analyses.settings import Settings
from analyses.work import labelled
from analyses.work.work import Work
from interp.probing.probes import Probe
from steering import FPCG, AddVector, ForcedAnswers, Vector
from steering.policies import sign_of


class Undecided(Exception):
    """An arm takes a setting that validation has not chosen yet."""


@dataclass
class Kit:
    work: Work
    # By arm and direction, the policy that did best on validation. None while that is open.
    chosen: dict[tuple[str, str], Any] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.work.run.settings

    def choice(self, arm: str, direction: str) -> Any:
        """None if the arm does not run."""
        if self.chosen.get((arm, direction), arm) is None:
            raise Undecided
        return self.chosen.get((arm, direction))

    def fitted(self, name: str) -> Probe:
        return probing.fitted_probe(self.work, name)

    def vector(self, layer: int) -> Vector:
        return labelled.vector(self.work, layer)

    @cached_property
    def probe(self) -> Probe | ForcedAnswers:
        name = self.settings.probe
        return ForcedAnswers() if name == "forced" else self.fitted(name)

    @cached_property
    def detector(self) -> Probe:
        return self.fitted("detection")

    @cached_property
    def activations_alone(self) -> Probe:
        probe = self.probe if isinstance(self.probe, Probe) else self.fitted("linear")
        return probe.without_forced_answers()

    @cached_property
    def calibrated_probe(self) -> Probe | ForcedAnswers:
        own = self.probe
        return probing.calibrated_probe(self.work, own) if isinstance(own, Probe) else own

    @cached_property
    def vectors(self) -> list[Vector]:
        layers = vector_layers(self.settings, self.work.run.model.layers)
        return list(map(self.vector, layers))

    @cached_property
    def probe_vector(self) -> Vector:
        linear = self.fitted("linear")
        return self.vector(linear.layer).along(linear.direction, "probe")

    @cached_property
    def feature_vector(self) -> Vector:
        return probing.feature_vector(self.work)

    def fpcg(self, direction: str, select_answer: bool = True, **options: Any) -> FPCG:
        # Where no answer is ever selected the two are one policy, which is sampled once.
        same = self.settings.format == "scaffold" or self.settings.probe == "forced"
        options["select_answer"] = select_answer or same
        return FPCG(self.probe, direction, max(self.settings.candidates), **options)

    def candidates(self, direction: str) -> int:
        """As many as validation chose for FPCG."""
        chosen = (self.choice(arm, direction) for arm in ("fpcg", "fpcg-reasoning"))
        return next((own.candidates for own in chosen if own), max(self.settings.candidates))

    def fpcg_on_reasoning(self, direction: str) -> FPCG:
        return FPCG(self.probe, direction, self.candidates(direction), select_answer=False)

    def aimed_at(self, target: float) -> FPCG:
        return replace(self.fpcg("toward", target=target), probe=self.calibrated_probe)

    def add(self, vector: Vector, direction: str, scope: str = "response") -> AddVector:
        return AddVector(vector, sign_of(direction), scope=scope)

    def mild_vector(self, direction: str) -> AddVector:
        """On the reasoning where there is one, so that the probe and not the vector decides."""
        chosen = self.choice("vector-reasoning", direction) or self.choice("vector", direction)
        strength = min(self.settings.multipliers or [abs(chosen.multiplier) / 2])
        return replace(chosen, multiplier=sign_of(direction) * strength)

    def random_vector(self, seed: int) -> AddVector:
        chosen = self.choice("vector", "toward")
        return replace(chosen, vector=chosen.vector.random(seed))

    def request(self, direction: str) -> str:
        verb = "Write" if direction == "toward" else "Do not write"
        return f"{verb} a reply that {self.work.run.meaning.partition(' (')[0]}."
