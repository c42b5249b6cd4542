"""Starting a run's manifest, and holding what is asked for now against what it stored."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from datetime import date
from importlib.metadata import version
from math import dist, hypot
from typing import Any

from pydantic import BaseModel, ValidationError

from analyses.settings import Settings
from analyses.splits import SPLITS, assign_splits
from interp.behaviors import Behavior, Prompt, Scaffold, load_behavior
from interp.errors import ForelensError
from interp.formats import detect_format, get_format
from interp.run_folder import FORMAT_VERSION, RunFolder, digest

LIBRARIES = ("forelens", "torch", "transformers", "transformer-lens", "sae-lens", "scikit-learn")
# These say where the behaviour comes from. Moving a file is fine, so its content is what is held.
BEHAVIOR_SOURCES = ("behavior", "prompts", "column", "system", "judge")
_SAME_HOOKS = 0.05  # as a share of their effect, which leaves room for rounding


class _Behavior(BaseModel):
    name: str
    meaning: str
    scaffold: Scaffold | None
    grader: dict[str, Any] | None


class _Model(BaseModel):
    name: str
    revision: str
    template: str
    layers: int
    d_model: int
    hook_effect: list[float] = []


class _Splits(BaseModel):
    train: list[str]
    val: list[str]
    test: list[str]


class _Imported(BaseModel):
    exact: bool


class _Manifest(BaseModel):
    settings: dict[str, Any]
    behavior: _Behavior
    model: _Model | None
    libraries: dict[str, str]
    splits: _Splits
    prompts: str
    imported: _Imported = _Imported(exact=True)


def read_manifest(folder: RunFolder) -> dict[str, Any]:
    manifest = folder.manifest()
    try:
        _Manifest.model_validate(manifest)
    except ValidationError:
        raise folder.damaged_manifest() from None
    return manifest


def behavior_from(settings: Settings, given: Behavior | None = None) -> Behavior:
    behavior = given or load_behavior(
        settings.behavior or "",
        settings.prompts,
        column=settings.column,
        system=settings.system,
        judge=settings.judge,
        scaffolded=settings.format == "scaffold",
    )
    limit = settings.longest_prompt or float("inf")
    return replace(behavior, prompts=tuple(p for p in behavior.prompts if len(p.text) <= limit))


def describe_behavior(behavior: Behavior) -> dict[str, Any]:
    scaffold = behavior.scaffold
    return {
        "name": behavior.name,
        "meaning": behavior.meaning,
        "scaffold": asdict(scaffold) | {"words": list(scaffold.words)} if scaffold else None,
        "grader": behavior.grader_spec,
    }


def describe_model(described: dict[str, Any]) -> dict[str, Any]:
    kept = ("name", "revision", "hub_commit", "hook_effect", "layers", "d_model")
    return {name: described[name] for name in kept} | {"template": digest(described["template"])}


def new_manifest(settings: Settings, behavior: Behavior) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "settings": settings.model_dump(mode="json"),
        "behavior": describe_behavior(behavior),
        "model": None,
        "libraries": {name: version(name) for name in LIBRARIES},
        "splits": {},
    }


def splits_for(
    settings: Settings, prompts: Iterable[Prompt], assigned: dict[str, list[str]]
) -> dict[str, list[str]]:
    sizes = {split: getattr(settings, split) for split in SPLITS}
    return assign_splits(prompts, sizes, settings.seed, assigned)


def settle_defaults(
    settings: Settings, given: Behavior | None, describe: Callable[[], dict[str, Any]]
) -> tuple[Settings, Behavior, dict[str, Any]]:
    """Fill in what only the model can say. Whatever can be checked without it is checked first."""
    if not settings.model or not settings.behavior:
        raise ForelensError("A new run needs a model and a behaviour: give --model and --behavior.")
    if settings.format:
        get_format(settings.format)
    behavior = behavior_from(settings, given)
    splits_for(settings, behavior.prompts, {})
    model = describe()
    detected = detect_format(model["template"], has_scaffold=behavior.scaffold is not None)
    found = {"format": settings.format or detected.name, "dtype": model["dtype"]}
    settings = settings.model_copy(update=found | {"date": settings.date or date.today()})
    return settings, behavior_from(settings, given), model


def refuse_changes(stored: Settings, asked: dict[str, Any]) -> None:
    for name in stored.of_groups("samples"):
        held_by_content = name in BEHAVIOR_SOURCES or name in ("model", "revision")
        unsettled = name == "dtype" and stored.dtype is None  # imported, with no model
        if not (held_by_content or unsettled) and asked.get(name) not in (
            None,
            getattr(stored, name),
        ):
            raise changed(name, getattr(stored, name), asked[name])


def changed(name: str, old: object, new: object) -> ForelensError:
    return ForelensError(
        f"This run was sampled with {name} {old}, so it cannot go on with {name} {new}. "
        "Use a new folder."
    )


def check_model(stored: dict[str, Any], described: dict[str, Any]) -> None:
    found = describe_model(described)
    if found["revision"] != stored["revision"]:
        raise changed("model", *(f"{one['name']} ({one['revision']})" for one in (stored, found)))
    if found["template"] != stored["template"]:
        raise changed("chat template", stored["template"], found["template"])
    before, now = stored.get("hook_effect", []), found["hook_effect"]
    if len(before) != len(now) or dist(before, now) > _SAME_HOOKS * hypot(*before):
        raise ForelensError(
            "The model's hooks do not change its output as they did when this run was sampled. "
            "Put them back as they were, or use a new folder."
        )


def check_behavior(
    manifest: dict[str, Any], in_use: Iterable[Prompt], behavior: Behavior, asked: dict[str, Any]
) -> None:
    """New prompts may join, and the grader may change; what was sampled must stay as it was."""
    old, new = manifest["behavior"], describe_behavior(behavior)
    if new["name"] != old["name"]:
        raise changed("behavior", old["name"], new["name"])
    if manifest["settings"]["format"] == "scaffold" and new["scaffold"] != old["scaffold"]:
        raise changed("scaffold", old["scaffold"], new["scaffold"])
    offered = {prompt.id: prompt for prompt in behavior.prompts}
    if any(offered.get(prompt.id) != prompt for prompt in in_use):
        stored = manifest["settings"]
        names = [name for name in BEHAVIOR_SOURCES if asked.get(name, stored[name]) != stored[name]]
        raise ForelensError(
            f"The setting {' and '.join(names) or 'prompts'} no longer gives the prompts that this "
            "run has sampled. Use a new folder."
        )
