"""The steering stage: sweep each method on validation, then report its chosen setting on test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from analyses.audit import audit_rows
from analyses.comparison import arm_row, choose, rate_of, within_limits
from analyses.layers import vector_layers
from interp.run_folder import digest
from interp.trace import Trace
from steering import FPCG, AddVector, BestOfN, Instruction, Policy, ProjectOut, Unsteered, Vector
from steering.policies import DIRECTIONS

if TYPE_CHECKING:
    from analyses.study import Study

CONTROLS = ("random-candidate", "random-vector", "instruction", "best-of-n")
RANDOM_VECTORS = 4


@dataclass(frozen=True)
class Arm:
    method: str
    policy: Policy

    @property
    def label(self) -> dict[str, Any]:
        described = self.policy.describe()
        kept = {
            name: described.get(name)
            for name in ("direction", "setting", "layer", "multiplier", "candidates", "target")
        }
        return {"method": self.method, **kept, "arm": digest(described)}

    @staticmethod
    def of(policy: Policy) -> "Arm":
        return Arm(policy.describe()["method"], policy)


def measure(
    study: "Study", arms: Sequence[Arm], split: str, responses: int
) -> tuple[list[dict[str, Any]], list[list[Trace]]]:
    stage = "Steering" if split == "test" else "Sweeping settings"
    policies = [Unsteered(), *(arm.policy for arm in arms)]
    unsteered, *traces = study.ensure_steered(policies, split, responses, stage)
    rows = [
        arm_row(arm.label, own, unsteered, study.all_prompts)
        for arm, own in zip(arms, traces, strict=True)
    ]
    scaffolded = study.settings.format == "scaffold"
    return [row | {"within_limits": within_limits(row, scaffolded)} for row in rows], traces


def steer(study: "Study") -> dict[str, Any]:
    settings = study.settings
    sweeps = _sweeps(study)
    # A method with one setting has nothing to choose, and spends nothing on validation.
    swept = [arm for options in sweeps.values() if len(options) > 1 for arm in options]
    sweep_rows = measure(study, swept, "val", settings.sweep_responses)[0] if swept else []
    chosen = {}
    for (method, direction), options in sweeps.items():
        own = [
            row for row in sweep_rows if (row["method"], row["direction"]) == (method, direction)
        ]
        place = choose(own, direction, settings.format == "scaffold") if own else 0
        chosen[method, direction] = options[place]
        for number, row in enumerate(own):
            row["chosen"] = number == place

    study.chosen_probe().save(study.folder.file("probe.safetensors"))
    vector: Any = chosen["vector", "toward"].policy
    vector.vector.save(study.folder.file("vector.safetensors"))

    arms = [Arm.of(Unsteered()), *chosen.values(), *_extra_arms(study, chosen)]
    rows, traces = measure(study, arms, "test", settings.steer_responses)
    audited = [
        (arm.label, arm.policy, own)
        for arm, own in zip(arms, traces, strict=True)
        if isinstance(arm.policy, FPCG)
        and (arm.method == "hybrid" or (arm.method == "fpcg" and _wanted(study, "audit")))
    ]
    randoms = [own for arm, own in zip(arms, traces, strict=True) if arm.method == "random-vector"]
    if randoms:
        first = next(row for row in rows if row["method"] == "random-vector")
        rows = [row for row in rows if row["method"] != "random-vector"]
        rows.append(_pooled(study, first, randoms, traces[0]))
    return {
        "steering": rows,
        "steering_sweeps": sweep_rows,
        "audit": [row for audit in audited for row in audit_rows(study, *audit)],
    }


def _wanted(study: "Study", name: str) -> bool:
    asked = study.settings.arms
    return name in asked or "all" in asked or ("controls" in asked and name in CONTROLS)


def _sweeps(study: "Study") -> dict[tuple[str, str], list[Arm]]:
    """The settings to choose among, for each method and direction."""
    settings, probe = study.settings, study.chosen_probe()
    vectors = [study.vector(layer) for layer in vector_layers(settings, study.depth)]
    along: dict[str, tuple[list[Vector], str]] = {"vector": (vectors, "response")}
    if settings.format != "none":  # like for like with FPCG: it cannot push the answer itself
        along["vector-reasoning"] = vectors, "reasoning"
    if _wanted(study, "probe-direction"):
        linear = study.chosen_probe("linear")
        along["probe-direction"] = (
            [study.vector(linear.layer).along(linear.direction, "probe")],
            "response",
        )
    if _wanted(study, "sae-feature"):
        along["sae-feature"] = [study.feature_vector()], "response"
    sweeps = {}
    for direction in DIRECTIONS:
        counts = sorted(set(settings.candidates))
        sweeps["fpcg", direction] = [Arm("fpcg", FPCG(probe, direction, count)) for count in counts]
    for method, (own, scope) in along.items():
        for direction, sign in DIRECTIONS.items():
            sweeps[method, direction] = [
                Arm(method, AddVector(vector, sign * multiplier, scope=scope))
                for vector in own
                for multiplier in sorted(set(settings.multipliers))
            ]
    return sweeps


def _extra_arms(study: "Study", chosen: dict[tuple[str, str], Arm]) -> list[Arm]:
    settings, policies = study.settings, []
    best: dict[tuple[str, str], Any] = {key: arm.policy for key, arm in chosen.items()}
    fpcg, vector = (
        FPCG(study.chosen_probe(), candidates=max(settings.candidates)),
        best["vector", "toward"],
    )
    reply = f"a reply that {study.meaning.partition(' (')[0]}."
    for direction, sign in DIRECTIONS.items():
        own = best["fpcg", direction]
        # On the reasoning where there is one, so that the probe and not the vector decides.
        mild = best.get(("vector-reasoning", direction), best["vector", direction])
        mild = AddVector(mild.vector, sign * min(settings.multipliers), scope=mild.scope)
        extras: dict[str, Policy] = {
            "adaptive": replace(fpcg, direction=direction, adaptive=True),
            "hybrid": replace(own, vector=mild),
            "best-of-n": BestOfN(own.probe, direction, own.candidates),
            "instruction": Instruction(
                f"{'Write' if sign > 0 else 'Do not write'} {reply}", direction
            ),
        }
        policies += [policy for name, policy in extras.items() if _wanted(study, name)]
    order = ["fpcg-adaptive", "hybrid", "best-of-n", "instruction"]
    policies.sort(key=lambda policy: order.index(policy.describe()["method"]))
    if settings.targets:
        aimed = replace(fpcg, probe=study.calibrated_probe())
        policies += [replace(aimed, target=target) for target in settings.targets]
    if _wanted(study, "project-out"):
        policies.append(ProjectOut(vector.vector))
    if _wanted(study, "random-candidate"):
        policies.append(replace(fpcg, at_random=True))
    randoms = range(RANDOM_VECTORS if _wanted(study, "random-vector") else 0)
    return [Arm.of(policy) for policy in policies] + [
        Arm("random-vector", AddVector(vector.vector.random(seed), vector.multiplier))
        for seed in randoms
    ]


def _pooled(
    study: "Study", first: dict[str, Any], arms: list[list[Trace]], unsteered: list[Trace]
) -> dict[str, Any]:
    """The random vectors as one row, with the spread of their rates."""
    rates = [rate for own in arms if (rate := rate_of(own, study.all_prompts).value) is not None]
    label = first | {"direction": None, "setting": f"{first['setting']}, {len(arms)} vectors"}
    row = arm_row(label, [trace for own in arms for trace in own], unsteered, study.all_prompts)
    return row | {
        "within_limits": within_limits(row, study.settings.format == "scaffold"),
        "rates": rates,
        "spread": float(np.std(rates, ddof=1)) if len(rates) > 1 else None,
    }
