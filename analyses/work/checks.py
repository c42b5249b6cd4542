"""Holding what is asked for now against what a run was sampled with."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from math import dist, hypot
from typing import Any

from analyses.run.manifest import BehaviorRecord, ModelRecord
from analyses.run.run import Run
from analyses.settings import LAYOUT, Settings
from interp.behaviors import Behavior
from interp.errors import ForelensError
from interp.site import same_weights
from interp.text.prompt import Prompt

# These say where the behaviour comes from. Moving a file is fine, so its content is what is held.
BEHAVIOR_SOURCES = ("behavior", "prompts", *LAYOUT, "system", "balance", "judge", "longest_prompt")
_HELD_BY_CONTENT = (*BEHAVIOR_SOURCES, "model", "revision")
_SAME_HOOKS = 0.05  # as a share of their effect, which leaves room for rounding


def changed(name: str, old: object, new: object) -> ForelensError:
    return ForelensError(
        f"This run was sampled with {name} {old}, so it cannot go on with {name} {new}. "
        "Use a new folder."
    )


def check_settings(stored: Settings, asked: dict[str, Any], free: Collection[str] = ()) -> None:
    for name in Settings.names_in("samples"):
        unsettled = name == "dtype" and stored.dtype is None  # imported, with no model
        old = getattr(stored, name)
        if name == "template_args" and (asked.get(name) or {}).items() <= (old or {}).items():
            continue  # the run may have added those that switch reasoning on
        if not (name in (*_HELD_BY_CONTENT, *free) or unsettled) and asked.get(name) not in (
            None,
            old,
        ):
            raise changed(name, old, asked[name])


def check_budget(settings: Settings, closing_tokens: int = 0) -> None:
    budget = settings.reasoning_budget
    if budget and budget + closing_tokens >= settings.max_tokens:
        closing = f" and the {closing_tokens} that close it" if closing_tokens else ""
        raise ForelensError(
            f"A --reasoning-budget of {budget} tokens{closing} would leave no room for an answer "
            f"in --max-tokens {settings.max_tokens}. Raise that, or lower the budget."
        )


def check_files(stored: ModelRecord, found: ModelRecord) -> None:
    if not same_weights(found.revision, stored.revision):
        raise changed("model", *(f"{one.name} ({one.revision})" for one in (stored, found)))
    if found.template != stored.template:
        raise changed("chat template", stored.template, found.template)
    if stored.tokenizer not in ("", found.tokenizer):
        raise changed("tokenizer", stored.tokenizer, found.tokenizer)


def check_model(stored: ModelRecord, found: ModelRecord) -> None:
    check_files(stored, found)
    before, now = stored.hook_effect, found.hook_effect
    if len(before) != len(now) or dist(before, now) > _SAME_HOOKS * hypot(*before):
        raise ForelensError(
            "The model's hooks do not change its output as they did when this run was sampled. "
            "Put them back as they were, or use a new folder."
        )


def check_behavior(old: BehaviorRecord, new: Behavior, scaffolded: bool) -> None:
    if new.name != old.name:
        raise changed("behavior", old.name, new.name)
    if scaffolded and new.scaffold != old.scaffold:
        raise changed("scaffold", old.scaffold, new.scaffold)


def lost_prompt(in_use: Iterable[Prompt], new: Behavior, scaffolded: bool) -> Prompt | None:
    """One that the model would no longer see as it did. New prompts may join."""
    offered = {prompt.id: prompt for prompt in new.prompts}
    for prompt in in_use:
        now = offered.get(prompt.id)
        # A prompt's fields order a scaffold's two words. Otherwise only the grader reads them.
        fields = now.fields if now and not scaffolded else prompt.fields
        if now is None or now != replace(prompt, group=now.group, fields=fields):
            return prompt
    return None


def check_rollouts(run: Run, new: Behavior) -> None:
    prompts = {prompt.id: prompt for prompt in new.prompts}
    for rollout in run.stored("rollouts"):
        prompt = prompts[rollout.prompt]
        if rollout.ended == "settled" and not new.grader.settled(prompt, rollout.answer):
            raise ForelensError(
                "The run's rollouts stopped as soon as its grader was sure, too early for this "
                f"one. To draw them again, remove the folder rollouts from {run.path}."
            )
