"""How good a set of predictions is, by part of the response, with clustered intervals.

Every metric is built from sums over prompt groups, so one matrix product resamples it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from interp.errors import ForelensError
from interp.stats.intervals import Estimate, cluster_draws, summarise_draws
from interp.stats.rows import final_answer_rows, graded_in, in_part, labelled, response_ids

Row = dict[str, Any]
PARTS = ("early", "middle", "late", "reasoning", "unstated", "answer", "all")
METRICS = ("mae", "accuracy", "brier", "auroc", "calibration", "within_prompt_r")
OUTCOME_METRICS = ("outcome_brier", "outcome_r")
CALIBRATION_BINS = 10
# From one or two, a correlation's 95% interval holds the truth only 65 to 80% of the time.
_FEWEST_TELLING_GROUPS = 4
_LEAST_VARIANCE = 1e-11  # below this, what varies within a prompt is float32 rounding


def score_predictions(rows: pd.DataFrame, predictions: ArrayLike) -> list[Row]:
    """One row of metrics for each part."""
    return Scorer(rows).score(predictions)


def within_prompt_correlation(
    rows: pd.DataFrame, predictions: ArrayLike, column: str = "label"
) -> Estimate:
    """Correlation with a column once each prompt's own means are taken off both."""
    targets = rows[column].to_numpy(float)
    sample = _Sample(rows, ~np.isnan(targets), targets)
    draws = sample.within_prompt_r(np.asarray(predictions, dtype=float))
    return sample.estimate("within_prompt_r", draws, (-1, 1))


def has_both_outcomes(rows: pd.DataFrame) -> bool:
    """Whether each outcome occurs in enough prompt groups for a score to mean something."""
    sides = rows["outcome"] > 0.5, rows["outcome"] <= 0.5
    return min(rows["group"][side].nunique() for side in sides) >= _FEWEST_TELLING_GROUPS


def part_weights(rows: pd.DataFrame) -> dict[str, Float[np.ndarray, " row"]]:
    """How many rows each labelled row stands for in each part's scores; 0 leaves it out."""
    usable, responses = labelled(rows), response_ids(rows)
    inner = (rows["step"].to_numpy() > 0) & ~final_answer_rows(rows)

    def stands_for(strata: np.ndarray) -> np.ndarray:
        return _ratio(np.bincount(strata, inner), np.bincount(strata, inner & usable))[strata]

    # A cut stands for its part of the response, or for all of it if some part has no cut.
    by_part = stands_for(responses * len(PARTS) + pd.factorize(rows["part"])[0])
    by_response = stands_for(responses)
    patchy = np.bincount(responses, inner & np.isnan(by_part))[responses] > 0
    weights = np.where(usable & inner, np.where(patchy, by_response, by_part), usable)
    # A response that was not resampled still has a label on its last row, and may share its
    # prompt's at step 0. Those would swamp a part that holds other rows too.
    skipped = patchy & np.isnan(by_response)
    return {
        part: weights * in_part(rows, part) * ~(skipped & (part in ("unstated", "all")))
        for part in (*PARTS, "prompt")
    }


