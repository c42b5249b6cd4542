"""A behaviour's files are read whenever its run is opened for work, so no edit goes unseen."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from analyses.run import places
from analyses.run.contents import LostPrompts
from analyses.run.manifest import BehaviorRecord
from analyses.run.run import Run
from analyses.settings import LAYOUT, Settings
from analyses.work import checks
from interp.behaviors import Behavior, Prompt, load_behavior
from interp.behaviors.questions import UnusablePrompts
from interp.errors import ForelensError
from interp.progress import Progress
from interp.store.digests import digest
from interp.store.folder import DamagedFile

_FILES = ("behavior", "prompts")
_KEEPS_ITS_PROMPTS = "The prompt file now reads otherwise. The run keeps the prompts it began with."


def read_behavior(settings: Settings, given: Behavior | None, judge_url: str | None) -> Behavior:
    behavior = given or load_behavior(
        settings.behavior or "",
        settings.prompts,
        **settings.model_dump(include={*LAYOUT, "system", "judge", "balance"}),
        judge_url=judge_url,
        scaffolded=settings.format == "scaffold",
    )
    limit = settings.longest_prompt or float("inf")
    short = (prompt for prompt in behavior.prompts if len(prompt.transcript) <= limit)
    return replace(behavior, prompts=tuple(short))


def reread(
    run: Run,
    settings: Settings,
    named: Collection[str],
    given: Behavior | None,
    judge_url: str | None,
    progress: Progress,
) -> tuple[BehaviorRecord, tuple[Prompt, ...]]:
    """The behaviour and its prompts as they are now. `named` are the sources just asked for."""
    old, scaffolded = run.manifest.behavior, settings.format == "scaffold"
    bare = places.without_paths(settings)[0]
    changed = [name for name in named if getattr(bare, name) != getattr(run.settings, name)]
    if (old.grader or {}).get("kind") == "served-judge":
        judge_url = judge_url if "judge" in changed else judge_url or ""
    elif judge_url:
        named = {*named, "judge"}
    if not (named or (old.grader and _files_at_hand(run))):
        return old, tuple(run.all_prompts.values())
    for name in () if given else set(_FILES) - set(named):
        run.require_path(name)
    is_excused = run.manifest.prompts_read_otherwise and not changed
    try:
        behavior = read_behavior(settings, given, judge_url)
    except UnusablePrompts as error:
        if not is_excused:
            raise
        progress.note(f"{_KEEPS_ITS_PROMPTS} A new run would stop: {error}")
        return old, tuple(run.all_prompts.values())
    checks.check_behavior(old, behavior, scaffolded)
    in_use = _in_use(run, behavior)
    if lost := checks.lost_prompt(in_use.values(), behavior, scaffolded):
        if not is_excused:
            raise ForelensError(
                f"The setting {' and '.join(sorted(changed)) or 'prompts'} no longer gives a "
                f"prompt that this run uses: {lost.text[:60]!r}. Put it back, or use a new folder."
            )
        progress.note(_KEEPS_ITS_PROMPTS)
        behavior = replace(behavior, prompts=tuple(run.all_prompts.values()))

    offered = {prompt.id: prompt for prompt in behavior.prompts}
    edited = [dict(offered[id].fields) for id in in_use if offered[id].fields != in_use[id].fields]
    record = BehaviorRecord.of(behavior, digest([old.edition, edited]) if edited else old.edition)
    record = record.model_copy(update={"judge": old.judge})
    # A built-in's default grader may change with a release, and a run keeps the one that it has.
    chosen = given or {"judge", "target"} & set(named) or "behavior" in places.paths_in(settings)
    if old.grader and (not chosen or record.grader == old.renewed().grader):
        is_found = chosen and old.judge_place and record.judge_place
        place = record.judge_place if is_found else old.judge_place
        record = record.model_copy(update={"grader": old.grader, "judge_place": place})
    if record.grading != old.grading:
        behavior.grader.check()
        checks.check_rollouts(run, behavior)
    return record, _regrouped(offered, in_use)


def _files_at_hand(run: Run) -> bool:
    paths = [run.paths.get(name) for name in _FILES if name in run.manifest.places]
    return bool(paths) and all(path and path.is_file() for path in paths)


def _in_use(run: Run, behavior: Behavior) -> dict[str, Prompt]:
    try:
        stored = run.all_prompts
    except LostPrompts:
        run.restore_prompts(behavior.prompts)
        stored = run.all_prompts
    assigned = {id: stored[id] for _, ids in run.manifest.splits for id in ids}
    # One that was never sampled may leave, as one that is too long has to.
    if gone := assigned.keys() - {prompt.id for prompt in behavior.prompts}:
        with suppress(DamagedFile):
            gone -= {one.prompt for kind in ("traces", "steered") for one in run.stored(kind)}
            return {id: prompt for id, prompt in assigned.items() if id not in gone}
    return assigned


def _regrouped(offered: Mapping[str, Prompt], in_use: Mapping[str, Prompt]) -> tuple[Prompt, ...]:
    """A new prompt may join two groups, but a group in use keeps its name, and so its split."""
    names = {offered[id].group: prompt.group for id, prompt in in_use.items()}
    return tuple(
        replace(one, group=in_use[id].group if id in in_use else names.get(one.group, one.group))
        for id, one in offered.items()
    )
