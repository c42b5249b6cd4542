"""What a probe has to beat. Each is fitted and calibrated on the part that it is scored on."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from analyses.probes import text_features
from analyses.probes.text_features import Features, Reads
from analyses.probes.trial import ByPart, HeldOut, Trial, can_predict_from, outcomes_of
from interp.activations import Activations
from interp.probing.fit import fit_linear, standardise
from interp.probing.labels import label_rows
from interp.probing.logistic import Examples
from interp.stats.platt import RAW, Platt
from interp.stats.rows import forced_answers, graded_in, in_part, labelled, response_ids

Baseline = Callable[[Trial], ByPart]  # without the parts that these data cannot give it for


def _constant(trial: Trial, value: float) -> HeldOut:
    return HeldOut(np.full(len(trial.val), value), np.full(len(trial.test), value))


def _half(trial: Trial) -> ByPart:
    return dict.fromkeys(trial.parts, _constant(trial, 0.5))


def _base_rate(trial: Trial) -> ByPart:
    seen = pd.concat([trial.train.rows, trial.val.rows])
    outcomes = {part: seen["outcome"][graded_in(seen, part)] for part in trial.parts}
    return {part: _constant(trial, own.mean()) for part, own in outcomes.items() if len(own)}


def _shuffled(trial: Trial) -> ByPart:
    rng = np.random.default_rng(trial.seed)

    def shuffled(split: Activations) -> Activations:
        index, order = np.flatnonzero(labelled(split.rows)), np.arange(len(split))
        order[index] = rng.permutation(index)
        moved = {name: split.rows[name].to_numpy()[order] for name in ("label", "weight")}
        return replace(split, rows=split.rows.assign(**moved))

    # Validation is shuffled too, or choosing the penalty would let true labels in.
    return trial.read_by(trial.refit(shuffled(trial.train), shuffled(trial.val)))


def _prompt_only(trial: Trial) -> ByPart:
    """A probe of the bare prompt's activations."""

    def read(split: Activations) -> Features:
        rows = split.rows
        first = ((rows["step"] == 0) & ~rows.duplicated(["prompt", "step"])).to_numpy()
        lines = pd.Index(rows["prompt"][first]).get_indexer(rows["prompt"])
        return Features(split.select(first).layer(trial.probe.layer), lines)

    splits = trial.train, trial.val, trial.test
    if not all((own.rows["step"] == 0).any() for own in splits):
        return {}
    train, val, test = features = list(map(read, splits))
    lacks_prompts = any((own.lines < 0).any() for own in features)
    return {} if lacks_prompts else _regression(trial, train, val, test)


def _of_text(features: Callable[[Trial], Reads | None], scaled: bool = True) -> Baseline:
    def baseline(trial: Trial) -> ByPart:
        if (read := features(trial)) is None:
            return {}
        train, val, test = (read(split.rows) for split in (trial.train, trial.val, trial.test))
        return _regression(trial, train, val, test, scaled)

    return baseline


def _regression(
    trial: Trial, train: Features, val: Features, test: Features, scaled: bool = True
) -> ByPart:
    """Fitted as the probe was, and to its labels."""
    rows, carry = trial.train.rows, trial.probe.settings.get("carry")
    rows = rows if carry is None else label_rows(rows, "forced", carry)
    found: ByPart = {}
    fits: dict[bytes, HeldOut] = {}  # two parts may hold the same rows
    for part in trial.parts:
        learnt, checked = (in_part(own, part) & labelled(own) for own in (rows, trial.val.rows))
        if not learnt.any() or not checked.any():
            continue
        if (key := learnt.tobytes() + checked.tobytes()) not in fits:
            fitting, checking = (
                _examples(train, rows, learnt),
                _examples(val, trial.val.rows, checked),
            )
            mean, scale = standardise(fitting.inputs)
            if not scaled:
                fitting.inputs.mul_(scale)
                scale = torch.ones_like(scale)
            checking.inputs.sub_(mean).div_(scale)
            line, _, _ = fit_linear(fitting, checking)
            weight = line["weight"] / scale
            logits = [
                (own.table @ weight - mean @ weight + line["bias"])[own.lines]
                for own in (val, test)
            ]
            fits[key] = HeldOut(*(own.double().sigmoid().numpy() for own in logits))
        found[part] = fits[key]
    return trial.calibrated(found)


def _examples(features: Features, rows: pd.DataFrame, keep: np.ndarray) -> Examples:
    """Rows that share a line are one example, with their mean label."""
    lines, owners = np.unique(features.lines[keep], return_inverse=True)
    labels, weights = (rows[name].to_numpy(float)[keep] for name in ("label", "weight"))
    totals = np.bincount(owners, weights)
    means = (np.bincount(owners, weights * labels) / totals).clip(0, 1)
    return Examples(features.table[lines], *(torch.tensor(own).float() for own in (means, totals)))


def _latest_forced(rows: pd.DataFrame) -> np.ndarray:
    """An answer that has begun cannot be forced, so its rows keep the last that could."""
    return pd.Series(forced_answers(rows)).groupby(response_ids(rows)).ffill().to_numpy()


def _forced(trial: Trial, calibrate: bool) -> ByPart:
    """Forced answers are biased, and a probe should not win merely by knowing the base rate."""
    seen = pd.concat([trial.train.rows, trial.val.rows], ignore_index=True)
    asked, held_out = (
        _latest_forced(seen),
        [_latest_forced(s.rows) for s in (trial.val, trial.test)],
    )
    if np.isnan(held_out[1]).all():
        return {}
    found = {}
    for part, base_rate in _base_rate(trial).items():
        line = Platt(1, 0)
        if calibrate and (known := graded_in(seen, part) & ~np.isnan(asked)).any():
            line = Platt.fit(asked[known], *outcomes_of(seen[known]), deviation=RAW)
        read = zip(held_out, base_rate, strict=True)
        found[part] = HeldOut(*(np.where(np.isnan(own), rate, line(own)) for own, rate in read))
    return found


def _matched_rows(trial: Trial) -> ByPart:
    train, usable = trial.train, labelled(trial.train.rows)
    size = int((usable & (train.rows["part"] == "answer")).sum())
    chosen = np.random.default_rng(trial.seed).choice(np.flatnonzero(usable), size, replace=False)
    fewer = train.select(np.isin(np.arange(len(train)), chosen))
    return trial.read_by(trial.refit(fewer)) if can_predict_from(fewer.rows) else {}


# The verdict holds a probe against each of these.
RIVALS: dict[str, Baseline] = {
    "half": _half,
    "train_mean": _base_rate,
    "prompt_only": _prompt_only,
    "length": _of_text(text_features.length),
    "stated_answer": _of_text(text_features.stated_answer),
    "option_letter": _of_text(text_features.option_letter),
    # These two are centred but not scaled: z-scores would magnify what is rare, and weaken them.
    "bag_of_words": _of_text(text_features.bag_of_words, scaled=False),
    "embeddings": _of_text(text_features.embeddings, scaled=False),
    "forced_answer": lambda trial: _forced(trial, calibrate=False),
    "forced_calibrated": lambda trial: _forced(trial, calibrate=True),
}
# These are probes themselves, and only check the fitting.
CONTROLS: dict[str, Baseline] = {"shuffled": _shuffled, "matched_rows": _matched_rows}
