"""Whether two ways of finding a behaviour find the same direction."""

from collections.abc import Collection, Mapping
from itertools import combinations

import torch
from jaxtyping import Float
from torch import Tensor

from interp.activations import Activations
from interp.errors import ForelensError
from interp.probing.probes import Probe
from interp.stats.scores import Row, score_predictions


def cosine_rows(
    probes: Mapping[tuple[str, str, int], Probe],
    vectors: Mapping[int, Float[Tensor, " d_model"]] | None = None,
) -> list[Row]:
    """By layer, the cosines between a sweep's linear probes and difference-in-means `vectors`.

    `chance` is the standard deviation of the cosine between two random directions.
    """
    linear = {(kind, layer): p for (kind, shape, layer), p in probes.items() if shape == "linear"}
    rows = []
    for layer in sorted({layer for _, layer in linear}):
        directions = {
            kind: linear[kind, layer].direction if (kind, layer) in linear else None
            for kind in ("prediction", "detection")
        } | {"vector": (vectors or {}).get(layer)}
        shapes = {tuple(found.shape) for found in directions.values() if found is not None}
        if len(shapes) > 1:
            raise ForelensError(f"The directions at layer {layer} differ in shape: {shapes}.")
        cosines = {
            f"{first}_{second}": _cosine(directions[first], directions[second])
            for first, second in combinations(directions, 2)
        }
        rows.append({"layer": layer, **cosines, "chance": shapes.pop()[0] ** -0.5})
    return rows


def transfer_rows(probe: Probe, other_test: Activations, shared: Collection[str] = ()) -> list[Row]:
    """A probe's scores on another behaviour's test set, from the same model.

    The `shared` prompts, on which it was fitted or tuned, are left out and counted.
    """
    prompts = other_test.rows["prompt"]
    seen = prompts.isin(list(shared))
    if seen.all():
        raise ForelensError("The probe was fitted on every test prompt of the other run.")
    unseen, counted = other_test.select(~seen), {"shared_prompts": prompts[seen].nunique()}
    key: Row = {"kind": probe.kind, "architecture": probe.architecture, "layer": probe.layer}
    return [key | row | counted for row in score_predictions(unseen.rows, probe.predict(unseen))]


def _cosine(first: Tensor | None, second: Tensor | None) -> float | None:
    if first is None or second is None:
        return None
    first, second = first.cpu().double(), second.cpu().double()
    cosine = first @ second / (first.norm() * second.norm())
    return float(cosine.clamp(-1, 1)) if torch.isfinite(cosine) else None
