"""The probe and feature stages of a study, and the probes that they leave for steering."""

from contextlib import suppress
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from analyses.geometry import cosine_rows, transfer_rows
from analyses.probes.assessment import assess
from analyses.probes.autoencoders import autoencoders
from analyses.probes.baselines import Trial
from analyses.probes.features import analyse_features
from analyses.probes.sweep import best_layer, sweep_probes
from analyses.run.layers import probe_layers, sae_pool
from analyses.run.results import Values
from analyses.run.run import Run
from analyses.run.splits import SPLITS
from analyses.work.labelled import activations, publish, stage_result, vector
from analyses.work.work import Work
from analyses.work.worker import decoding_of
from interp.activations import Activations
from interp.errors import ForelensError, unknown
from interp.pools import get_pool
from interp.probing.calibration import calibrated
from interp.probing.fit import fit_probe
from interp.probing.probes import Probe
from interp.probing.setup import Setup
from steering import Vector


def probe(work: Work) -> Values:
    values = stage_result(work, "probes", _sweep)
    _publish(work)
    return values


def features(work: Work) -> Values:
    values = stage_result(work, "features", _features)
    _publish(work)
    return values


def _publish(work: Work) -> None:
    """Keep `probe.safetensors` the probe that steering would use now, if that has been fitted."""
    run = work.run
    result = run.result("features" if run.settings.probe == "sae" else "probes")
    if result and not result.changed(run.settings):
        with suppress(NoSuchProbe):
            publish(run, chosen_probe(work), run.files.chosen_probe)


def _splits(
    work: Work, layers: list[int], pool: str
) -> tuple[Activations, Activations, Activations]:
    taps = [get_pool(pool).tap(layer, work.run.settings.hook) for layer in layers]
    work.activations(work.traces(*SPLITS), taps)
    train, val, test = (activations(work, split, layers, pool=pool) for split in SPLITS)
    return train, val, test


def _keep(run: Run, probe: Probe, kind: str, architecture: str, layer: int) -> None:
    probe.save(run.files.probe(f"{kind}-{architecture}-{int(layer)}", probe.digest))


def _sweep(work: Work) -> Values:
    run, settings = work.run, work.run.settings
    layers = probe_layers(settings, run.model.layers)
    splits = _splits(work, layers, settings.pool)
    tick = work.progress.stage("Fitting probes", len(layers))
    found = sweep_probes(
        *splits, layers, architectures=settings.architectures, seed=settings.seed, progress=tick
    )
    for key, probe in found.probes.items():
        _keep(run, probe, *key)
    best, vectors = found.best("prediction", settings.architectures[0]), {}
    detector = (
        found.best("detection", best.architecture) if "detection" in found.best_layer else None
    )
    assessment = assess(Trial(*splits, best, settings.seed), detector)
    for layer in layers:
        with suppress(ForelensError):  # without a vector, its cosines are left empty
            vectors[layer] = vector(work, layer).values
    predictions: dict[str, list[float]] = {}
    for split, own_rows in zip(SPLITS, splits, strict=True):
        traces = run.stored_traces(split)
        pieces = np.split(
            best.predict(own_rows).round(4), np.cumsum([len(t.parts) for t in traces])
        )
        predictions |= {trace.key: own.tolist() for trace, own in zip(traces, pieces, strict=False)}
    return {
        "probes": found.rows,
        "best_layer": found.best_layer,
        "validation": found.validation,
        "differences": found.differences,
        "calibration": found.calibration,
        **asdict(assessment),
        "geometry": cosine_rows(found.probes, vectors),
        "notes": found.notes,
        "predictions": predictions,
        "digests": [probe.digest for probe in found.probes.values()],
    }


def _features(work: Work) -> Values:
    saes = autoencoders(work)
    splits = _splits(work, sorted(saes), sae_pool(work.run.settings))
    tick = work.progress.stage("Probing SAE features", len(saes))
    summaries, digests = [], []
    for layer, sae in saes.items():
        found = analyse_features(sae, *splits, seed=work.run.settings.seed)
        for target, probe in found.probes.items():
            _keep(work.run, probe, "sae", target, layer)
            digests.append(probe.digest)
        summaries.append(found.summary())
        tick(1)
    return {"features": summaries, "digests": digests}


class NoSuchProbe(ForelensError):
    pass


def chosen_probe(work: Work, name: str | None = None) -> Probe:
    """With the setup of the run's responses, so that its file is enough to generate from."""
    # Steering by forced answers needs no probe, but there is still one to look at.
    name = name or work.run.settings.probe.replace("forced", "linear")
    return replace(_fitted_probe(work, name), setup=_setup(work.run))


def _setup(run: Run) -> Setup:
    settings, systems = run.settings, {prompt.system for prompt in run.prompts("train")}
    return Setup(
        model=settings.model or run.model.id.name,
        local="model" in run.manifest.places,
        revision=settings.revision,
        format=settings.format,
        system=systems.pop() if len(systems) == 1 else None,
        scaffold=run.manifest.behavior.scaffold,
        decoding=decoding_of(settings),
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
            run.save_result(stage, compute(work))
            return _fitted_probe(work, name)
        train, val, _ = _splits(work, [layer], settings.pool)
        rows_used = train.where(part="answer" if kind == "detection" else "all")
        found = fit_probe(rows_used, layer, val=val, architecture=shape, seed=settings.seed)
        _keep(run, found, kind, shape, layer)
        run.save_result(stage, result | {"digests": [*result["digests"], found.digest]})
        return found


def _read_by(probe: Probe, work: Work, split: str) -> Activations:
    return activations(work, split, [probe.layer], probe.site.point, probe.pool)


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
