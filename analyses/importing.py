"""A run made from published trajectories, so that nobody repeats their resampling."""

from dataclasses import asdict
from datetime import date
from pathlib import Path

import numpy as np

from analyses.manifest import new_manifest, splits_for
from analyses.run import Run, as_record
from analyses.settings import Settings, validated
from interp.behaviors import BUILTIN, Behavior, Prompt
from interp.errors import ForelensError, unknown
from interp.formats import get_format
from interp.published import PublishedPrompt, PublishedResponse, read_trajectories
from interp.run_folder import MANIFEST, RunFolder, digest
from interp.trace import Trace

_HELD_OUT_SHARE = 0.2


def import_trajectories(
    file: str | Path,
    folder: str | Path,
    behavior: str,
    *,
    model: str | None = None,
    rollouts: int | None = None,
) -> Run:
    """`rollouts` is how many stand behind each probability; by default 10 or 30, whichever fits."""
    if behavior not in BUILTIN:
        raise unknown("behaviour", behavior, BUILTIN)
    target = RunFolder(folder)
    if target.path.is_file() or any(target.path.glob("[!.]*")):
        raise ForelensError(f"{target.path} is not empty. Name a new folder for the run.")
    published = read_trajectories(file)
    prompts = tuple(
        Prompt(digest([place, one.text]), one.text, group=digest(sorted(one.text.split())))
        for place, one in enumerate(published)
    )
    traces = [
        _trace(prompt.id, number, response)
        for prompt, one in zip(prompts, published, strict=True)
        for number, response in enumerate(one.responses)
    ]
    responses = [response for one in published for response in one.responses]
    splits = _splits(prompts)
    # A split of no prompts stays empty: the file can still be reported, though not probed.
    sizes = {split: max(1, len(ids)) for split, ids in splits.items()}
    settings = validated(
        Settings,
        sizes
        | {
            "model": model,
            "behavior": behavior,
            "format": responses[0].format,
            "date": date.today(),
            "responses": max(len(one.responses) for one in published),
            "rollouts": rollouts or _rollouts_behind(published),
            "labels": "resampled",
        },
    )
    described = Behavior(behavior, BUILTIN[behavior].meaning, prompts, BUILTIN[behavior].grader)
    manifest = new_manifest(settings, described) | {
        "splits": splits,
        "imported": {"file": Path(file).name, "exact": all(one.exact for one in responses)},
    }
    with target.writing():
        manifest["prompts"] = target.add_part("prompts", map(asdict, prompts)).stem
        target.add_part("traces", map(as_record, traces))
        target.write_json(manifest, MANIFEST)
    return Run(folder)


def _splits(prompts: tuple[Prompt, ...]) -> dict[str, list[str]]:
    groups = len({prompt.group for prompt in prompts})
    held_out = max(1, round(groups * _HELD_OUT_SHARE))
    if groups < 3:
        return {"train": [], "val": [], "test": [prompt.id for prompt in prompts]}
    splits = splits_for(Settings(train=1, val=held_out, test=held_out), prompts, {})
    held = {*splits["val"], *splits["test"]}
    return splits | {"train": [prompt.id for prompt in prompts if prompt.id not in held]}


def _trace(prompt: str, number: int, response: PublishedResponse) -> Trace:
    last, start = response.probabilities[-1], response.answer_start
    answer = None if start is None else get_format(response.format).answer(response.text)
    return Trace(
        prompt=prompt,
        response=number,
        prompt_ids=[],
        response_ids=[],
        ends=[],
        sentences=response.sentences,
        answer_start=None,
        answer=answer,
        ended="length" if answer is None else "end",
        tokens_spent=0,
        # The file keeps no grade, but the probability after the last sentence is one.
        grade=None if answer is None else int(last > 0.5),
        published={
            "measured": response.probabilities,
            "predicted": response.predicted,
            "reasoning_sentences": len(response.sentences) if start is None else start,
        },
    )


def _rollouts_behind(published: list[PublishedPrompt]) -> int:
    measured = np.array(
        [p for one in published for r in one.responses for p in r.probabilities[1:]]
    )
    between = measured[(measured > 0) & (measured < 1)]
    tenths = np.isclose(between * 10, np.round(between * 10), atol=1e-3)
    return 30 if len(between) and tenths.mean() < 0.5 else 10
