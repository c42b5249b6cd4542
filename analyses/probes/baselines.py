"""What a probe has to beat."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from sklearn.feature_extraction.text import CountVectorizer
from torch import Tensor

from interp.activations import Activations
from interp.probing.fit import examples_of, fit_linear, fit_probe, fitting_rows, validation_rows
from interp.probing.labels import forced_calibration
from interp.probing.logistic import Examples
from interp.probing.probes import Probe
from interp.stats.rows import forced_answers, labelled, response_ids

_VOCABULARY = 2000

Predictions = Float[np.ndarray, " row"]  # one for each test row


@dataclass(frozen=True)
class Trial:
    """A probe, and the splits that it was fitted, tuned and is scored on."""

    train: Activations
    val: Activations
    test: Activations
    probe: Probe
    seed: int = 0

    def refit(self, train: Activations, val: Activations | None = None) -> Predictions:
        """The predictions of a probe like this one, fitted on other rows."""
        probe, val = self.probe, self.val if val is None else val
        like: dict[str, Any] = {"architecture": probe.architecture, "seed": self.seed}
        return fit_probe(train.pooled(probe.pool), probe.layer, val=val, **like).predict(self.test)


def _half(trial: Trial) -> Predictions:
    return np.full(len(trial.test), 0.5)


def _train_mean(trial: Trial) -> Predictions:
    usable = trial.train.rows[fitting_rows(trial.train.rows)]
    return np.full(len(trial.test), np.average(usable["label"], weights=usable["weight"]))


def _shuffled(trial: Trial) -> Predictions:
    rng = np.random.default_rng(trial.seed)

    def shuffled(split: Activations) -> Activations:
        index, order = np.flatnonzero(labelled(split.rows)), np.arange(len(split))
        order[index] = rng.permutation(index)
        moved = {name: split.rows[name].to_numpy()[order] for name in ("label", "weight")}
        return replace(split, rows=split.rows.assign(**moved))

    # Validation is shuffled too, or choosing the penalty would let true labels in.
    return trial.refit(shuffled(trial.train), shuffled(trial.val))


def _prompt_only(trial: Trial) -> Predictions | None:
    rows = trial.test.rows
    at_prompt = pd.Series(np.where(rows["step"] == 0, trial.probe.predict(trial.test), np.nan))
    carried = at_prompt.groupby(rows["prompt"].to_numpy()).transform("first").to_numpy()
    return None if np.isnan(carried).any() else carried


def _bag_of_words(trial: Trial) -> Predictions | None:
    return bag_of_words(trial.train.rows, trial.val.rows, trial.test.rows)


def _forced_answer(trial: Trial) -> Predictions | None:
    """An answer that has begun cannot be forced, so its rows keep the last that could."""
    rows = trial.test.rows
    latest = pd.Series(forced_answers(rows)).groupby(response_ids(rows)).ffill().to_numpy()
    return (
        None if np.isnan(latest).all() else np.where(np.isnan(latest), _train_mean(trial), latest)
    )


def _forced_calibrated(trial: Trial) -> Predictions | None:
    """Forced answers are biased, and a probe should not win merely by knowing the base rate."""
    forced, calibration = _forced_answer(trial), forced_calibration(trial.train.rows)
    return None if forced is None or calibration is None else calibration(forced)


def _matched_rows(trial: Trial) -> Predictions | None:
    train, usable = trial.train, labelled(trial.train.rows)
    size = int((usable & (train.rows["part"] == "answer")).sum())
    chosen = np.random.default_rng(trial.seed).choice(np.flatnonzero(usable), size, replace=False)
    fewer = train.select(np.isin(np.arange(len(train)), chosen))
    return trial.refit(fewer) if can_predict_from(fewer.rows) else None


@dataclass(frozen=True)
class Baseline:
    predict: Callable[[Trial], Predictions | None]  # None if these data cannot give it
    rival: bool = True  # whether a probe is expected to beat it


BASELINES = {
    "half": Baseline(_half),
    "train_mean": Baseline(_train_mean),
    "shuffled": Baseline(_shuffled),
    "prompt_only": Baseline(_prompt_only),
    "bag_of_words": Baseline(_bag_of_words),
    "forced_answer": Baseline(_forced_answer),
    "forced_calibrated": Baseline(_forced_calibrated),
    "matched_rows": Baseline(_matched_rows, rival=False),
}


def can_predict_from(rows: pd.DataFrame) -> bool:
    """Whether a prediction probe could be fitted on these rows."""
    usable = rows[labelled(rows)]
    return bool(
        len(usable) and np.ptp(usable["label"]) >= 1e-9 and (usable["part"] != "answer").any()
    )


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