class Scorer:
    """Scores many sets of predictions against one frame of rows."""

    def __init__(self, rows: pd.DataFrame) -> None:
        labels, outcomes = (rows[name].to_numpy(float) for name in ("label", "outcome"))
        self._length = len(rows)
        self._labels = {
            part: _Sample(rows, own, labels) for part, own in part_weights(rows).items()
        }
        self._outcomes = {
            part: _Sample(rows, graded_in(rows, part), outcomes) for part in self._labels
        }

    def score(self, predictions: ArrayLike, parts: Sequence[str] = PARTS) -> list[Row]:
        """Means over rows. The outcome metrics cover every graded response, labelled or not.

        Given several fits' predictions, one above the other, each metric is its mean over them.
        """
        checked = self._checked(predictions)
        return [self._row(part, self._draws(part, checked), difference=False) for part in parts]

    def difference(
        self, predictions: ArrayLike, others: ArrayLike, parts: Sequence[str] = PARTS
    ) -> list[Row]:
        """Each metric of `predictions` less that of `others`, under the same resamples."""
        first, second = self._checked(predictions), self._checked(others)
        found = []
        for part in parts:
            ours, theirs = self._draws(part, first), self._draws(part, second)
            gaps = {name: ours[name] - theirs[name] for name in ours}
            found.append(self._row(part, gaps, difference=True))
        return found

    def blank(self, part: str) -> Row:
        """A part's row with every metric None."""
        undefined = dict.fromkeys([*METRICS, *OUTCOME_METRICS], np.array([np.nan]))
        return self._row(part, undefined, difference=False)

    def reliability(self, predictions: ArrayLike) -> list[Row]:
        """The mean label in each occupied tenth of the predictions, over part `all`."""
        sample = self._labels["all"]
        predicted = self._checked(predictions)[0, sample.index]
        bins, curve = _bins(predicted), []
        for number in np.unique(bins):
            inside = bins == number
            draws = _ratio(sample.sums(sample.targets * inside), sample.sums(inside))
            observed = summarise_draws(draws, len(np.unique(sample.groups[inside])), (0, 1))
            curve.append(
                {
                    "bin": int(number),
                    "rows": int(inside.sum()),
                    "predicted": float(
                        np.average(predicted[inside], weights=sample.weights[inside])
                    ),
                    **observed.columns("observed"),
                }
            )
        return curve

    def _checked(self, predictions: ArrayLike) -> Float[np.ndarray, "fit row"]:
        values = np.asarray(predictions, dtype=float)
        if values.ndim not in (1, 2) or values.shape[-1] != self._length:
            raise ForelensError(f"Got predictions of shape {values.shape} for {self._length} rows.")
        if ((values < 0) | (values > 1)).any():
            raise ForelensError("Predictions are probabilities, so they must lie between 0 and 1.")
        if any(np.isnan(values[..., sample.index]).any() for sample in self._labels.values()):
            raise ForelensError("Some labelled rows have no prediction; leave those rows out.")
        return np.atleast_2d(values)

    def _draws(self, part: str, fits: Float[np.ndarray, "fit row"]) -> dict[str, np.ndarray]:
        labels, outcomes = self._labels[part], self._outcomes[part]
        each = [
            labels.metrics(fit)
            | {"outcome_brier": outcomes.brier(fit), "outcome_r": outcomes.within_prompt_r(fit)}
            for fit in fits
        ]
        return {name: np.mean([own[name] for own in each], axis=0) for name in each[0]}

    def _row(self, part: str, draws: dict[str, np.ndarray], difference: bool) -> Row:
        sample = self._labels[part]
        row: Row = {"part": part, "rows": len(sample.index), "prompts": sample.prompt_count}
        for name, values in draws.items():
            lowest = -1 if name.endswith("_r") else 0
            bounds = (lowest - 1, 1 - lowest) if difference else (lowest, 1)
            source = self._outcomes[part] if name in OUTCOME_METRICS else sample
            row |= source.estimate(name, values, bounds).columns(name)
        return row


