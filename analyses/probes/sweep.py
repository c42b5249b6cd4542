"""Prediction and detection probes at every layer, chosen on validation and scored on test."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from interp.activations import Activations
from interp.errors import ForelensError, unknown
from interp.probing.calibration import with_forced_answers
from interp.probing.fit import (
    ARCHITECTURES,
    fit_probe,
    fitting_rows,
    read_examples,
    validation_rows,
)
from interp.probing.probes import Probe
from interp.site import same_weights
from interp.stats.platt import RAW, Platt
from interp.stats.rows import graded_in, in_part, response_ids
from interp.stats.scores import Row, Scorer, within_prompt_correlation

LEAST_SLOPE = 0.01  # of a calibration, so that it keeps the order of the readings
_DETECTION_TIE = 0.05  # in Brier score on the answers, where knowing nothing gives up to 0.25


@dataclass
class Sweep:
    """`probes` is keyed by (kind, architecture, layer); `best_layer` by kind."""

    probes: dict[tuple[str, str, int], Probe] = field(default_factory=dict)
    best_layer: dict[str, int] = field(default_factory=dict)
    validation: list[Row] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    differences: list[Row] = field(default_factory=list)
    calibration: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def best(self, kind: str = "prediction", architecture: str = "linear") -> Probe:
        key = (kind, architecture, self.best_layer.get(kind, -1))
        if key not in self.probes:
            raise ForelensError(f"This sweep holds no {architecture} {kind} probe.")
        return self.probes[key]


class Fitted(NamedTuple):
    """One architecture at one layer."""

    probes: dict[str, Probe]  # by kind
    validation: list[Row]
    notes: list[str]


def sweep_probes(
    train: Activations,
    val: Activations,
    test: Activations,
    layers: Iterable[int],
    *,
    architectures: Sequence[str] = ("linear",),
    seed: int = 0,
    forced: bool = False,
) -> Sweep:
    """Fit both kinds at each layer, and score them."""
    layers = list(dict.fromkeys(map(int, layers)))
    check_request([train, val, test], layers, architectures)
    require_separate_splits(train, val, test)
    places = product(layers, architectures)
    return scored_sweep([fit_layer(train, val, *own, seed, forced) for own in places], val, test)


def fit_layer(
    train: Activations, val: Activations, layer: int, architecture: str, seed: int, forced: bool
) -> Fitted:
    """With `forced`, the prediction probe starts from forced answers."""
    (kinds, notes), val = fittable_kinds(train, val), in_memory(val, layer)
    found, where = Fitted({}, [], notes), _where(architecture, layer, train)
    for kind in kinds:
        rows = train.where(part="answer" if kind == "detection" else "all")
        probe = fit_probe(rows, layer, val=val, architecture=architecture, seed=seed)
        found.validation.append({"kind": kind, **where, **validate(probe, val, kind)})
        joins = forced and kind == "prediction"
        found.probes[kind] = with_forced_answers(probe, train, val) if joins else probe
    return found


def scored_sweep(fits: Sequence[Fitted], val: Activations, test: Activations) -> Sweep:
    """The scores are of the activations alone, and the best layers of the first architecture."""
    sweep, scorer = Sweep(notes=fits[0].notes), Scorer(test.rows)
    for probes, validation, _ in fits:
        architecture, layer = probes["prediction"].architecture, probes["prediction"].layer
        where, predictions = _where(architecture, layer, test), []
        sweep.validation += validation
        for kind, probe in probes.items():
            sweep.probes[kind, architecture, layer], key = probe, {"kind": kind, **where}
            predictions.append(readings(probe.without_forced_answers(), val, test, kind))
            sweep.rows += [key | row for row in scorer.score(predictions[-1])]
            sweep.calibration += [key | row for row in scorer.reliability(predictions[-1])]
        if len(predictions) == 2:
            gaps = scorer.difference(predictions[0], predictions[1])
            sweep.differences += [where | row for row in gaps]
    for kind, probe in fits[0].probes.items():
        wanted = (kind, probe.architecture)
        tried = [row for row in sweep.validation if (row["kind"], row["architecture"]) == wanted]
        sweep.best_layer[kind] = best_layer(tried)
    return sweep


def _where(architecture: str, layer: int, read: Activations) -> Row:
    return {"architecture": architecture, "layer": layer, "hook": read.hook, "pool": read.pool}


def best_layer(validation: Sequence[Row]) -> int:
    """Among one kind's validation rows, the layer of least loss.

    Most layers detect an answer equally well. Of those, detection takes the one that predicts
    best, so that prediction is held against its strongest rival.
    """
    best = min(validation, key=lambda row: row["loss"])
    if best["kind"] == "detection" and best.get("prediction_brier") is not None:
        tied = [row for row in validation if row["brier"] <= best["brier"] + _DETECTION_TIE]
        best = min(tied, key=lambda row: row["prediction_brier"])
    return best["layer"]


def in_memory(activations: Activations, layer: int) -> Activations:
    """One layer, read once."""
    return replace(activations, layers=(layer,), read=cache(activations.read))


def readings(
    probe: Probe, val: Activations, read: Activations, kind: str
) -> Float[np.ndarray, " row"]:
    """A probe's probabilities, with a detector at its best.

    It reads answers as it learnt them. It has seen no reasoning, so there it is first calibrated.
    """
    found, answers = probe.predict(read), in_part(read.rows, "answer")
    if kind != "detection":
        return found
    if len(known := val.select(graded_in(val.rows, "reasoning"))):
        outcomes, responses = known.rows["outcome"].to_numpy(float), response_ids(known.rows)
        found = Platt.fit(probe.predict(known), outcomes, responses, LEAST_SLOPE, RAW)(found)
    if answers.any():
        found[answers] = probe.predict(read.answers_alone())
    return found


def validate(probe: Probe, val: Activations, kind: str) -> Row:
    """Scores on the rows that `kind` is tuned on, and the Brier score on prediction's."""
    own = val.answers_alone() if kind == "detection" else val
    keep = validation_rows(own.rows, kind)
    examples = read_examples(own.pooled(probe.pool), probe.layer, keep)
    logits = torch.cat([probe.logits(batch) for batch in examples.inputs.split(1024)])
    predicted, before = logits.double().sigmoid().numpy(), validation_rows(val.rows, "prediction")

    def brier(rows: pd.DataFrame, values: np.ndarray) -> float:
        return float(np.average((values - rows["label"]) ** 2, weights=rows["weight"]))

    return {
        "loss": float(examples.loss(logits)),
        "brier": brier(own.rows[keep], predicted),
        "within_prompt_r": within_prompt_correlation(own.rows[keep], predicted).value,
        "prediction_brier": brier(val.rows[before], readings(probe, val, val, kind)[before]),
        "carry": probe.settings.get("carry"),
    }


