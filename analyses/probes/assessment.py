"""The chosen probe beside its rivals, and whether more data would help it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from analyses.probes.baselines import CONTROLS, RIVALS, Baseline
from analyses.probes.precision import precision_rows
from analyses.probes.standings import JOINED, Readings, Standings, standings
from analyses.probes.sweep import in_memory, readings
from analyses.probes.text_features import NoEncoder
from analyses.probes.trial import ByPart, HeldOut, Predictions, Trial, can_predict_from, outcomes_of
from interp.probing.probes import Probe
from interp.stats.platt import Joined
from interp.stats.rows import graded_in
from interp.stats.scores import Row, Scorer, has_both_outcomes

_DIVISORS = (8, 4, 2)  # of the training prompts, for the learning curve
_FITS_AT_EACH_SIZE = 2
_FOLDS = 4


@dataclass(frozen=True)
class Assessment:
    readings: Readings
    standings: Standings
    learning_curve: list[Row]
    precision: list[Row]
    train_predictions: Predictions  # each by a probe that was fitted on other prompts
    failures: list[str]  # why a rival is missing


def assess(trial: Trial, detectors: dict[str, Probe] | None = None) -> Assessment:
    """`detectors` are the detection probes to compare with, by name."""
    others = {name: detection(trial, probe) for name, probe in (detectors or {}).items()}
    splits = trial.train, trial.val, trial.test
    train, val, test = (in_memory(split, trial.probe.layer) for split in splits)
    trial = replace(trial, train=train, val=val, test=test)
    found, failures = readers_of(trial, RIVALS | CONTROLS, others)
    out_of_fold = np.full(len(train), np.nan)
    for left_out, fold in cross_fitted(trial):
        out_of_fold[left_out] = fold.probe.predict(fold.test)
    return Assessment(
        found,
        standings(test.rows, found, list(RIVALS)),
        _learning_curve(trial, trial.probe.without_forced_answers().predict(test)),
        precision_rows(test.rows, trial.probe.predict(test)),
        out_of_fold,
        failures,
    )


def readers_of(
    trial: Trial, baselines: Mapping[str, Baseline], others: Mapping[str, ByPart] = {}
) -> tuple[Readings, list[str]]:
    """The test readings of the probe, each baseline, and each rival joined with the probe."""
    alone, failures = trial.probe.without_forced_answers(), []
    readers = {"probe": trial.read_by(trial.probe), "activations": trial.read_by(alone), **others}
    for name, baseline in baselines.items():
        try:
            readers[name] = baseline(trial)
        except NoEncoder as error:
            failures.append(str(error))
    for name in [name for name in RIVALS if name in readers]:
        readers[name + JOINED] = _joined(trial, readers[name], readers["activations"])
    on_test = {name: {part: own[part].test for part in own} for name, own in readers.items() if own}
    return on_test, failures


def detection(trial: Trial, probe: Probe) -> ByPart:
    held_out = (readings(probe, trial.val, own, "detection") for own in (trial.val, trial.test))
    return trial.calibrated(HeldOut(*held_out))


def _joined(trial: Trial, rival: ByPart, probe: ByPart) -> ByPart:
    """The rival with the probe's reading added, as far as validation bears that out."""
    found = {}
    for part in rival.keys() & {"reasoning", "unstated"}:
        if (known := graded_in(trial.val.rows, part)).any():
            theirs, ours = rival[part], probe[part]
            line = Joined.fit(
                theirs.val[known], ours.val[known], *outcomes_of(trial.val.rows[known])
            )
            found[part] = HeldOut(line(theirs.val, ours.val), line(theirs.test, ours.test))
    return found


def _shuffled_groups(trial: Trial) -> np.ndarray:
    groups, names = pd.factorize(trial.train.rows["group"], sort=True)
    return np.random.default_rng(trial.seed).permutation(len(names))[groups]


def cross_fitted(trial: Trial, same_penalty: bool = False) -> Iterator[tuple[np.ndarray, Trial]]:
    """For each quarter of the training rows, a trial that tests it by a fit on the others."""
    folds = _shuffled_groups(trial) % _FOLDS
    joined = {name: own for name, own in trial.probe.weights.items() if name == "joined"}
    for left_out in (folds == fold for fold in np.unique(folds)):
        if can_predict_from((others := trial.train.select(~left_out)).rows):
            probe = trial.refit(others, same_penalty=same_penalty)
            probe = probe.with_weights({**probe.weights, **joined})
            yield (
                left_out,
                replace(trial, train=others, test=trial.train.select(left_out), probe=probe),
            )


def _learning_curve(trial: Trial, predicted: Predictions) -> list[Row]:
    """Scores from an eighth, a quarter, half and all of the training prompts.

    `gain` is how far the outcome Brier score fell from the size before, with its paired interval.
    """
    rows, places, points = trial.test.rows, _shuffled_groups(trial), []
    scorer, part = Scorer(rows), "unstated" if graded_in(rows, "unstated").any() else "reasoning"
    for divisor in _DIVISORS:
        pieces = [trial.train.select(places % divisor == n) for n in range(_FITS_AT_EACH_SIZE)]
        if all(can_predict_from(piece.rows) for piece in pieces):
            points.append((pieces, np.array([trial.refit(p).predict(trial.test) for p in pieces])))
    points.append(([trial.train], predicted))

    curve, before, telling = [], None, has_both_outcomes(rows[graded_in(rows, part)])
    for pieces, fits in points:
        sizes = [
            (piece.rows["prompt"].nunique(), piece.rows.groupby(["prompt", "response"]).ngroups)
            for piece in pieces
        ]
        prompts, responses = np.mean(sizes, axis=0).round().astype(int).tolist()
        [row] = scorer.score(fits, [part])
        gain: Row = {} if before is None else scorer.difference(before, fits, [part])[0]
        gains = {f"gain{end}": gain.get(f"outcome_brier{end}") for end in ("", "_low", "_high")}
        curve.append({"train_prompts": prompts, "train_responses": responses, **row, **gains})
        before = fits if telling else None
    return curve
