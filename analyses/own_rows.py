"""A layer sweep and a monitor for any activations, with no run folder."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from analyses.probes.alarms import check_rate
from analyses.probes.folds import CrossValidation, folds_of, telling_parts, without_first_test
from analyses.probes.monitor import held_out_readings, monitored, tried_on
from analyses.probes.sweep import check_request, in_memory
from analyses.probes.trial import Trial
from analyses.report.verdict import verdict
from analyses.shown import LayerSweep, Monitor
from analyses.work.views import alarm_in
from interp.activations import Activations
from interp.arguments import checked
from interp.errors import unknown
from interp.pools import get_pool
from interp.probing.fit import fit_probe
from interp.probing.sae import load_sae
from interp.progress import Progress, default_progress
from interp.stats.scores import PARTS

_UNLISTED = ("activations", "half", "noise_floor")
_FIRST_COLUMNS = ("kind", "target", "layer", "part", "auroc", "auroc_low", "auroc_high", "chosen")


@checked
def sweep(
    activations: Activations,
    layers: Iterable[int] | None = None,
    *,
    sae: str | Path | Sequence[str | Path] = (),
    parts: str | Sequence[str] | None = None,
    architecture: str = "linear",
    seed: int = 0,
    progress: Progress | None = None,
) -> LayerSweep:
    """Prediction, detection and each `sae`'s features, scored by layer on held-out prompts."""
    layers = list(dict.fromkeys(map(int, activations.layers if layers is None else layers)))
    sources = [sae] if isinstance(sae, str | Path) else sae
    width = get_pool(activations.pool).width
    check_request([activations], layers, [architecture])
    d_model = activations.layer(layers[0]).shape[1] // width if sources else 0
    saes = [load_sae(one, activations.model, d_model, hook=activations.hook) for one in sources]
    check_request([activations], layers + [one.layer for one in saes], [architecture])
    parts = [parts] if isinstance(parts, str) else list(parts or telling_parts(activations))
    for part in set(parts) - {*PARTS, "prompt"}:
        raise unknown("part", part, [*PARTS, "prompt"])

    folds = CrossValidation(
        activations, folds_of(activations, seed), parts, seed, progress or default_progress()
    )
    rows = folds.dense(layers, architecture) + [row for one in saes for row in folds.sparse(one)]
    standings = folds.standings()
    found = LayerSweep(_frame(rows))
    found.rivals = _frame(row for row in standings["baselines"] if row["baseline"] not in _UNLISTED)
    found.verdict, found.features = verdict(standings), pd.DataFrame(folds.features)
    found.folds, found.notes = len(folds.folds), folds.notes
    return found


def _frame(rows: Iterable[dict[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(rows)
    unknowns = frame.columns[frame.isna().all()]
    frame = frame.astype(dict.fromkeys(unknowns, float))
    first = [name for name in ("baseline", *_FIRST_COLUMNS) if name in frame]
    return frame[first + [name for name in frame if name not in first]]


@checked
def monitor(
    activations: Activations,
    layer: int | None = None,
    *,
    false_alarms: float = 0.05,
    on: Activations | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Monitor:
    """Fits a probe, by default at the layer that does best on validation, and sets its alarm.

    It is tried on a fifth of the prompts, or else `on` other rows.
    """
    check_rate(false_alarms)
    layers = list(activations.layers if layer is None else [layer])
    check_request([activations] if on is None else [activations, on], layers, ["linear"])
    folds, progress = folds_of(activations, seed), progress or default_progress()
    if len(layers) > 1:  # in folds, since a few validation prompts choose badly
        others = CrossValidation(
            activations, without_first_test(activations, folds), [], seed, progress
        )
        others.dense(layers, "linear")
        layers = [others.best_layer()]
    train, val, test = map(in_memory(activations, layers[0]).select, folds[0])
    probe = fit_probe(train, layers[0], val=val, seed=seed)
    trial = Trial(train, val, test, probe, seed, activations.prompts)
    found = monitored(*held_out_readings(trial, progress), false_alarms)
    probe = replace(probe, alarm=alarm_in(found))
    if on is not None:
        found = tried_on(replace(trial, test=on.pooled(probe.pool, probe.ask or "")), found)
    return Monitor(probe, found)