def fittable_kinds(train: Activations, val: Activations) -> tuple[list[str], list[str]]:
    """The kinds these labels allow, and a note if detection is not among them."""
    answer = (train.rows["part"] == "answer").to_numpy()
    if answer.all():
        return ["detection"], []
    if not np.any(fitting_rows(train.rows) & ~answer):
        raise ForelensError(
            "Only answers have labels, so there is no future to predict. "
            "Resample the training responses, or use outcome labels."
        )
    validation_rows(val.rows, "prediction")
    try:
        fitting_rows(train.rows[answer])
        validation_rows(val.rows, "detection")
    except ForelensError as error:
        return ["prediction"], [f"No detection probe could be fitted on the answers. {error}"]
    return ["prediction", "detection"], []


def require_separate_splits(train: Activations, val: Activations, test: Activations) -> None:
    splits = {"training": train, "validation": val, "test": test}
    for (name, split), (other_name, other) in combinations(splits.items(), 2):
        if not same_weights(split.model.revision, other.model.revision):
            raise ForelensError(f"The {name} and {other_name} sets come from different models.")
        if shared := set(split.rows["group"].unique()) & set(other.rows["group"].unique()):
            raise ForelensError(
                f"Prompt group {min(shared)} is in both the {name} and {other_name} sets."
            )


def check_request(
    splits: list[Activations], layers: list[int], architectures: Sequence[str]
) -> None:
    if not layers or not architectures:
        raise ForelensError("A sweep needs at least one layer and one architecture.")
    for architecture in set(architectures) - set(ARCHITECTURES):
        raise unknown("architecture", architecture, ARCHITECTURES)
    for split in splits:
        for layer in sorted(set(layers) - set(split.layers)):
            raise ForelensError(f"Layer {layer} is not among these layers: {list(split.layers)}.")
