"""What probes and vectors are fitted on: a split's residuals, with their labels."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from torch import Tensor

from analyses.run.run import Run
from analyses.run.splits import SPLITS
from analyses.work.views import vector_file
from analyses.work.work import Work
from interp.activations import Activations
from interp.errors import ForelensError
from interp.pools import get_pool
from interp.prefixes import stated_columns, tokens_written
from interp.probing.labels import with_labels
from interp.site import Tap, check_hook
from interp.trace import grade_counts
from steering.vectors import Vector, difference_in_means


def sample(work: Work, splits: Sequence[str] = SPLITS) -> None:
    """The splits' responses, and all that labels them."""
    with work.session(), work.run.reads.paused():
        traces = work.traces(*splits)
        work.forced(work.run.stored_traces(*filter(work.run.settings.forces, splits)))
        work.rollouts(traces, {k: v for split in splits for k, v in work.run.cuts(split).items()})


def activations(
    work: Work,
    split: str,
    layers: Iterable[int] | None = None,
    hook: str | None = None,
    pool: str | None = None,
    ask: str | None = None,
) -> Activations:
    """Labelled activations of each sentence. Test labels are plain resampled means.

    Without `layers`, any layer can be asked of the result, and is read when it is.
    `hook`, `pool` and `ask` are the run's unless they are given.
    """
    run = work.run
    chosen = tuple(range(run.model.layers) if layers is None else map(int, layers))
    hook, pool = hook or run.settings.hook, pool or run.settings.pool
    check_hook(hook)
    ask = run.settings.ask if ask is None else ask
    taps = [get_pool(pool).tap(layer, hook, ask) for layer in chosen]
    with work.session():
        sample(work, [split])
        if not (traces := run.stored_traces(split)):
            raise ForelensError(f"This run has no {split} prompts.")
        if layers is not None:
            work.activations(traces, taps)
        rows = run.rows(split).assign(**work.undamaged(lambda: statements(work, split)))
    rows = rows.assign(written=tokens_written(traces) if traces[0].prompt_ids else np.nan)
    keys = [trace.key for trace in traces]
    missed: list[Tap] = []

    def read(tap: Tap) -> Tensor:
        if not work.residuals.held(tap).keys() >= set(keys):
            # A second miss suggests a loop over layers, and one pass reads them all.
            wanted = chosen if missed else [tap.layer]
            work.activations(traces, [tap._replace(layer=layer) for layer in wanted])
            missed.append(tap)
        return work.residuals.ends(tap, keys)

    way = "resampled" if split == "test" else run.settings.labels
    place = pool, hook, ask or None
    return with_labels(
        Activations(rows, chosen, run.model.id, read, *place, prompts=run.all_prompts), way
    )


def statements(work: Work, split: str) -> dict[str, np.ndarray]:
    return stated_columns(work.run.stored_traces(split), work.grading.stated(split))


def vector(work: Work, layer: int) -> Vector:
    """The difference in means over the training responses' answer tokens."""
    run = work.run
    with work.session():
        graded = [trace for trace in work.traces("train") if trace.grade is not None]
        require_both_classes(run, [trace.grade for trace in graded])
        # Kept, because one that differed by rounding would make every steered arm a new one.
        path = vector_file(run, layer)
        with suppress(ForelensError):
            return Vector.load(path)
        work.activations(graded, [Tap(layer)])
        found = difference_in_means(
            run.model.id.site(layer),
            work.residuals.answer_sums(Tap(layer), [trace.key for trace in graded]),
            [len(trace.answer_positions) for trace in work.tokenized(graded)],
            [trace.grade or 0 for trace in graded],
        )
        with run.writing():
            found.save(path)
        return found


def require_responses(work: Work) -> None:
    """Every split's, in one batch. They must be of both classes."""
    with work.run.reads.paused():
        work.traces(*SPLITS)
        require_both_classes(work.run, [trace.value for trace in work.run.stored_traces("train")])


def require_both_classes(run: Run, values: Sequence[float | None]) -> None:
    seen = {value for value in values if value is not None}
    kept = f"The samples are kept: see forelens report {run.path}"
    counts = grade_counts(run.stored_traces("train"))
    if not seen:
        raise ForelensError(
            f"Nothing is gradable: {counts['cut_off']} training responses were cut off and "
            f"{counts['unparseable']} unparseable. Check --max-tokens and --format. {kept}"
        )
    if len(seen) == 1:
        if counts["cut_off"]:
            kept = f"{counts['cut_off']} more were cut off at --max-tokens. {kept}"
        raise ForelensError(
            f"One class only: every graded training response is {seen.pop():g}, where 1 means "
            f"that the model {run.meaning}. A probe needs both. {kept}"
        )
