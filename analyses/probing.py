"""The probe and feature stages of a study, and the probes that they leave for steering."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from analyses.baselines import baseline_rows
from analyses.crew import into_parts
from analyses.features import analyse_features
from analyses.geometry import cosine_rows
from analyses.layers import probe_layers, sae_layers
from analyses.splits import SPLITS
from analyses.sweep import sweep_probes
from interp.activations import Activations
from interp.errors import ForelensError, unknown
from interp.model import default_device
from interp.probe_fit import fit_probe
from interp.probes import Probe
from interp.run_folder import digest
from interp.sae import SparseAutoencoder, load_sae
from interp.sae_training import train_sae
from interp.trace import Trace
from steering import Vector

if TYPE_CHECKING:
    from analyses.study import Study


def _splits(study: "Study", layers: list[int]) -> tuple[Activations, Activations, Activations]:
    study.ensure_activations([trace for split in SPLITS for trace in study.traces(split)], layers)
    train, val, test = (study.activations(split, layers) for split in SPLITS)
    return train, val, test


def _probe_file(study: "Study", kind: str, architecture: str, layer: int) -> Any:
    return study.folder.file("probes", f"{kind}-{architecture}-{int(layer)}.safetensors")


def sweep(study: "Study") -> dict[str, Any]:
    settings, layers = study.settings, probe_layers(study.settings, study.depth)
    splits = _splits(study, layers)
    tick = study.progress.stage("Fitting probes", len(layers))
    found = sweep_probes(
        *splits, layers, architectures=settings.architectures, seed=settings.seed, progress=tick
    )
    for key, probe in found.probes.items():
        probe.save(_probe_file(study, *key))
    best, vectors = found.best("prediction", settings.architectures[0]), {}
    for layer in layers:
        with suppress(ForelensError):  # without a vector, its cosines are left empty
            vectors[layer] = study.vector(layer).values
    predictions: dict[str, list[float]] = {}
    for split, activations in zip(SPLITS, splits, strict=True):
        traces = study.stored_traces(split)
        pieces = np.split(
            best.predict(activations).round(4), np.cumsum([len(t.parts) for t in traces])
        )
        predictions |= {trace.key: own.tolist() for trace, own in zip(traces, pieces, strict=False)}
    return {
        "probes": found.rows,
        "best_layer": found.best_layer,
        "validation": found.validation,
        "differences": found.differences,
        "calibration": found.calibration,
        "baselines": baseline_rows(*splits, best.layer, best, seed=settings.seed),
        "geometry": cosine_rows(found.probes, vectors),
        "notes": found.notes,
        "predictions": predictions,
        "digests": [probe.digest for probe in found.probes.values()],
    }


def features(study: "Study") -> dict[str, Any]:
    saes = _autoencoders(study)
    splits = _splits(study, sorted(saes))
    tick = study.progress.stage("Probing SAE features", len(saes))
    summaries, digests = [], []
    for layer, sae in saes.items():
        found = analyse_features(sae, *splits, seed=study.settings.seed)
        for target, probe in found.probes.items():
            probe.save(_probe_file(study, "sae", target, layer))
            digests.append(probe.digest)
        summaries.append(found.summary())
        tick(1)
    return {"features": summaries, "digests": digests}


def _autoencoders(study: "Study") -> dict[int, SparseAutoencoder]:
    settings, width = study.settings, study.manifest["model"]["d_model"]
    if settings.sae:
        sae = load_sae(settings.sae, study.model_id, width)
        return {sae.layer: sae}
    traces = _training_traces(study)
    name = digest([[trace.key for trace in traces], settings.seed])
    layers = sae_layers(settings, study.depth)
    folders = {layer: study.folder.file("saes", f"layer-{layer}-{name}") for layer in layers}
    saes = {}
    for layer, folder in folders.items():
        if folder / "cfg.json" in study.folder.files(f"saes/{folder.name}", ""):
            try:
                saes[layer] = load_sae(folder, study.model_id.site(layer), width)
            except ForelensError:
                study.progress.note(f"{folder} is damaged. That SAE will be trained again.")
    if missing := [layer for layer in layers if layer not in saes]:
        items = [(study.all_prompts[trace.prompt], trace) for trace in traces]
        parts = into_parts(items, lambda _: 1, study.hardware.part_rows)
        read: dict[str, torch.Tensor] = {}
        for found in study.work("Reading tokens for SAEs", "read_tokens", parts, missing):
            read |= found
        tokens = torch.cat([read[trace.key] for trace in traces])
        tick = study.progress.stage("Training SAEs", len(missing))
        for place, layer in enumerate(missing):
            site = study.model_id.site(layer)
            own = tokens[:, place].float().to(study.hardware.device or default_device())
            train_sae(own, site, seed=settings.seed).save(folders[layer])
            saes[layer] = load_sae(folders[layer], site, width)
            tick(1)
    return dict(sorted(saes.items()))


def _training_traces(study: "Study") -> list[Trace]:
    """From as many training prompts as the tokens allow."""
    traces, tokens = [], 0
    for trace in sorted(study.traces("train"), key=lambda trace: trace.response):
        if tokens >= study.settings.sae_tokens:
            break
        traces.append(trace)
        tokens += len(trace.response_ids) or len(trace.text) // 4  # an imported trace is text
    return traces


def chosen_probe(study: "Study", name: str) -> Probe:
    kinds = {"linear": "prediction", "mlp": "prediction", "detection": "detection", "sae": "sae"}
    if name not in kinds:
        raise unknown("probe", name, kinds)
    kind, settings = kinds[name], study.settings
    result = study.features() if kind == "sae" else study.probe()
    if kind == "sae":
        shape = "prediction"
        rows = [r for one in result["features"] for r in one["validation"] if r["target"] == shape]
    else:
        shape = "mlp" if name == "mlp" else "linear"
        rows = [row for row in result["validation"] if row["kind"] == kind]
        rows = [row for row in rows if row["architecture"] == shape] or rows
    if not rows:
        raise ForelensError(f"This run has no {name} probe: its labels could not fit one.")
    layer = min(rows, key=lambda row: row["loss"])["layer"]
    if settings.probe_layer is not None and kind != "sae":
        layer = settings.probe_layer
    path = _probe_file(study, kind, shape, layer)
    with suppress(ForelensError):
        if (probe := Probe.load(path)).digest in result["digests"]:
            return probe
    with study.working():
        if kind == "sae":
            study.save_result("features", features(study))
            return Probe.load(path)
        train, val, _ = _splits(study, [layer])
        rows_used = train.where(part="answer" if kind == "detection" else "all")
        probe = fit_probe(rows_used, layer, val=val, architecture=shape, seed=settings.seed)
        probe.save(path)
        study.save_result("probes", result | {"digests": [*result["digests"], probe.digest]})
        return probe


def feature_vector(study: "Study") -> Vector:
    listed = [row for one in study.features()["features"] for row in one["features"]]
    if not (predictive := [row for row in listed if row["target"] == "prediction"]):
        raise ForelensError(
            "No SAE feature varies with the labels, so there is none to steer along."
        )
    top = max(predictive, key=lambda row: abs(row["correlation"]))
    direction = _autoencoders(study)[top["layer"]].direction(top["feature"]) * top["correlation"]
    return study.vector(top["layer"]).along(direction, f"SAE feature {top['feature']}")
