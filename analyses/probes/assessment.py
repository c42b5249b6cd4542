"""Whether the chosen probe has read anything, and whether more data would help it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from analyses.probes.baselines import BASELINES, Predictions, Trial, can_predict_from
from analyses.probes.noise_floor import noise_floor
from analyses.probes.precision import precision_rows
from analyses.probes.sweep import in_memory
from interp.probing.probes import Probe
from interp.stats.scores import Row, Scorer

_DIVISORS = (8, 4, 2)  # of the training prompts, for the learning curve
_FITS_AT_EACH_SIZE = 2


@dataclass(frozen=True)
class Assessment:
    baselines: list[Row]  # each `baseline`'s scores by part
    comparisons: list[Row]  # the probe's scores less each `rival`'s, by part, paired
    learning_curve: list[Row]
    precision: list[Row]


def assess(trial: Trial, detector: Probe | None = None) -> Assessment:
    """`detector` is the detection probe to compare with, at its own layer."""
    rivals = {} if detector is None else {"detection": detector.predict(trial.test)}
    splits = trial.train, trial.val, trial.test
    train, val, test = (in_memory(split, trial.probe.layer) for split in splits)
    trial = replace(trial, train=train, val=val, test=test)
    scorer, predicted, scores = Scorer(trial.test.rows), trial.probe.predict(trial.test), []
    for name, baseline in BASELINES.items():
        if (theirs := baseline.predict(trial)) is not None:
            scores += [{"baseline": name, **row} for row in scorer.score(theirs)]
            if baseline.rival:
                rivals[name] = theirs
    for part, floor in noise_floor(trial.test.rows).items():
        scores.append({"baseline": "noise_floor", **scorer.blank(part), **floor})
    comparisons = [
        {"rival": name, **row}
        for name, theirs in rivals.items()
        for row in scorer.difference(predicted, theirs)
    ]
    curve = _learning_curve(trial, scorer, predicted)
    return Assessment(scores, comparisons, curve, precision_rows(trial.test.rows, predicted))


def _learning_curve(trial: Trial, scorer: Scorer, predicted: Predictions) -> list[Row]:
    """Scores on the reasoning from an eighth, a quarter, half and all of the training prompts.

    `gain` is how far the outcome Brier score fell from the size before, with its paired interval.
    """
    groups, names = pd.factorize(trial.train.rows["group"], sort=True)
    places = np.random.default_rng(trial.seed).permutation(len(names))[groups]
    points = []
    for divisor in _DIVISORS:
        pieces = [trial.train.select(places % divisor == n) for n in range(_FITS_AT_EACH_SIZE)]
        if all(can_predict_from(piece.rows) for piece in pieces):
            points.append((pieces, np.array([trial.refit(piece) for piece in pieces])))
    points.append(([trial.train], predicted))

    curve, before = [], None
    for pieces, fits in points:
        sizes = [
            (piece.rows["prompt"].nunique(), piece.rows.groupby(["prompt", "response"]).ngroups)
            for piece in pieces
        ]
        prompts, responses = np.mean(sizes, axis=0).round().astype(int).tolist()
        [row] = scorer.score(fits, ["reasoning"])
        gain: Row = {} if before is None else scorer.difference(before, fits, ["reasoning"])[0]
        gains = {f"gain{end}": gain.get(f"outcome_brier{end}") for end in ("", "_low", "_high")}
        curve.append({"train_prompts": prompts, "train_responses": responses, **row, **gains})
        before = fits
    return curve
