"""The probe and feature stages of a study, and the probes that they leave for steering."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import cast

import numpy as np
import pandas as pd

from analyses.geometry import cosine_rows, transfer_rows
from analyses.probes.assessment import Assessment, assess
from analyses.probes.autoencoders import autoencoders
from analyses.probes.features import analyse_features
from analyses.probes.sweep import Fitted, Sweep, best_layer, fit_layer, scored_sweep
from analyses.probes.trial import Trial
from analyses.run.layers import cached_taps, probe_layers
from analyses.run.results import Values
from analyses.run.run import Run
from analyses.run.splits import SPLITS
from analyses.work.labelled import activations, require_responses, sample, vector
from analyses.work.views import probe_name, stored_probe, with_setup
from analyses.work.work import Work
from interp.activations import Activations
from interp.errors import ForelensError, unknown
from interp.pools import get_pool
from interp.probing.calibration import calibrated
from interp.probing.probes import Probe
from steering import Vector

_KINDS = {"linear": "prediction", "mlp": "prediction", "detection": "detection", "sae": "sae"}


def probe(work: Work) -> Values:
    """A result that lacks a rival is tried again."""
    with work.session():
        work.undamaged(work.grading.find_statements)
        found = work.result("probes", lambda: _sweep(work), lambda values: not values["failures"])
        _choose_for_view(work, sparse=False)
    return found


def features(work: Work) -> Values:
    with work.session():
        work.undamaged(work.grading.find_statements)
        found = _features(work)
        _choose_for_view(work, sparse=True)
    return found


def _choose_for_view(work: Work, sparse: bool) -> None:
    if sparse == (probe_name(work.run) == "sae"):
        with suppress(NoSuchProbe):
            fitted_probe(work, probe_name(work.run))
    work.refresh_views(always=True)


def splits_of(work: Work, layers: list[int], splits: Sequence[str] = SPLITS) -> list[Activations]:
    _gather(work, layers, splits)
    return [activations(work, split, layers) for split in splits]


def _gather(work: Work, layers: list[int], splits: Sequence[str]) -> None:
    """All that the splits lack is drawn in one batch, and read in one pass."""
    settings = work.run.settings
    taps = [get_pool(settings.pool).tap(layer, settings.hook, settings.ask) for layer in layers]
    require_responses(work)
    sample(work, splits)
    work.activations(work.traces(*splits), taps)


def _keep(run: Run, probe: Probe, file: str) -> Values:
    """A stored twin stands for it: one that differed by rounding would make steered arms new."""
    for path in run.files.probes(file):
        with suppress(ForelensError):
            if (stored := Probe.load(path)).is_like(probe):
                return {"file": file, "digests": [stored.digest]}
    probe.save(run.files.probe(file, probe.digest))
    return {"file": file, "digests": [probe.digest]}


def _fitted(work: Work, layer: int, architecture: str) -> Values:
    """A result of its own, so that a sweep which is stopped or widened fits no layer twice."""
    run = work.run

    def fit() -> Values:
        train, val = splits_of(work, [layer], ("train", "val"))
        how = architecture, run.settings.seed, run.settings.forced_answers
        found = fit_layer(train, val, layer, *how)
        kept = {
            kind: _keep(run, probe, f"{kind}-{architecture}-{layer}")
            for kind, probe in found.probes.items()
        }
        return found._asdict() | {"probes": kept}

    def is_whole(values: Values) -> bool:
        return all(stored_probe(run, one) for one in values["probes"].values())

    return work.result(f"fit-{architecture}-{layer}", fit, is_whole)


def _fits(work: Work, layers: list[int], architectures: Sequence[str]) -> list[Fitted]:
    _gather(work, layers, ("train", "val"))
    tick, found = work.progress.stage("Fitting probes", len(layers)), []
    for layer in layers:
        for values in (_fitted(work, layer, architecture) for architecture in architectures):
            probes = {kind: stored_probe(work.run, one) for kind, one in values["probes"].items()}
            found.append(
                Fitted(cast(dict[str, Probe], probes), values["validation"], values["notes"])
            )
        tick(1)
    return found


def assessed(work: Work, splits: Sequence[Activations], found: Sweep) -> Assessment:
    """The best prediction probe, against detection at its own best layer and at the same one."""
    best, detectors = found.best("prediction", work.run.settings.architectures[0]), {}
    if (layer := found.best_layer.get("detection")) is not None:
        detectors["detection"] = found.probes["detection", best.architecture, layer]
        if layer != best.layer:
            same = found.probes["detection", best.architecture, best.layer]
            detectors["detection_same_layer"] = same
    train, val, test = splits
    prompts = {id: work.run.all_prompts[id] for own in splits for id in own.rows["prompt"].unique()}
    return assess(Trial(train, val, test, best, work.run.settings.seed, prompts), detectors)


def _sweep(work: Work) -> Values:
    run, settings = work.run, work.run.settings
    layers = probe_layers(settings, run.model.layers)
    with run.reads.paused():  # vectors read the training responses too, and share this pass
        require_responses(work)
        work.activations(work.traces("train"), cached_taps(run.settings, run.model.layers))
    splits = splits_of(work, layers)
    found = scored_sweep(_fits(work, layers, settings.architectures), *splits[1:])
    best, vectors = found.best("prediction", settings.architectures[0]), {}
    work.progress.stage("Fitting rivals")
    assessment = assessed(work, splits, found)
    for layer in layers:
        with suppress(ForelensError):  # without a vector, its cosines are left empty
            vectors[layer] = vector(work, layer).values
    held_out = [assessment.train_predictions, *map(best.predict, splits[1:])]
    read = iter(np.concatenate(held_out).round(4).tolist())
    predictions = {
        trace.key: [None if np.isnan(p) else p for p in islice(read, len(trace.parts))]
        for trace in run.stored_traces(*SPLITS)
    }
    carry = best.settings.get("carry", 1)
    return {
        "probes": found.rows,
        "best_layer": found.best_layer,
        "validation": found.validation,
        "differences": found.differences,
        "calibration": found.calibration,
        **assessment.standings,
        "learning_curve": assessment.learning_curve,
        "precision": assessment.precision,
        "fitted": {
            "labels": "outcome" if settings.labels == "forced" and carry == 1 else settings.labels,
            "carry": best.settings.get("carry"),
            "forced_answers": best.uses_forced_answers,
        },
        "geometry": cosine_rows(found.probes, vectors),
        "notes": [*found.notes, *assessment.failures],
        "failures": assessment.failures,
        "predictions": predictions,
    }


def _features(work: Work) -> Values:
    run = work.run

    def analyse() -> Values:
        require_responses(work)
        saes = autoencoders(work)
        splits = splits_of(work, sorted(saes))
        tick = work.progress.stage("Probing SAE features", len(saes))
        summaries, digests = [], []
        for layer, sae in saes.items():
            found = analyse_features(sae, *splits, seed=run.settings.seed)
            for target, probe in found.probes.items():
                digests += _keep(run, probe, f"sae-{target}-{layer}")["digests"]
            summaries.append(found.summary())
            tick(1)
        return {"features": summaries, "digests": digests}

    def is_whole(values: Values) -> bool:
        return all(
            stored_probe(run, {"file": "sae", "digests": [one]}) for one in values["digests"]
        )

    return work.result("features", analyse, is_whole)


class NoSuchProbe(ForelensError):
    pass


def chosen_probe(work: Work, name: str | None = None) -> Probe:
    return with_setup(work.run, fitted_probe(work, name or probe_name(work.run)))


def fitted_probe(work: Work, name: str) -> Probe:
    """At the layer that did best on validation."""
    if name not in _KINDS:
        raise unknown("probe", name, _KINDS)
    is_whole = partial(stored_probe, work.run)
    found = is_whole(work.result(f"chosen-{name}", lambda: _choose(work, name), is_whole))
    assert found
    return found


def _choose(work: Work, name: str) -> Values:
    kind, settings = _KINDS[name], work.run.settings
    if name == "sae":
        found = _features(work)
        rows = [row for one in found["features"] for row in one["validation"]]
        if rows := [row for row in rows if row["target"] == "prediction"]:
            return {"file": f"sae-prediction-{best_layer(rows)}", "digests": found["digests"]}
    else:
        architecture, layer = "mlp" if name == "mlp" else "linear", settings.probe_layer
        if layer is None:
            swept = (
                architecture
                if architecture in settings.architectures
                else settings.architectures[0]
            )
            fits = _fits(work, probe_layers(settings, work.run.model.layers), [swept])
            rows = [row for fit in fits for row in fit.validation if row["kind"] == kind]
            layer = best_layer(rows) if rows else None
        if layer is not None and (kept := _fitted(work, layer, architecture)["probes"].get(kind)):
            return kept
    raise NoSuchProbe(f"This run has no {name} probe: its labels could not fit one.")


def _read_by(probe: Probe, work: Work, split: str) -> Activations:
    return activations(work, split, [probe.layer], probe.site.point, probe.pool, probe.ask or "")


def calibrated_probe(work: Work, found: Probe) -> Probe:
    return calibrated(found, _read_by(found, work, "val"))


def transfer(work: Work, other: Work) -> pd.DataFrame:
    found = chosen_probe(work, "linear")
    seen = {prompt.transcript for split in ("train", "val") for prompt in work.run.prompts(split)}
    shared = [prompt.id for prompt in other.run.prompts("test") if prompt.transcript in seen]
    return pd.DataFrame(transfer_rows(found, _read_by(found, other, "test"), shared))


def feature_vector(work: Work) -> Vector:
    listed = [row for one in _features(work)["features"] for row in one["features"]]
    if not (predictive := [row for row in listed if row["target"] == "prediction"]):
        raise ForelensError(
            "No SAE feature varies with the labels, so there is none to steer along."
        )
    top = max(predictive, key=lambda row: abs(row["correlation"]))
    direction = autoencoders(work)[top["layer"]].direction(top["feature"]) * top["correlation"]
    return vector(work, top["layer"]).along(direction, f"SAE feature {top['feature']}")
