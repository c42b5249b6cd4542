"""The steering stage: tune each arm on validation, then report its chosen setting on test."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analyses.arms.audit import audit_rows, audited
from analyses.arms.bench import Bench
from analyses.arms.comparison import ArmRow, Measured, Reach, arm_row, lead_rows, spread_rows
from analyses.arms.kit import Kit, Undecided
from analyses.arms.table import ARMS, Arm, arms_of
from analyses.arms.tuning import tune
from analyses.run.layers import vector_layers
from analyses.run.records import Steered
from analyses.run.results import Values
from analyses.sentences.branching import Branched
from analyses.settings import Settings, validated
from analyses.work import labelled, planning
from analyses.work.work import Work
from interp.errors import ForelensError
from interp.trace import Trace
from steering import Continuation, Policy, Unsteered


def measure(work: Work, policies: Sequence[Policy], split: str, responses: int) -> list[Measured]:
    with work.session():
        bench = Bench(work)
        entries = list(map(bench.entry, policies))  # first: a user's policy may change as it runs
        found = bench.draw(
            "Steering", lambda: [bench.measure(one, split, responses) for one in entries]
        )
    return list(filter(None, found))


def compare(work: Work, policies: Sequence[Policy], split: str, responses: int) -> pd.DataFrame:
    validated(Settings, {"responses": responses})
    frame = pd.DataFrame([one.row for one in measure(work, policies, split, responses)])
    frame.attrs = {"meaning": work.run.meaning, "format": work.run.settings.format}
    return frame


def branches(work: Work, changes: Sequence[Continuation], rollouts: int) -> list[Branched]:
    """Rollouts from each changed prefix, and from the same prefix untouched."""
    prompts = work.run.all_prompts
    if validated(Settings, {"rollouts": rollouts}).rollouts < 1:
        raise ForelensError(f"A branch needs at least one rollout, not {rollouts}.")
    if any(change.trace.prompt not in prompts for change in changes):
        raise ForelensError("That response is to a prompt of another run.")
    with work.session():
        bench = Bench(work)
        sides = [
            (prompts[side.trace.prompt], bench.entry(side))
            for change in changes
            for side in (change, change.untouched)
        ]
        drawn = bench.draw("Branching", lambda: [bench.to(*side, rollouts) or [] for side in sides])
    return [
        Branched.of(own, own if change.untouched is change else plain)
        for change, own, plain in zip(changes, drawn[::2], drawn[1::2], strict=True)
    ]


def steer(work: Work) -> Values:
    """The stage's results. The probe and vector that they rest on are left in the run folder."""
    run = work.run

    def compared() -> Values:
        labelled.require_responses(work)
        draw_arms(Kit(work))
        return arm_results(Kit(work))  # a new one, so that what it is made from is read again

    def chosen_vector() -> Values:
        labelled.require_responses(work)
        if not any(arm.method.startswith("vector") for arm in arms_of(run.settings)):
            return {"layer": None}
        if len(layers := vector_layers(run.settings, run.model.layers)) > 1:
            rows = work.result("steering", compared)["steering"]
            layers = [row["layer"] for row in rows if row["method"].startswith("vector")]
        labelled.vector(work, layers[0])
        return {"layer": layers[0]}

    with work.session():
        work.result("chosen-vector", chosen_vector)
        found = work.result("steering", compared)
        work.result("chosen-vector", chosen_vector)  # one of an earlier format has lapsed by now
        work.refresh_views(always=True)
    return found


class _Standing(NamedTuple):
    """As far as the responses that are there go."""

    plain: Measured | None
    by_arm: dict[Arm, list[Measured]]
    sweeps: list[dict[str, Any]]


def draw_arms(kit: Kit) -> None:
    """Every arm, direction and split joins one batch as soon as its setting is known."""
    bench, arms = Bench(kit.work), arms_of(kit.settings)
    # All is fitted before the batch starts, with stand-ins for what validation will choose.
    for arm in arms:
        for way in arm.directions:
            kit.chosen[arm.name, way] = arm.policies(kit, way)[0]
    kit.chosen.clear()
    kit.work.refresh_views()
    bench.draw("Steering", lambda: _standing(kit, bench))


