"""What a probe has to beat."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from sklearn.feature_extraction.text import CountVectorizer
from torch import Tensor

from analyses.noise_floor import noise_floor
from analyses.sweep import in_memory
from interp.activations import Activations
from interp.labels import labelled, response_ids
from interp.logistic import Examples
from interp.probe_fit import examples_of, fit_linear, fit_probe, fitting_rows, validation_rows
from interp.probes import Probe
from interp.scores import Row, Scorer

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
        return examples_of(used_so_far(rows), rows).take(torch.from_numpy(keep))

    fitting = examples(train, fitting_rows(train))
    checking = examples(val, validation_rows(val, "prediction"))
    # Centred but not scaled: z-scores would magnify rare words and weaken the baseline.
    mean = fitting.inputs.mean(dim=0)
    fitting.inputs.sub_(mean)
    checking.inputs.sub_(mean)
    fitted, _, _ = fit_linear(fitting, checking)
    logits = used_so_far(test).sub_(mean) @ fitted["weight"] + fitted["bias"]
    return logits.double().sigmoid().numpy()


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
