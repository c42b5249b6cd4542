"""The behaviour of an imported run, whose grader lets it be resampled and steered."""

from collections.abc import Collection
from dataclasses import replace

from analyses.run.manifest import BehaviorRecord, Manifest
from analyses.run.run import Run
from analyses.work import checks
from interp.behaviors import Behavior, Prompt
from interp.behaviors.cells import Row, UnusableRow
from interp.behaviors.labelled_rows import fields_in
from interp.behaviors.loading import without_prompts
from interp.errors import ForelensError
from interp.trace import agreement


def with_behavior(
    run: Run, manifest: Manifest, named: Collection[str], given: Behavior | None, url: str | None
) -> tuple[Manifest, tuple[Prompt, ...]]:
    """With the behaviour that is `named` or `given`, or its own file as that now is."""
    old, settings, prompts = manifest.behavior, manifest.settings, tuple(run.all_prompts.values())
    path, imported = run.paths.get("behavior"), manifest.imported
    is_asked = "behavior" in named or (run.can_draw and "judge" in named)
    is_at_hand = old.grader and path and path.is_file()
    if not imported or imported.templated or not (is_asked or is_at_hand):
        return manifest, prompts
    if imported.held_as == "sentences":
        raise ForelensError(
            "An earlier release imported this run. To give it a behaviour, import it again."
        )
    if (old.grader or {}).get("kind") == "served-judge" and "judge" not in named:
        url = url or ""
    behavior = without_prompts(
        given or settings.behavior or "", settings.target, settings.judge, url
    )
    record = BehaviorRecord.of(behavior, old.edition)
    if run.can_draw:
        checks.check_behavior(old, behavior, scaffolded=False)
        if record.grader == old.renewed().grader:
            kept = old.model_copy(update={"meaning": record.meaning})
            return manifest.model_copy(update={"behavior": kept}), prompts
    prompts = _with_fields(prompts, behavior, old)
    behavior.grader.check()
    checks.check_rollouts(run, replace(behavior, prompts=prompts))
    by_id = {prompt.id: prompt for prompt in prompts}
    traces = run.samples.as_imported()
    with behavior.grader.loaded():
        agreed = agreement(traces, [by_id[trace.prompt] for trace in traces], behavior.grader)
    imported = imported.model_copy(update={"agreement": agreed})
    return manifest.model_copy(update={"behavior": record, "imported": imported}), prompts


def _with_fields(
    prompts: tuple[Prompt, ...], behavior: Behavior, old: BehaviorRecord
) -> tuple[Prompt, ...]:
    """A run keeps only the columns that its grader read when it was imported."""
    before, now = (
        [(spec or {}).get(name) for name in ("kind", "column")]
        for spec in (old.grader, behavior.grader_spec)
    )
    if before == now:
        return prompts
    try:
        fields = fields_in(Row("The run", {}), behavior.grader)
    except UnusableRow:
        raise ForelensError(
            f"The grader of {behavior.name} reads a column that this run did not keep. Import the "
            "file again, with --behavior."
        ) from None
    return tuple(replace(prompt, fields=fields) for prompt in prompts)
