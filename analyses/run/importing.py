"""A run made of responses that were sampled elsewhere, so that nobody pays for them twice."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

from analyses.run import places
from analyses.run.importers import importer_for, read_source
from analyses.run.importers.source import Source
from analyses.run.manifest import BehaviorRecord, Imported, Manifest, Splits
from analyses.run.run import Run
from analyses.run.splits import SPLITS, dealt_splits
from analyses.settings import DRAWING, Settings, sort_options, validated
from interp.arguments import checked
from interp.behaviors import Behavior
from interp.behaviors.loading import without_prompts
from interp.behaviors.transcripts import Transcripts
from interp.errors import ForelensError
from interp.stats.streams import stream
from interp.text.prompt import Prompt
from interp.trace import Trace, agreement, graded

_MOST_RESAMPLED = 100  # test prompts, as many as a study has by default


@checked
def import_trajectories(
    file: Transcripts,
    folder: str | Path,
    behavior: str | Path | Behavior | None = None,
    *,
    model: str | Path | None = None,
    rollouts: int | None = None,
    **options: Any,
) -> Run:
    """Imports labelled rows, an Inspect log, Thought Anchors traces, or a trajectory file.

    `rollouts` is how many stand behind each measured probability, if not what the file suggests.
    `options` are those of `forelens import`.
    """
    target = Path(folder).expanduser()
    if target.is_file() or any(target.glob("[!.]*")):
        raise ForelensError(f"{target} is not empty. Name a new folder for the run.")
    asked = {name: options.pop(name) for name in ("target", "judge", *DRAWING) if name in options}
    asked = sort_options(asked | {"model": model})[0]
    grading = None
    if importer_for(file).templated:
        options["behavior"] = behavior
    elif behavior is not None:
        grading = options["behavior"] = without_prompts(
            behavior, asked.get("target"), asked.get("judge")
        )
        asked["behavior"] = grading.name if isinstance(behavior, Behavior) else str(behavior)
    source = read_source(file, **options)
    if rollouts and not source.rollouts and not grading:
        raise ForelensError("These responses have only outcomes, so --rollouts needs --behavior.")

    traces, agreed = _graded(source, grading) if grading else (source.traces, None)
    splits = _splits(source.prompts, traces)
    settings = _settings(source, splits, rollouts, places.absolute(asked))
    places.remember(places.paths_in(settings))
    settings, tokens = places.without_paths(settings)
    named = BehaviorRecord(name=source.behavior, meaning=source.meaning, scaffold=None, grader=None)
    manifest = Manifest(
        settings=settings,
        places=tokens,
        behavior=BehaviorRecord.of(grading) if grading else named,
        splits=Splits(**splits),
        imported=Imported(
            file=Path(file).name if isinstance(file, str | Path) else "",
            exact=source.exact,
            templated=source.templated,
            picked=source.picked,
            skipped=dict(source.skipped),
            redacted=source.redacted,
            held_as="sentences" if source.templated else "replies",
            agreement=agreed,
        ),
    )
    return Run.create(folder, manifest, source.prompts, source.traces, traces if grading else ())


def _graded(source: Source, behavior: Behavior) -> tuple[Sequence[Trace], tuple[int, int]]:
    by_id, grader = {prompt.id: prompt for prompt in source.prompts}, behavior.grader
    prompts = [by_id[trace.prompt] for trace in source.traces]
    grader.check()
    with grader.loaded():
        agreed = agreement(source.traces, prompts, grader)
        return graded(source.traces, prompts, grader, labelled=True), agreed


def _splits(prompts: Sequence[Prompt], traces: Sequence[Trace]) -> dict[str, list[str]]:
    groups = {prompt.id: prompt.group for prompt in prompts}
    if len(set(groups.values())) < len(SPLITS):
        return {"train": [], "val": [], "test": list(groups)}
    dealt = dealt_splits([groups[t.prompt] for t in traces], [t.grade for t in traces])
    # Shuffled, since a smaller --train or --test keeps a split's first prompts.
    order = sorted(groups, key=lambda id: stream(0, "order", groups[id]))
    return {split: [id for id in order if groups[id] in own] for split, own in dealt.items()}


def _settings(
    source: Source, splits: dict[str, list[str]], rollouts: int | None, asked: dict[str, Any]
) -> Settings:
    # A split of no prompts stays empty: the file can still be reported, though not probed.
    found: dict[str, Any] = {split: max(1, len(ids)) for split, ids in splits.items()}
    if source.rollouts:
        found |= {"labels": "resampled", "rollouts": rollouts or source.rollouts}
    else:
        found |= {"labels": "outcome"} | ({} if rollouts is None else {"rollouts": rollouts})
        found |= {"resampled": _MOST_RESAMPLED} if found["test"] > _MOST_RESAMPLED else {}
    found |= {
        "forced_answers": False,
        "behavior": source.behavior,
        "format": source.format,
        "date": date.today(),
        "responses": 1 + max(trace.response for trace in source.traces),
    }
    return validated(Settings, found | asked)
