"""What a probe has to beat, and the error that no probe can get under."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from scipy.stats import binom
from sklearn.feature_extraction.text import CountVectorizer
from torch import Tensor

from analyses.sweep import in_memory
from interp.activations import Activations
from interp.labels import final_answer_rows, labelled, response_ids
from interp.logistic import Examples
from interp.probe_fit import fit_linear, fit_probe, fitting_rows, validation_rows
from interp.probes import Probe
from interp.scores import Row, Scorer, part_masks

_VOCABULARY = 2000


def baseline_rows(
    train: Activations,
    val: Activations,
    test: Activations,
    layer: int,
    probe: Probe,
    *,
    seed: int = 0,
) -> list[Row]:
    """Rows of `baseline`, part and metrics. One that these data cannot give is left out."""
    probe.site.require(test.site(layer), "probe")
    train, val, test = (in_memory(split, layer) for split in (train, val, test))
    rng = np.random.default_rng(seed)
    usable = train.rows[fitting_rows(train.rows)]

    def refit(fitting: Activations, checking: Activations) -> np.ndarray:
        control = fit_probe(
            fitting, layer, val=checking, architecture=probe.architecture, seed=seed
        )
        return control.predict(test)

    fewer = _as_few_rows_as_detection(train, rng)
    predictions = {
        "half": np.full(len(test), 0.5),
        "train_mean": np.full(len(test), np.average(usable["label"], weights=usable["weight"])),
        # Validation is shuffled too, or choosing the penalty would let true labels in.
        "shuffled": refit(_shuffled(train, rng), _shuffled(val, rng)),
        "prompt_only": _carried_forward(test.rows, probe.predict(test)),
        "bag_of_words": bag_of_words(train.rows, val.rows, test.rows),
        "matched_rows": None if fewer is None else refit(fewer, val),
    }
    scorer = Scorer(test.rows)
    found = [
        {"baseline": name, **row}
        for name, values in predictions.items()
        if values is not None
        for row in scorer.score(values)
    ]
    return found + [
        {"baseline": "noise_floor", **scorer.blank(part), **floor}
        for part, floor in noise_floor(test.rows).items()
    ]


def bag_of_words(
    train: pd.DataFrame, val: pd.DataFrame, test: pd.DataFrame
) -> Float[np.ndarray, " row"] | None:
    """Test predictions of a logistic regression on which words the response has used so far."""
    # Single characters count: an answer may be one letter.
    words = CountVectorizer(binary=True, max_features=_VOCABULARY, token_pattern=r"\w+")
    if not any(map(words.build_analyzer(), train["text"])):
        return None
    words.fit(train["text"])

    def used_so_far(rows: pd.DataFrame) -> Float[Tensor, "row word"]:
        used = words.transform(rows["text"]).astype(bool).toarray()
        for index in rows.groupby(response_ids(rows)).indices.values():
            used[index] = np.logical_or.accumulate(used[index])
        return torch.from_numpy(used).float()

    def examples(rows: pd.DataFrame, keep: np.ndarray) -> Examples:
        labels, weights = (torch.tensor(rows[c].to_numpy("float32")) for c in ("label", "weight"))
        return Examples(used_so_far(rows), labels, weights).take(torch.from_numpy(keep))

    fitting = examples(train, fitting_rows(train))
    checking = examples(val, validation_rows(val, "prediction"))
    # Centred but not scaled: z-scores would magnify rare words and weaken the baseline.
    mean = fitting.inputs.mean(dim=0)
    fitting.inputs.sub_(mean)
    checking.inputs.sub_(mean)
    fitted, _, _ = fit_linear(fitting, checking)
    logits = used_so_far(test).sub_(mean) @ fitted["weight"] + fitted["bias"]
    return logits.double().sigmoid().numpy()


def noise_floor(rows: pd.DataFrame) -> dict[str, Row]:
    """By part, the MAE and Brier score that the true probabilities would get on these labels.

    Empty unless the labels are means of 0/1 rollouts. The noise in a mean of odds is smaller,
    by an amount that its total does not reveal.
    """
    total, count, label = (rows[name].to_numpy(float) for name in ("total", "count", "label"))
    noisy = labelled(rows) & ~(final_answer_rows(rows) & (count == 1))
    total_is_whole = np.allclose(total[noisy], total[noisy].round(), rtol=0, atol=1e-9)
    label_is_mean = np.allclose(label[noisy] * count[noisy], total[noisy])
    if not (total_is_whole and label_is_mean and np.any(count[noisy] > 1)):
        return {}
    floors = {}
    for part, mask in part_masks(rows).items():
        if mask.any():
            errors = _expected_errors(total[mask & noisy].round(), count[mask & noisy])
            floors[part] = dict(zip(("mae", "brier"), (errors / mask.sum()).tolist(), strict=True))
    return floors


def _expected_errors(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Summed absolute and squared noise, under the spread of probabilities that EM finds."""
    if not len(total):
        return np.zeros(2)
    pairs, repeats = np.unique(np.stack([total, count], axis=1), axis=0, return_counts=True)
    grid = np.linspace(0, 1, 101)
    likelihood = binom.pmf(pairs[:, :1], pairs[:, 1:], grid)
    prior = np.ones(len(grid))
    for _ in range(500):
        posterior = likelihood * prior
        posterior /= posterior.sum(axis=1, keepdims=True)
        prior = repeats @ posterior
    gaps = np.abs(pairs[:, :1] / pairs[:, 1:] - grid)
    return np.array([repeats @ (posterior * gaps**power).sum(axis=1) for power in (1, 2)])


def _shuffled(activations: Activations, rng: np.random.Generator) -> Activations:
    rows = activations.rows
    index, order = np.flatnonzero(labelled(rows)), np.arange(len(rows))
    order[index] = rng.permutation(index)
    moved = {name: rows[name].to_numpy()[order] for name in ("label", "weight")}
    return replace(activations, rows=rows.assign(**moved))


def _carried_forward(rows: pd.DataFrame, predictions: np.ndarray) -> np.ndarray | None:
    at_prompt = pd.Series(np.where(rows["step"] == 0, predictions, np.nan))
    carried = at_prompt.groupby(rows["prompt"].to_numpy()).transform("first").to_numpy()
    return None if np.isnan(carried).any() else carried


def _as_few_rows_as_detection(train: Activations, rng: np.random.Generator) -> Activations | None:
    usable = labelled(train.rows)
    size = int((usable & (train.rows["part"] == "answer")).sum())
    chosen = rng.choice(np.flatnonzero(usable), size, replace=False)
    fewer = train.select(np.isin(np.arange(len(train)), chosen))
    learnable = fewer.rows["label"].nunique() > 1 and (fewer.rows["part"] != "answer").any()
    return fewer if learnable else None