def _standing(kit: Kit, bench: Bench) -> _Standing:
    settings, arms = kit.settings, arms_of(kit.settings)

    def on_validation(arm: Arm, policy: Policy) -> Measured | None:
        return bench.measure(bench.entry(policy, arm.method), "val", settings.sweep_responses)

    def on_test(policy: Policy, method: str | None = None) -> Measured | None:
        return bench.measure(bench.entry(policy, method), "test", settings.steer_responses)

    found = _Standing(on_test(Unsteered()), {}, tune(kit, arms, on_validation))
    for arm in arms:
        own = found.by_arm[arm] = []
        for way in arm.directions:
            with suppress(Undecided):
                policies = [kit.choice(arm.name, way)] if arm.tuned else arm.policies(kit, way)
                own += filter(None, [on_test(policy, arm.method) for policy in policies])
    traces, cuts = _audited(found.by_arm, settings)
    bench.lacking += planning.rollouts(bench.run, traces, cuts) if cuts else ()
    return found


def _audited(
    by_arm: dict[Arm, list[Measured]], settings: Settings
) -> tuple[list[Trace], dict[str, list[int]]]:
    """The responses of all audited arms, and their cuts."""
    arms = (one for arm, own in by_arm.items() if arm.is_audited(settings) for one in own)
    chosen, cuts = [pair for one in arms for pair in audited(one, settings)], dict[str, list[int]]()
    for trace, steps in chosen:
        cuts[trace.key] = sorted({*cuts.get(trace.key, ()), *steps})
    return [trace for trace, _ in chosen], cuts


def chosen_arms(kit: Kit) -> list[list[Measured]]:
    """For each row of the comparison but the unsteered one, its policies."""
    by_arm = _standing(kit, Bench(kit.work)).by_arm
    return [
        row for arm, own in by_arm.items() for row in ([own] if arm.pooled else [[x] for x in own])
    ]


def arm_results(kit: Kit) -> Values:
    work, run, bench = kit.work, kit.work.run, Bench(kit.work)
    plain, by_arm, sweeps = _standing(kit, bench)
    assert plain and not bench.lacking
    reaches = [
        Reach(arm.method, own[0].traces, own[1].traces)
        for arm, own in by_arm.items()
        if arm.directed and len(own) == 2
    ]
    rows: list[Any] = [plain.row]
    for arm, own in by_arm.items():
        rows += [_pooled(work, own, plain)] if arm.pooled else [one.row for one in own]
    checked = [one for arm, own in by_arm.items() if arm.is_audited(run.settings) for one in own]
    steered = [one for own in bench.in_use.values() for one in own if isinstance(one, Steered)]
    return {
        "steering": rows,
        "steering_spreads": spread_rows(reaches, run.all_prompts),
        "steering_leads": lead_rows(reaches, run.all_prompts),
        "steering_sweeps": sweeps,
        "audit": [row for one in checked for row in audit_rows(work, one)],
        "steered_tokens": sum(one.tokens_spent for one in steered),
        "audited": _audited(by_arm, run.settings)[1],
        "notes": [
            f"The arm {arm.name} is left out, as the format 'none' marks no reasoning."
            for arm in ARMS
            if arm.name in run.settings.arms and arm not in by_arm
        ],
    }


def _pooled(work: Work, each: list[Measured], plain: Measured) -> dict[str, Any]:
    """Several policies as one row, with the standard deviation of their rates."""
    first: ArmRow = each[0].row
    label = {**first, "direction": None, "setting": f"{first['setting']}, {len(each)} vectors"}
    traces = [trace for one in each for trace in one.traces]
    row = arm_row(label, traces, plain.traces, work.run.all_prompts, work.run.settings.format)
    rates = [rate for one in each if (rate := one.row["rate"]) is not None]
    deviation = float(np.std(rates, ddof=1)) if len(rates) > 1 else None
    return {**row, "rates": rates, "spread": deviation}
