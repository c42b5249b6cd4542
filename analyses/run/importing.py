"""A run made of responses that were sampled elsewhere, so that nobody pays for them twice."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

from analyses.run import places
from analyses.run.importers import read_source
from analyses.run.manifest import BehaviorRecord, Imported, Manifest, Splits
from analyses.run.run import Run
from analyses.run.splits import assign_splits
from analyses.settings import Settings, validated
from interp.arguments import checked
from interp.errors import ForelensError
from interp.text.prompt import Prompt

_HELD_OUT_SHARE = 0.2


@checked
def import_trajectories(
    file: str | Path,
    folder: str | Path,
    behavior: str | None = None,
    *,
    model: str | None = None,
    rollouts: int | None = None,
    scorer: str | None = None,
    format: str | None = None,
    split_alike: bool | None = None,
) -> Run:
    """Imports an Inspect log, a folder of Thought Anchors traces, or a trajectory file.

    `rollouts` is how many stand behind each measured probability, if not what the file suggests.
    """
    target = Path(folder).expanduser()
    if target.is_file() or any(target.glob("[!.]*")):
        raise ForelensError(f"{target} is not empty. Name a new folder for the run.")
    source = read_source(
        file, behavior=behavior, scorer=scorer, format=format, split_alike=split_alike
    )
    if rollouts and not source.rollouts:
        raise ForelensError(f"{file} has only outcomes, so it takes no --rollouts.")
    splits = _splits(source.prompts)
    # A split of no prompts stays empty: the file can still be reported, though not probed.
    sizes = {split: max(1, len(ids)) for split, ids in splits.items()}
    measured = {"rollouts": rollouts or source.rollouts, "labels": "resampled"}
    settings = validated(
        Settings,
        sizes
        | (measured if source.rollouts else {"labels": "outcome"})
        | {
            **places.absolute({"model": model}),
            "forced_answers": False,
            "behavior": source.behavior,
            "format": source.format,
            "date": date.today(),
            "responses": 1 + max(trace.response for trace in source.traces),
        },
    )
    places.remember(places.paths_in(settings))
    settings, tokens = places.without_paths(settings)
    manifest = Manifest(
        settings=settings,
        places=tokens,
        behavior=BehaviorRecord(
            name=source.behavior, meaning=source.meaning, scaffold=None, grader=None
        ),
        splits=Splits(**splits),
        imported=Imported(
            file=Path(file).name,
            exact=source.exact,
            templated=source.templated,
            picked=source.picked,
            skipped=dict(source.skipped),
            redacted=source.redacted,
        ),
    )
    return Run.create(folder, manifest, source.prompts, source.traces)


def _splits(prompts: Sequence[Prompt]) -> dict[str, list[str]]:
    groups = len({prompt.group for prompt in prompts})
    held_out = max(1, round(groups * _HELD_OUT_SHARE))
    if groups < 3:
        return {"train": [], "val": [], "test": [prompt.id for prompt in prompts]}
    splits = assign_splits(prompts, {"train": 1, "val": held_out, "test": held_out}, 0, {})
    held = {*splits["val"], *splits["test"]}
    return splits | {"train": [prompt.id for prompt in prompts if prompt.id not in held]}
