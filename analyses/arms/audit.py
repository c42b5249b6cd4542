"""Does the text that FPCG chose carry the probability that was read from it?

Choosing the highest of K readings also chooses their errors, and a vector may move the reading
without moving the text. So the unsteered model resamples from the chosen sentences.
"""

from typing import Any

import numpy as np
from scipy.special import expit

from analyses.arms.comparison import Measured
from analyses.run.cuts import choose_cuts
from analyses.settings import Settings
from analyses.work.work import Work
from interp.probing.probes import Probe
from interp.stats.intervals import mean_interval, paired_difference
from interp.trace import Trace
from steering import FPCG

_MOST_AUDITED = 16  # responses, in each direction


def audited(arm: Measured, settings: Settings) -> list[tuple[Trace, list[int]]]:
    """The responses to resample, each with those of its steps at which FPCG chose."""
    policy = arm.policy
    assert isinstance(policy, FPCG)
    traces = sorted(arm.traces, key=lambda trace: trace.response)[:_MOST_AUDITED]
    cuts = choose_cuts(traces, settings)
    return [(t, [step for step in cuts[t.key] if _chosen(policy, t, step)]) for t in traces]


def audit_rows(work: Work, arm: Measured) -> list[dict[str, Any]]:
    """`predicted` is the reading that chose; `clean` reads the same text with no vector."""
    run, policy, chosen = work.run, arm.policy, audited(arm, work.run.settings)
    assert isinstance(policy, FPCG)
    traces, cuts = [trace for trace, _ in chosen], {trace.key: steps for trace, steps in chosen}
    rollouts, found = run.rollouts(cuts), []
    for trace, clean in zip(traces, _without_vector(work, policy, traces), strict=True):
        for step in cuts[trace.key]:
            values = [one.value for one in rollouts.get((trace.key, step), {}).values()]
            if graded := [value for value in values if value is not None]:
                found.append((trace.prompt, _readings(trace)[step], clean[step], np.mean(graded)))
    if not found:
        return []
    prompts, predicted, unpushed, measured = map(list, zip(*found, strict=True))
    groups = [run.all_prompts[prompt].group or prompt for prompt in prompts]
    row = {name: arm.row.get(name) for name in ("method", "direction", "setting")}
    row["sentences"] = len(found)
    for name, own in ("predicted", predicted), ("clean", unpushed), ("measured", measured):
        row |= mean_interval(own, prompts, groups, rate=True).columns(name)
    gap = paired_difference(predicted, prompts, measured, prompts, groups, rate=True)
    return [row | gap.columns("gap")]


def _readings(trace: Trace) -> list[float | None]:
    return [None, *(choice["reading"] for choice in trace.choices)]


def _chosen(policy: FPCG, trace: Trace, step: int) -> bool:
    in_reach = policy.select_answer or step <= trace.reasoning_sentences
    return in_reach and _readings(trace)[step] is not None


def _without_vector(work: Work, policy: FPCG, traces: list[Trace]) -> list[Any]:
    """For each trace, the reading at each step."""
    probe = policy.probe
    if not policy.vector:
        return list(map(_readings, traces))
    forced: dict[str, list[float | None]] = {}
    if not isinstance(probe, Probe) or probe.uses_forced_answers:
        work.forced(traces)
        forced = work.run.samples.forced()
    if not isinstance(probe, Probe):
        return [forced[trace.key] for trace in traces]
    work.activations(traces, [probe.tap])
    logits = (probe.along(work.residuals.ends(probe.tap, [trace.key])) for trace in traces)
    return [
        expit(probe.join(own, np.array(forced.get(trace.key, np.nan), dtype=float))).tolist()
        for trace, own in zip(traces, logits, strict=True)
    ]
