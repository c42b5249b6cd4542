"""Which SAE features predict a behaviour and which detect it, by way of k-sparse probes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from scipy import sparse
from torch import Tensor

from analyses.probes.same_place import same_place_rows
from analyses.probes.sweep import (
    fittable_kinds,
    in_memory,
    readings,
    require_separate_splits,
    validate,
)
from interp.activations import Activations
from interp.errors import ForelensError
from interp.pools import get_pool
from interp.probing.fit import examples_of, fit_linear, standardise, validation_rows
from interp.probing.logistic import Examples
from interp.probing.probes import Probe
from interp.probing.sae import BATCH_ROWS, SparseAutoencoder
from interp.stats.rows import in_part, labelled
from interp.stats.scores import Row, Scorer

SPARSITIES = (1, 2, 4, 8, 16, 32, 64)
_LEAST_GROUPS = 3
_SENTENCES = 3


@dataclass
class FeatureAnalysis:
    """`probes` is keyed by target (prediction or detection), and `directions` by feature."""

    layer: int
    quality: Row
    probes: dict[str, Probe] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    validation: list[Row] = field(default_factory=list)
    features: list[Row] = field(default_factory=list)
    same_place: list[Row] = field(default_factory=list)
    overlap: list[int] = field(default_factory=list)
    directions: dict[int, Float[Tensor, " d_model"]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        """All but the tensors, ready for JSON."""
        return {name: v for name, v in vars(self).items() if name not in ("probes", "directions")}


def analyse_features(
    sae: SparseAutoencoder,
    train: Activations,
    val: Activations,
    test: Activations,
    *,
    seed: int = 0,
    top: int = 10,
    same_place: bool = True,
) -> FeatureAnalysis:
    """Rank features on train, choose k on validation, and score on test.

    Nothing here is random; `seed` is only recorded with the probes.
    """
    layer = sae.layer
    sae.site.require(train.site(layer), "SAE")
    require_separate_splits(train, val, test)
    targets, notes = fittable_kinds(train, val)
    splits = (own.pooled(train.pool, train.ask or "") for own in (train, val, test))
    train, val, test = (in_memory(own, layer) for own in splits)
    newest = test.layer(layer).chunk(get_pool(train.pool).width, dim=1)[0]
    quality = {"width": sae.width, **sae.quality(newest), "tokens": sae.held_out_quality}
    found = FeatureAnalysis(layer, quality, notes=[*sae.notes, *notes])
    scorer = Scorer(test.rows)

    for target in targets:
        learnt, tuned = (
            own.answers_alone() if target == "detection" else own for own in (train, val)
        )
        features, usable = _encode(sae, learnt), labelled(learnt.rows)
        # Prediction features are ranked before the answer, or those that detect it would lead.
        ranked_on = usable & (in_part(learnt.rows, "answer") == (target == "detection"))
        ranking, correlations = _rank(features[ranked_on], learnt.rows[ranked_on])
        if not len(ranking):
            found.notes.append(f"No SAE feature at layer {layer} varies with the {target} labels.")
            continue
        weights, settings = _fit_sparse(
            _examples(features, learnt.rows, usable, ranking),
            _examples(
                _encode(sae, tuned), tuned.rows, validation_rows(tuned.rows, target), ranking
            ),
        )
        k = len(weights["weight"])
        slots, chosen = np.divmod(ranking[:k], sae.width)
        encoder, encoding = sae.encoder(torch.tensor(chosen))
        encoder |= {"slots": torch.tensor(slots)} if slots.any() else {}
        settings |= encoding | {"target": target, "seed": seed}
        ask = train.ask if get_pool(train.pool).asked else None
        probe = Probe(sae.site, "sae", "linear", encoder | weights, settings, train.pool, ask=ask)
        found.probes[target] = probe

        key: Row = {
            "kind": "sae",
            "target": target,
            "architecture": "linear",
            "layer": layer,
            "hook": train.hook,
            "pool": train.pool,
            "k": k,
        }
        found.validation.append(key | validate(probe, val, target))
        found.rows += [key | row for row in scorer.score(readings(probe, val, test, target))]
        # A feature is listed once, by whichever of the pool's vectors it does best on.
        leading = ranking[~pd.Index(ranking % sae.width).duplicated()][:top].tolist()
        for rank, column in enumerate(leading):
            values, feature = features[:, [column]].toarray().ravel()[ranked_on], column % sae.width
            found.directions[feature] = sae.direction(feature)
            found.features.append(
                {
                    "target": target,
                    "layer": layer,
                    "rank": rank + 1,
                    "feature": feature,
                    "correlation": float(correlations[column]),
                    "in_probe": feature in chosen.tolist(),
                    "active_share": float((values != 0).mean()),
                    "sentences": _strongest_sentences(learnt.rows[ranked_on], values),
                    "link": sae.link(feature),
                }
            )

    found.same_place = same_place_rows(train, val, test, found.probes) if same_place else []
    listed = [row["feature"] for row in found.features]
    found.overlap = sorted({feature for feature in listed if listed.count(feature) > 1})
    for row in found.features:
        row["shared"] = row["feature"] in found.overlap
    return found


def _encode(sae: SparseAutoencoder, activations: Activations) -> sparse.csr_array:
    """Kept sparse: a dense [row, feature] array of a released SAE would take gigabytes."""
    residuals = activations.layer(sae.layer)
    if not residuals.sum().isfinite():
        raise ForelensError(f"The activations at layer {sae.layer} hold NaN or infinity.")
    # Each of a pool's vectors is encoded, and their features lie side by side.
    vectors = residuals.unflatten(1, (get_pool(activations.pool).width, -1))
    encoded = (
        sae.encode(batch.flatten(0, 1)).view(len(batch), -1) for batch in vectors.split(BATCH_ROWS)
    )
    batches = (batch.cpu().numpy() for batch in encoded)
    return sparse.vstack([sparse.csr_array(batch) for batch in batches], format="csr")


def _rank(
    features: sparse.csr_array, rows: pd.DataFrame
) -> tuple[Int[np.ndarray, " rank"], Float[np.ndarray, " feature"]]:
    """The leading features by weighted correlation with the label, and all the correlations."""
    features = features.astype(float)
    shares = rows["weight"].to_numpy(float) / rows["weight"].sum()
    labels = rows["label"].to_numpy(float)
    labels = labels - shares @ labels
    squares = shares @ features.power(2)
    variance, label_variance = squares - (shares @ features) ** 2, shares @ labels**2
    # A feature that fires on one or two prompts can only memorise them.
    groups, names = pd.factorize(rows["group"])
    membership = sparse.csr_array((np.ones(len(rows)), (groups, np.arange(len(rows)))))
    widespread = ((membership @ features) != 0).sum(axis=0) >= min(_LEAST_GROUPS, len(names))
    eligible = np.flatnonzero(widespread & (variance > 1e-9 * squares) & (label_variance > 1e-18))
    correlations = np.zeros(features.shape[1])
    covariance = (shares * labels) @ features
    correlations[eligible] = covariance[eligible] / np.sqrt(variance[eligible] * label_variance)
    order = np.argsort(-np.abs(correlations[eligible]), kind="stable")
    return eligible[order[: max(SPARSITIES)]], correlations


def _examples(
    features: sparse.csr_array, rows: pd.DataFrame, keep: np.ndarray, columns: np.ndarray
) -> Examples:
    return examples_of(torch.from_numpy(features[keep][:, columns].toarray()), rows[keep])


def _fit_sparse(train: Examples, val: Examples) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The probe on the first k columns, for the k of least validation loss."""
    mean, scale = standardise(train.inputs)
    val.inputs.sub_(mean).div_(scale)
    fits = [
        fit_linear(
            train._replace(inputs=train.inputs[:, :k]), val._replace(inputs=val.inputs[:, :k])
        )
        for k in sorted({min(k, len(mean)) for k in SPARSITIES})
    ]
    # The sparsest probe within a thousandth of a nat of the best.
    least = min(loss for _, _, loss in fits)
    weights, penalty, _ = next(fit for fit in fits if fit[2] <= least + 1e-3)
    k = len(weights["weight"])
    settings = {"penalty": penalty, "rows": len(train.inputs)}
    return weights | {"mean": mean[:k], "scale": scale[:k]}, settings


def _strongest_sentences(rows: pd.DataFrame, values: Float[np.ndarray, " row"]) -> list[Row]:
    active = rows.assign(activation=values)[(values > 0) & (rows["text"] != "").to_numpy()]
    strongest = active.sort_values("activation", ascending=False, kind="stable")
    columns = ["text", "activation", "prompt", "response", "step", "part"]
    return strongest.drop_duplicates("text").head(_SENTENCES)[columns].to_dict("records")