class _Sample:
    """Some rows and their targets. Statistics come back once for each of `cluster_draws`."""

    def __init__(self, rows: pd.DataFrame, weights: np.ndarray, targets: np.ndarray) -> None:
        self.index = np.flatnonzero(weights)
        self.weights, self.targets = weights[self.index].astype(float), targets[self.index]
        self.prompts, prompts = pd.factorize(rows["prompt"].iloc[self.index])
        self.groups, groups = pd.factorize(rows["group"].iloc[self.index], sort=True)
        self.prompt_count, self.group_count = len(prompts), len(groups)
        self.draws = cluster_draws(len(groups)) if len(groups) else np.zeros((1, 0))

    def sums(self, values: np.ndarray) -> Float[np.ndarray, " draw"]:
        return self.draws @ np.bincount(self.groups, values * self.weights, self.group_count)

    def estimate(self, metric: str, draws: np.ndarray, bounds: tuple[float, float]) -> Estimate:
        """With no interval where the metric rests on too few groups for resampling to vary it."""
        found = summarise_draws(draws, self.group_count, bounds)
        if metric.endswith("_r"):
            needed = [self._centred(self.targets) ** 2 > _LEAST_VARIANCE]
        elif metric == "auroc":
            needed = [self.targets > 0.5, self.targets <= 0.5]
        else:
            return found
        telling = min(len(np.unique(self.groups[rows])) for rows in needed)
        return found if telling >= _FEWEST_TELLING_GROUPS else Estimate(found.value)

    def metrics(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        predicted = predictions[self.index]
        errors, size = predicted - self.targets, self.sums(np.ones(len(predicted)))
        cells = np.zeros((self.group_count, CALIBRATION_BINS))
        np.add.at(cells, (self.groups, _bins(predicted)), errors * self.weights)
        return {
            "mae": _ratio(self.sums(np.abs(errors)), size),
            "accuracy": _ratio(self.sums((predicted > 0.5) == (self.targets > 0.5)), size),
            "brier": self.brier(predictions),
            "auroc": self._auroc(predicted),
            "calibration": _ratio(np.abs(self.draws @ cells).sum(axis=1), size),
            "within_prompt_r": self.within_prompt_r(predictions),
        }

    def brier(self, predictions: np.ndarray) -> Float[np.ndarray, " draw"]:
        errors = predictions[self.index] - self.targets
        return _ratio(self.sums(errors**2), self.sums(np.ones(len(errors))))

    def within_prompt_r(self, predictions: np.ndarray) -> Float[np.ndarray, " draw"]:
        x, y = self._centred(predictions[self.index]), self._centred(self.targets)
        xx, yy = self.sums(x * x), self.sums(y * y)
        varies = np.minimum(xx, yy) > _LEAST_VARIANCE * len(x)
        return _ratio(self.sums(x * y), np.sqrt(xx * yy) * varies)

    def _centred(self, values: np.ndarray) -> np.ndarray:
        totals, sizes = (np.bincount(self.prompts, self.weights * own) for own in (values, 1))
        return values - (totals / sizes)[self.prompts]

    def _auroc(self, predicted: np.ndarray) -> Float[np.ndarray, " draw"]:
        positive = self.targets > 0.5
        # One way takes the square of the groups, and the other a pass over the rows for each draw.
        is_few = self.group_count**2 < 100 * len(predicted)
        wins = (self._wins_by_group if is_few else self._wins_by_rank)(predicted, positive)
        return _ratio(wins, self.sums(positive) * self.sums(~positive))

    def _wins_by_group(self, predicted: np.ndarray, positive: np.ndarray) -> np.ndarray:
        order = np.flatnonzero(positive)[np.argsort(predicted[positive])]
        scores, owners = predicted[order], self.groups[order]
        # wins[h, g]: pairs in which a positive of group g outranks a negative of h; ties halve.
        wins = np.zeros((self.group_count, self.group_count))
        for group in range(self.group_count):
            rivals = np.flatnonzero(~positive & (self.groups == group))
            rivals = rivals[np.argsort(predicted[rivals])]
            ranked, below = predicted[rivals], np.append(0, self.weights[rivals].cumsum())
            beaten = sum(below[ranked.searchsorted(scores, side)] for side in ("left", "right"))
            wins[group] = np.bincount(owners, self.weights[order] * beaten / 2, self.group_count)
        return (self.draws @ wins * self.draws).sum(axis=1)

    def _wins_by_rank(self, predicted: np.ndarray, positive: np.ndarray) -> np.ndarray:
        ranks, wins = np.unique(predicted, return_inverse=True)[1], []
        for draw in self.draws:
            weights = draw[self.groups] * self.weights
            ones, zeros = (np.bincount(ranks, weights * side) for side in (positive, ~positive))
            wins.append(ones @ (zeros.cumsum() - zeros / 2))
        return np.array(wins)


def _bins(predicted: np.ndarray) -> np.ndarray:
    return np.minimum((predicted * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom > 0)
