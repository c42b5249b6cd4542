"""The probe and feature stages of a study, and the probes that they leave for steering."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from analyses.geometry import cosine_rows, transfer_rows
from analyses.probes.assessment import Assessment, assess
from analyses.probes.autoencoders import autoencoders
from analyses.probes.features import analyse_features
from analyses.probes.sweep import Sweep, best_layer, sweep_probes
from analyses.probes.trial import Trial
from analyses.run.layers import probe_layers
from analyses.run.results import RULE, Result, Values
from analyses.run.run import Run
from analyses.run.splits import SPLITS
from analyses.work.grading import stored_behavior
from analyses.work.labelled import activations, publish, stage_result, vector
from analyses.work.work import Work
from analyses.work.worker import decoding_of
from interp.activations import Activations
from interp.behaviors import forced_answer_for
from interp.errors import ForelensError, unknown
from interp.pools import get_pool
from interp.probing.calibration import calibrated, with_forced_answers
from interp.probing.fit import fit_probe
from interp.probing.probes import Probe
from interp.probing.setup import Setup
from interp.store.digests import digest
from steering import Vector


def probe(work: Work) -> Values:
    return _renewed(work, "probes", _sweep)


def features(work: Work) -> Values:
    return _renewed(work, "features", _features)


def _renewed(work: Work, stage: str, compute: Callable[[Work], Values]) -> Values:
    """By today's rule, with every rival, and with the statements that the grader finds today."""

    def holds(result: Result) -> bool:
        complete = not result.by_earlier_rule and not result.values.get("failures")
        return complete and result.values["statements"] == _statements(work)

    values = stage_result(work, stage, compute, holds)
    _publish(work)
    return values


def _statements(work: Work) -> str:
    return digest(work.undamaged(lambda: work.grading.stated(work.run.stored_traces(*SPLITS))))


def _publish(work: Work) -> None:
    """Keep `probe.safetensors` the probe that steering would use now, if that has been fitted."""
    run = work.run
    result = run.result("features" if run.settings.probe == "sae" else "probes")
    if result and not result.changed(run.settings):
        with suppress(NoSuchProbe):
            publish(run, chosen_probe(work), run.files.chosen_probe)


def splits_of(work: Work, layers: list[int]) -> tuple[Activations, Activations, Activations]:
    settings = work.run.settings
    taps = [get_pool(settings.pool).tap(layer, settings.hook, settings.ask) for layer in layers]
    work.activations(work.traces(*SPLITS), taps)
    train, val, test = (activations(work, split, layers) for split in SPLITS)
    return train, val, test


def _keep(run: Run, probe: Probe, kind: str, architecture: str, layer: int) -> Probe:
    """A stored twin stands for it: one that differed by rounding would make steered arms new."""
    name = f"{kind}-{architecture}-{int(layer)}"
    for path in run.files.probes(name):
        with suppress(ForelensError):
            if (stored := Probe.load(path)).is_like(probe):
                return stored
    probe.save(run.files.probe(name, probe.digest))
    return probe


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
    splits = splits_of(work, layers)
    found = sweep_probes(
        *splits,
        layers,
        architectures=settings.architectures,
        seed=settings.seed,
        forced=settings.forced_answers,
        progress=work.progress.stage("Fitting probes", len(layers)),
    )
    found.probes = {key: _keep(run, probe, *key) for key, probe in found.probes.items()}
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
        "statements": _statements(work),
        "predictions": predictions,
        "digests": [probe.digest for probe in found.probes.values()],
    }


def _features(work: Work) -> Values:
    saes = autoencoders(work)
    splits = splits_of(work, sorted(saes))
    tick = work.progress.stage("Probing SAE features", len(saes))
    summaries, digests = [], []
    for layer, sae in saes.items():
        found = analyse_features(sae, *splits, seed=work.run.settings.seed)
        for target, probe in found.probes.items():
            digests.append(_keep(work.run, probe, "sae", target, layer).digest)
        summaries.append(found.summary())
        tick(1)
    return {"features": summaries, "digests": digests, "statements": _statements(work)}


