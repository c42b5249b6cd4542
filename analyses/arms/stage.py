"""The steering stage: tune each arm on validation, then report its chosen setting on test."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from analyses.arms.audit import audit_rows
from analyses.arms.comparison import (
    ArmRow,
    Entry,
    Measured,
    Reach,
    arm_row,
    lead_rows,
    spread_rows,
)
from analyses.arms.kit import Kit
from analyses.arms.table import ARMS, Arm, arms_of
from analyses.arms.tuning import tune
from analyses.run.results import Result, Values
from analyses.sentences.branching import Branched
from analyses.work import labelled
from analyses.work.work import Work
from interp.errors import ForelensError
from interp.probing.probes import Probe
from steering import Policy, Unsteered
from steering.continuation import Continuation


def measure(
    work: Work, entries: Sequence[Entry], split: str, responses: int, stage: str = "Steering"
) -> list[Measured]:
    """Each policy beside the unsteered model, on the same prompts, seeds and grader."""
    # Before the work, since a user's policy may change as it runs.
    labels, plain = [entry.label for entry in entries], Unsteered()
    policies = [plain, *(entry.policy for entry in entries)]
    unsteered, *steered = work.steered(policies, split, responses, stage)
    found = []
    for entry, label, traces in zip(entries, labels, steered, strict=True):
        traces = unsteered if label["arm"] == plain.key else traces
        row = arm_row(label, traces, unsteered, work.run.all_prompts, work.run.settings.format)
        found.append(Measured(entry.policy, traces, row))
    return found


def compare(work: Work, policies: Sequence[Policy], split: str, responses: int) -> pd.DataFrame:
    measured = measure(work, list(map(Entry.of, policies)), split, responses)
    frame = pd.DataFrame([one.row for one in measured])
    frame.attrs = {"meaning": work.run.meaning, "format": work.run.settings.format}
    return frame


def branches(work: Work, changes: Sequence[Continuation], rollouts: int) -> list[Branched]:
    """Rollouts from each changed prefix, and from the same prefix untouched."""
    prompts = work.run.all_prompts
    if rollouts < 1:
        raise ForelensError(f"A branch needs at least one rollout, not {rollouts}.")
    if any(change.trace.prompt not in prompts for change in changes):
        raise ForelensError("That response is to a prompt of another run.")
    sides = [side for change in changes for side in (change, change.untouched)]
    drawn = work.drawn(
        [(side, prompts[side.trace.prompt]) for side in sides], rollouts, "Branching"
    )
    return [
        Branched.of(own, own if change.untouched is change else plain)
        for change, own, plain in zip(changes, drawn[::2], drawn[1::2], strict=True)
    ]


def steer(work: Work) -> Values:
    """The stage's results. The probe and vector that they rest on are left in the run folder."""
    run, kit = work.run, Kit(work)

    def holds(result: Result) -> bool:
        return not result.by_earlier_rule and result.values["probe"] == kit.probe.digest

    with work.session():
        found = labelled.stage_result(work, "steering", lambda _: compare_arms(kit), holds)
        if isinstance(kit.probe, Probe):
            labelled.publish(run, kit.probe, run.files.chosen_probe)
        if row := next((r for r in found["steering"] if r["method"].startswith("vector")), None):
            labelled.publish(run, labelled.vector(work, row["layer"]), run.files.chosen_vector)
    return found


def compare_arms(kit: Kit) -> Values:
    work, run = kit.work, kit.work.run
    arms = arms_of(run.settings)

    def on_validation(entries: list[Entry]) -> list[Measured]:
        return measure(work, entries, "val", run.settings.sweep_responses, "Sweeping settings")

    sweeps = tune(kit, arms, on_validation)
    entries = [Entry.of(Unsteered()), *(entry for arm in arms for entry in _entries(kit, arm))]
    plain, *measured = measure(work, entries, "test", run.settings.steer_responses)
    by_arm = {arm: [one for one in measured if one.row["method"] == arm.method] for arm in arms}
    reaches = [
        Reach(arm.method, own[0].traces, own[1].traces)
        for arm, own in by_arm.items()
        if arm.directed and len(own) == 2
    ]
    rows: list[Any] = [plain.row]
    for arm, own in by_arm.items():
        rows += [_pooled(work, own, plain)] if arm.pooled else [one.row for one in own]
    audited = [one for arm, own in by_arm.items() if arm.is_audited(run.settings) for one in own]
    return {
        "probe": kit.probe.digest,
        "steering": rows,
        "steering_spreads": spread_rows(reaches, run.all_prompts),
        "steering_leads": lead_rows(reaches, run.all_prompts),
        "steering_sweeps": sweeps,
        "audit": [row for one in audited for row in audit_rows(work, one)],
        "notes": [
            f"The arm {arm.name} is left out, as the format 'none' marks no reasoning."
            for arm in ARMS
            if arm.name in run.settings.arms and arm not in arms
        ],
    }


def _entries(kit: Kit, arm: Arm) -> list[Entry]:
    return [
        Entry(arm.method, policy)
        for way in arm.directions
        for policy in ([kit.chosen[arm.name, way]] if arm.tuned else arm.policies(kit, way))
    ]


def _pooled(work: Work, each: list[Measured], plain: Measured) -> dict[str, Any]:
    """Several policies as one row, with the standard deviation of their rates."""
    first: ArmRow = each[0].row
    label = {**first, "direction": None, "setting": f"{first['setting']}, {len(each)} vectors"}
    traces = [trace for one in each for trace in one.traces]
    row = arm_row(label, traces, plain.traces, work.run.all_prompts, work.run.settings.format)
    rates = [rate for one in each if (rate := one.row["rate"]) is not None]
    deviation = float(np.std(rates, ddof=1)) if len(rates) > 1 else None
    return {**row, "rates": rates, "spread": deviation}
