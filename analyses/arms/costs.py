"""What each arm does to another behaviour, such as giving the right answer.

That behaviour has a run of its own inside this one, so its responses are stored and resumed alike.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from analyses.arms.comparison import Measured, rate_of, shift
from analyses.arms.kit import Kit
from analyses.arms.stage import chosen_arms, measure
from analyses.run.results import Values
from analyses.work.opening import open_work
from analyses.work.work import Work
from interp.behaviors import Behavior, load_behavior
from interp.errors import ForelensError
from interp.probing.probes import Probe
from interp.store.digests import digest
from interp.trace import Trace, grade_counts
from steering import FPCG, ForcedAnswers, Policy, Unsteered

# The settings that decide how the model writes, whatever it is asked.
_SHARED = (
    *("revision", "dtype", "seed", "date", "template_args", "temperature", "top_p", "top_k"),
    *("max_tokens", "reasoning_budget", "sentence_cap", "sentence_rule"),
)


def other_behavior(
    work: Work,
    behavior: str | Path | Behavior,
    prompts: str | Path | None,
    count: int | None,
    max_tokens: int | None,
) -> Work:
    if isinstance(behavior, Behavior) and prompts is not None:
        raise ForelensError("A Behavior has its prompts already, so give no others.")
    loaded = behavior if isinstance(behavior, Behavior) else load_behavior(behavior, prompts)
    work.run.require_path("model")
    settings = work.run.settings_with_paths
    shared = settings.model_dump(mode="json", include=set(_SHARED))
    shared |= {} if max_tokens is None else {"max_tokens": max_tokens}
    # A scaffold asks its own behaviour's question, so the other is answered freely.
    shared["format"] = "none" if settings.format == "scaffold" else settings.format
    seen = [(one.id, one.messages, one.tools) for one in loaded.prompts]
    folder = work.run.files.cost_run(digest([loaded.name, seen, shared | {"revision": None}]))
    spare = len({one.group for one in loaded.prompts}) - 2  # a run needs its other two splits
    sizes: dict[str, Any] = {"train": 1, "val": 1, "test": max(1, min(settings.test, spare))}
    sizes |= {} if count is None else {"test": count}
    try:
        return open_work(
            folder,
            settings.model,
            loaded,
            progress=work.progress,
            crew=work.crew,
            **shared,
            **sizes,
        )
    finally:
        work.prepare_again()  # the two runs share their workers


def cost_on(work: Work, other: Work) -> list[dict[str, Any]]:
    """Its rows. They are stored beside those of any other behaviour."""
    name = other.run.manifest.behavior.name

    def compute() -> Values:
        with work.run.reads.paused():
            before = work.run.current("costs")
        kept = [row for row in before.values["costs"] if row["behavior"] != name] if before else []
        return {"costs": kept + _rows(work, other)}

    found = work.result("costs", compute, is_whole=lambda _: False)  # its file may have changed
    return [row for row in found["costs"] if row["behavior"] == name]


def _rows(work: Work, other: Work) -> list[dict[str, Any]]:
    arms, has_reasoning = chosen_arms(Kit(work)), other.run.settings.format != "none"
    policies = [[_elsewhere(one.policy, has_reasoning) for one in own] for own in arms]
    possible = [policy for own in policies for policy in own if policy]
    other.prepare_again()
    try:
        responses = work.run.settings.steer_responses
        plain, *drawn = measure(other, [Unsteered(), *possible], "test", responses)
    finally:
        work.prepare_again()
    traces = {id(policy): one.traces for policy, one in zip(possible, drawn, strict=True)}
    return [_row(other, plain, plain.traces, plain.traces)] + [
        _row(other, own[0], [t for one in moved if one for t in traces[id(one)]], plain.traces)
        for own, moved in zip(arms, policies, strict=True)
    ]


def _elsewhere(policy: Policy, has_reasoning: bool) -> Policy | None:
    """As it acts on another behaviour's prompts. None if it cannot."""
    keeps_to_reasoning = (isinstance(policy, FPCG) and not policy.select_answer) or (
        policy.edit and not policy.edit.acts_on("answer")
    )
    reader = getattr(policy, "probe", None)
    if isinstance(reader, ForcedAnswers) or (keeps_to_reasoning and not has_reasoning):
        return None
    if isinstance(reader, Probe):  # a forced answer would be the other behaviour's, and steer that
        return replace(policy, probe=reader.without_forced_answers())  # type: ignore[type-var]
    return policy


def _row(other: Work, arm: Measured, traces: list[Trace], plain: list[Trace]) -> dict[str, Any]:
    """An ungradable response counts as 0, or an arm that ruins its answers would cost nothing."""
    run, label = other.run, {name: arm.row[name] for name in ("method", "direction", "arm")}  # type: ignore[literal-required]
    row = label | {"behavior": run.manifest.behavior.name, "meaning": run.meaning}
    if not traces:
        return row | {"rate": None, "difference": None, "ungradable": None, "responses": 0}
    change = (
        {} if traces is plain else shift(traces, plain, run.all_prompts, 0).columns("difference")
    )
    counts = grade_counts(traces)
    return row | {
        **rate_of(traces, run.all_prompts, fill=0).columns("rate"),
        "difference": None,
        **change,
        "ungradable": 1 - counts["graded"] / len(traces),
        "cut_off": counts["cut_off"],
        "responses": len(traces),
        "prompts": len({trace.prompt for trace in traces}),
    }