class NoSuchProbe(ForelensError):
    pass


def chosen_probe(work: Work, name: str | None = None) -> Probe:
    """With the setup of the run's responses, so that its file is enough to generate from."""
    # Steering by forced answers needs no probe, but there is still one to look at.
    name = name or work.run.settings.probe.replace("forced", "linear")
    return replace(_fitted_probe(work, name), setup=_setup(work.run))


def _setup(run: Run) -> Setup:
    settings, systems = run.settings, {prompt.system for prompt in run.prompts("train")}
    first, behavior = run.prompts("train")[0], stored_behavior(run.manifest.behavior)
    return Setup(
        model=settings.model or run.model.id.name,
        local="model" in run.manifest.places,
        revision=settings.revision,
        format=settings.format,
        system=systems.pop() if len(systems) == 1 else None,
        scaffold=run.manifest.behavior.scaffold,
        decoding=decoding_of(settings),
        answer=None if first.fields else forced_answer_for(behavior, first),
        meaning=run.meaning,
    )


def _fitted_probe(work: Work, name: str) -> Probe:
    run = work.run
    kinds = {"linear": "prediction", "mlp": "prediction", "detection": "detection", "sae": "sae"}
    if name not in kinds:
        raise unknown("probe", name, kinds)
    kind, settings = kinds[name], work.run.settings
    stage, compute = ("features", _features) if kind == "sae" else ("probes", _sweep)
    result = stage_result(work, stage, compute)
    if kind == "sae":
        shape = "prediction"
        rows = [r for one in result["features"] for r in one["validation"] if r["target"] == shape]
    else:
        shape = "mlp" if name == "mlp" else "linear"
        rows = [row for row in result["validation"] if row["kind"] == kind]
        rows = [row for row in rows if row["architecture"] == shape] or rows
    if not rows:
        raise NoSuchProbe(f"This run has no {name} probe: its labels could not fit one.")
    layer = best_layer(rows)
    if settings.probe_layer is not None and kind != "sae":
        layer = settings.probe_layer
    for path in run.files.probes(f"{kind}-{shape}-{int(layer)}"):
        with suppress(ForelensError):
            if (found := Probe.load(path)).digest in result["digests"]:
                return found
    with run.writing():
        if kind == "sae":
            run.save_result(stage, compute(work) | {"rule": RULE})
            return _fitted_probe(work, name)
        train, val, _ = splits_of(work, [layer])
        rows_used = train.where(part="answer" if kind == "detection" else "all")
        found = fit_probe(rows_used, layer, val=val, architecture=shape, seed=settings.seed)
        if kind == "prediction" and settings.forced_answers:
            found = with_forced_answers(found, train, val)
        found = _keep(run, found, kind, shape, layer)
        run.save_result(stage, result | {"digests": [*result["digests"], found.digest]})
        return found


def _read_by(probe: Probe, work: Work, split: str) -> Activations:
    return activations(work, split, [probe.layer], probe.site.point, probe.pool, probe.ask or "")


def calibrated_probe(work: Work) -> Probe:
    found = chosen_probe(work)
    return calibrated(found, _read_by(found, work, "val"))


def transfer(work: Work, other: Work) -> pd.DataFrame:
    found = chosen_probe(work, "linear")
    seen = {prompt.transcript for split in ("train", "val") for prompt in work.run.prompts(split)}
    shared = [prompt.id for prompt in other.run.prompts("test") if prompt.transcript in seen]
    return pd.DataFrame(transfer_rows(found, _read_by(found, other, "test"), shared))


def feature_vector(work: Work) -> Vector:
    listed = [row for one in features(work)["features"] for row in one["features"]]
    if not (predictive := [row for row in listed if row["target"] == "prediction"]):
        raise ForelensError(
            "No SAE feature varies with the labels, so there is none to steer along."
        )
    top = max(predictive, key=lambda row: abs(row["correlation"]))
    direction = autoencoders(work)[top["layer"]].direction(top["feature"]) * top["correlation"]
    return vector(work, top["layer"]).along(direction, f"SAE feature {top['feature']}")
