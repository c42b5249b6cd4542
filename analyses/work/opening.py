"""Opening a run for work. Nothing is stored until all that was asked for has been checked."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from analyses.run import places
from analyses.run.layers import cached_taps
from analyses.run.manifest import BehaviorRecord, Manifest, Splits
from analyses.run.run import Run, holds_run, require_room
from analyses.run.splits import SPLITS, assign_splits
from analyses.settings import DRAWING, Settings, sort_options, validated
from analyses.work import checks
from analyses.work.crew import Crew
from analyses.work.folders import once_for_these_files, with_sae
from analyses.work.grading import Grading, stored_behavior
from analyses.work.imported_behavior import with_behavior
from analyses.work.imported_tokens import tokenize_replies
from analyses.work.planning import can_force, prompts_of
from analyses.work.sources import read_behavior, reread
from analyses.work.work import Work
from interp.behaviors import Behavior, Prompt, about_the_file
from interp.behaviors.hints import is_twin
from interp.errors import ForelensError
from interp.model import load_model
from interp.progress import Progress, default_progress
from interp.text.formats import get_format


def open_work(
    folder: str | Path,
    model: Any = None,
    behavior: str | Path | Behavior | None = None,
    *,
    progress: Progress | None = None,
    crew: Crew | None = None,
    **options: Any,
) -> Work:
    """Start a run in `folder`, or hold what is asked for against the one that is there."""
    progress = progress or default_progress()
    loaded = None
    if model is not None and not isinstance(model, str | Path):
        loaded = load_model(model)
    given = behavior if isinstance(behavior, Behavior) else None
    named = {
        "model": loaded.cfg.model_name if loaded else model,
        "behavior": given.name if given else behavior,
    }
    asked, hardware = sort_options(options | {k: v for k, v in named.items() if v is not None})
    crew = crew or Crew(hardware, loaded, progress)
    opening = _Opening(places.absolute(asked), given, crew, progress)
    run = opening.resume(Run(folder)) if holds_run(folder) or not asked else opening.start(folder)
    work = Work(run, opening.crew, Grading(run, given, opening.crew, progress), progress)
    work.grading.follow_judge()
    tokenize_replies(work)
    work.refresh_views()
    return work


@dataclass(frozen=True)
class _Opening:
    asked: dict[str, Any]
    given: Behavior | None
    crew: Crew
    progress: Progress

    def start(self, folder: str | Path) -> Run:
        require_room(folder)
        return Run.create(folder, *self._new_study(validated(Settings, self.asked)))

    def _new_study(self, settings: Settings) -> tuple[Manifest, Iterable[Prompt]]:
        """Whatever can be checked without the model is checked before it is loaded."""
        if not settings.model or not settings.behavior:
            raise ForelensError(
                "A new run needs a model and a behaviour: give --model and --behavior."
            )
        if settings.format:
            get_format(settings.format)
        checks.check_budget(settings)
        behavior = read_behavior(settings, self.given, url := self.crew.hardware.judge_url)
        _splits(settings, behavior.prompts, Splits())
        described = self.crew.describe(settings)
        settings = settings.model_copy(update={"date": settings.date or date.today()})
        scaffold = behavior.scaffold is not None
        settled = self.crew.hire(settings).settle(settings, behavior.prompts[:100], scaffold)
        settings = settings.model_copy(update=vars(settled) | {"dtype": described.dtype})
        behavior = read_behavior(settings, self.given, url)
        behavior.grader.check()
        record = BehaviorRecord.of(behavior)
        manifest = Manifest(settings=settings, behavior=record, model=described.model)
        once_for_these_files(settings, described.model)
        manifest = self._checked(manifest, behavior.prompts, None)
        self._show_a_prompt(settings, behavior, manifest.splits.train[0])
        return manifest, behavior.prompts

    def _show_a_prompt(self, settings: Settings, behavior: Behavior, id: str) -> None:
        prompt = next(one for one in behavior.prompts if one.id == id)
        seen = self.crew.hire(settings).as_seen(prompt)
        self.progress.show("One prompt, as the model will see it:", seen)
        for note in about_the_file(behavior):
            self.progress.note(note)

    def resume(self, run: Run) -> Run:
        stored, asked = run.settings_with_paths, self.asked
        fixed = Settings.names_in("samples")
        if not run.samples.shards() and any(
            getattr(stored, n) != asked[n] for n in asked if n in fixed
        ):
            # Nothing is lost by starting again, with what the new model or format would settle.
            kept = stored.model_dump(
                exclude={"format", "template_args", "dtype"} if "model" in asked else set()
            )
            restarted = self._new_study(validated(Settings, kept | asked))
            with run.writing():
                if _fixed(restarted[0]) != _fixed(run.manifest):
                    run.samples.set_drafts({})
                run.update(*restarted)
            return run
        is_undrawn = run.imported and not (run.samples.has_drawn or run.samples.drafts())
        checks.check_settings(stored, asked, free=DRAWING if is_undrawn else ())
        if run.imported and asked.get("positives"):
            raise ForelensError("An imported run has the responses that it has, so no --positives.")
        changes = {n: value for n, value in asked.items() if value is not None or n not in fixed}
        changes.pop("template_args", None)
        manifest = run.manifest.model_copy(update={"settings": stored.model_copy(update=changes)})
        named = self.asked.keys() & set(checks.BEHAVIOR_SOURCES)
        url = self.crew.hardware.judge_url
        if run.imported:
            manifest, prompts = with_behavior(run, manifest, named, self.given, url)
        else:
            record, prompts = reread(run, manifest.settings, named, self.given, url, self.progress)
            manifest = manifest.model_copy(update={"behavior": record})
        manifest = self._checked(self._with_model(manifest, stored), prompts, run)
        new_prompts = prompts if prompts != tuple(run.all_prompts.values()) else None
        if manifest != run.manifest or new_prompts:
            run.update(manifest, new_prompts)
        return run

    def _with_model(self, manifest: Manifest, stored: Settings) -> Manifest:
        settings = manifest.settings
        moved = (settings.model, settings.revision) != (stored.model, stored.revision)
        if self.crew.given_model is None and not moved and (manifest.model or not settings.model):
            if manifest.model:
                once_for_these_files(settings, manifest.model, self.crew)
            return manifest
        described = self.crew.describe(settings)
        model = manifest.model or described.model
        checks.check_model(model, described.model)
        if stored.dtype not in (None, described.dtype):
            raise checks.changed("dtype", stored.dtype, described.dtype)
        once_for_these_files(settings, model)
        settings = settings.model_copy(update={"dtype": described.dtype})
        return manifest.model_copy(update={"settings": settings, "model": model})

    def _checked(
        self, manifest: Manifest, prompts: tuple[Prompt, ...], run: Run | None
    ) -> Manifest:
        """With its splits filled and its paths taken out, if the whole study can be done."""
        settings = _with_possible_labels(manifest, prompts, run)
        splits = (
            manifest.splits if manifest.imported else _splits(settings, prompts, manifest.splits)
        )
        if model := manifest.model:
            cached_taps(settings, model.layers)
            manifest = with_sae(manifest, model, run)
        used = {id for split, ids in splits for id in ids[: getattr(settings, split)]}
        grows = run and not used <= {prompt.id for prompt in prompts_of(run)}
        if (self.crew.hired or grows) and not manifest.imported:
            if run and "model" not in self.asked:
                run.require_path("model")
            in_use = [prompt for prompt in prompts if prompt.id in used]
            self.crew.hire(settings).prepare(settings, stored_behavior(manifest.behavior), in_use)
        bare, tokens = places.without_paths(settings)
        places.remember(places.paths_in(settings))
        elsewhere = {n: token for n, token in manifest.places.items() if n not in self.asked}
        changes = {"settings": bare, "places": elsewhere | tokens, "splits": splits}
        return manifest.model_copy(update=changes)


def _fixed(manifest: Manifest) -> object:
    """What decides a response's tokens."""
    settings = manifest.settings.model_dump(include={*Settings.names_in("samples")})
    return settings, manifest.model, manifest.behavior.scaffold


def _with_possible_labels(
    manifest: Manifest, prompts: Iterable[Prompt], run: Run | None
) -> Settings:
    """Forced labels are outcomes where no answer can be forced, and the manifest should say so."""
    settings, behavior = manifest.settings, stored_behavior(manifest.behavior)
    newly_forced = settings.labels == "forced" and not (run and run.settings.labels == "forced")
    if newly_forced and not any(can_force(settings, behavior, one) for one in prompts):
        return settings.model_copy(update={"labels": "outcome"})
    return settings


def _splits(settings: Settings, prompts: tuple[Prompt, ...], assigned: Splits) -> Splits:
    offered = {prompt.id for prompt in prompts}
    kept = {split: [id for id in ids if id in offered] for split, ids in assigned}
    sizes = {split: getattr(settings, split) for split in SPLITS}
    seed = settings.seed if settings.split_seed is None else settings.split_seed
    return Splits(**assign_splits((p for p in prompts if not is_twin(p)), sizes, seed, kept))
