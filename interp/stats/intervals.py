"""95% intervals that resample whole clusters, because the rows of a prompt move together."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import special

from interp.errors import ForelensError

RESAMPLES = 1000
TAIL = 0.025
UNBOUNDED = (-np.inf, np.inf)


class Estimate(NamedTuple):
    """A field is None where the data cannot give it."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    se: float | None = None

    def columns(self, name: str) -> dict[str, float | None]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def mean_interval(
    values: ArrayLike,
    prompts: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    rate: bool,
    seed: int = 0,
) -> Estimate:
    """The mean of per-prompt means. NaN and None are ungradable, and are left out.

    `rate` says that the values are grades or probabilities, so that the interval is a rate's.
    """
    means = _prompt_means(values, prompts, groups, rate)
    found = _cluster_mean(means, (0, 1) if rate else UNBOUNDED, seed)
    if not rate or found.value is None or found.se is None:
        return found
    # Korn and Graubard's: the exact binomial interval at the effective sample size.
    clusters = means["group"].nunique()
    size = found.value * (1 - found.value) / found.se**2
    size *= (special.ndtri(1 - TAIL) / _t_quantile(clusters)) ** 2
    low, high = map(float, binomial_bounds(found.value * size, size))
    return _widened(found._replace(low=low, high=high), _unseen(found.value, clusters, (0, 1)))


def paired_difference(
    values: ArrayLike,
    prompts: ArrayLike,
    other_values: ArrayLike,
    other_prompts: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    rate: bool,
    seed: int = 0,
) -> Estimate:
    """First arm less other arm, over the prompts graded in both. `groups` goes with `prompts`."""
    first = _prompt_means(values, prompts, groups, rate)
    other = _prompt_means(other_values, other_prompts, None, rate)["value"]
    both = first.assign(other=other.reindex(first.index)).dropna()
    differences = both.assign(value=both["value"] - both["other"])
    found = _cluster_mean(differences, (-1, 1) if rate else UNBOUNDED, seed)
    if not rate or found.value is None or found.low is None:
        return found
    if np.isin(np.asarray(values, dtype=float), (0, 1)).any():  # a grade flips whole, or not at all
        found = _widened(found, _unseen(found.value, both["group"].nunique(), (-1, 1)))
    return _widened(found, _newcombe(both, seed))


def _newcombe(both: pd.DataFrame, seed: int) -> tuple[float, float]:
    """A difference's bounds from the two rates' own, which know that they are near 0 or 1."""
    (ours, our_low, our_high), (theirs, their_low, their_high) = np.array(
        [
            mean_interval(both[name], both.index, both["group"], rate=True, seed=seed)[:3]
            for name in ("value", "other")
        ]
    )
    (our_variance, covariance), (_, their_variance) = np.cov(both["value"], both["other"])
    correlation = np.clip(covariance / np.sqrt(our_variance * their_variance + 1e-24), 0, 1)

    def margin(one: float, other: float) -> float:
        return np.sqrt((one - other) ** 2 + 2 * (1 - correlation) * one * other)

    low = ours - theirs - margin(ours - our_low, their_high - theirs)
    high = ours - theirs + margin(our_high - ours, theirs - their_low)
    # No difference is larger than its first rate, so neither is its floor.
    return max(min(low, our_low), -1), min(max(high, -their_low), 1)


def lead_interval(leads: ArrayLike, groups: ArrayLike) -> Estimate:
    """The mean over prompts of one spread less another."""
    means = pd.DataFrame({"value": np.asarray(leads), "group": np.asarray(groups)})
    found = _cluster_mean(means, (-2, 2), seed=0)
    if found.value is None or found.low is None:
        return found
    one_flip = max(found.value - 1, -2), min(found.value + 1, 2)
    return _widened(found, _unseen(found.value, means["group"].nunique(), one_flip))


def _unseen(value: float, clusters: int, bounds: tuple[float, float]) -> tuple[float, float]:
    """The mean, if as many clusters as could have gone unseen lay at either bound.

    Resampling knows only the clusters that it saw, and near a bound those may all be alike.
    """
    share = 1 - TAIL ** (1 / clusters)
    return value + share * (bounds[0] - value), value + share * (bounds[1] - value)


def _widened(found: Estimate, bounds: tuple[float, float]) -> Estimate:
    ends = np.array([found.low, found.high, *bounds], dtype=float)
    return found._replace(low=float(ends.min()), high=float(ends.max()))


def binomial_interval(total: float, count: float) -> Estimate:
    """For `total` ones in `count` independent draws."""
    if count == 0:
        return Estimate()
    low, high = binomial_bounds(total, count)
    rate = float(total / count)
    se = float(np.sqrt(rate * (1 - rate) / count)) if 0 < rate < 1 else None
    return Estimate(rate, float(low), float(high), se)


def binomial_bounds(total: ArrayLike, count: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Clopper-Pearson bounds, elementwise. Fractional totals vary less, so they are covered too."""
    ones = np.asarray(total, dtype=float)
    zeros = np.asarray(count, dtype=float) - ones
    if (ones < 0).any() or (zeros < -1e-6).any():
        raise ForelensError("A total of grades must lie between 0 and their count.")
    low = special.betaincinv(np.maximum(ones, 1e-9), zeros + 1, TAIL)
    high = special.betaincinv(ones + 1, np.maximum(zeros, 1e-9), 1 - TAIL)
    return np.where(ones > 0, low, 0.0), np.where(zeros > 0, high, 1.0)


@lru_cache(maxsize=16)
def cluster_draws(clusters: int, seed: int = 0) -> Float[np.ndarray, "draw cluster"]:
    """How often each resample holds each cluster. Draw 0 is the sample itself.

    A statistic built from per-cluster sums is bootstrapped by one product with this matrix.
    """
    shares = np.full(clusters, 1 / clusters)
    draws = np.random.default_rng(seed).multinomial(clusters, shares, RESAMPLES + 1).astype(float)
    draws[0] = 1
    draws.flags.writeable = False
    return draws


def summarise_draws(
    statistic: Float[np.ndarray, " draw"], clusters: int, bounds: tuple[float, float] = UNBOUNDED
) -> Estimate:
    """The estimate from a statistic's value under each of `cluster_draws`; NaN is undefined."""
    value, resampled = float(statistic[0]), statistic[1:][np.isfinite(statistic[1:])]
    if not np.isfinite(value):
        return Estimate()
    value = min(max(value, float(bounds[0])), float(bounds[1]))
    if clusters < 2 or len(resampled) < 2:
        return Estimate(value)
    se = float(resampled.std() * np.sqrt(clusters / (clusters - 1)))
    if se <= 1e-9 * max(1, abs(value)):
        if not np.isfinite(bounds).all():  # every cluster agrees
            return Estimate(value)
        return Estimate(value, *_unseen(value, clusters, bounds))
    # Percentiles follow skew but are too narrow for few clusters; Student's t is the reverse.
    low, high = np.quantile(resampled, [TAIL, 1 - TAIL])
    margin = _t_quantile(clusters) * se
    low, high = np.clip([min(low, value - margin), max(high, value + margin)], *bounds)
    return Estimate(value, float(low), float(high), se)


def _t_quantile(clusters: int) -> float:
    return float(special.stdtrit(clusters - 1, 1 - TAIL))


def _prompt_means(
    values: ArrayLike, prompts: ArrayLike, groups: ArrayLike | None, rate: bool
) -> pd.DataFrame:
    columns = {
        "value": np.asarray(values, dtype=float),
        "prompt": np.asarray(prompts),
        "group": np.asarray(prompts if groups is None else groups),
    }
    if len({len(column) for column in columns.values()}) > 1:
        raise ForelensError("Values, prompts and groups must be of the same length.")
    if np.isinf(columns["value"]).any():
        raise ForelensError("An infinite value has no mean; mark what is ungradable with NaN.")
    if rate and ((columns["value"] < 0) | (columns["value"] > 1)).any():
        raise ForelensError("The values of a rate must lie between 0 and 1.")
    graded = pd.DataFrame(columns).dropna(subset="value")
    return graded.groupby("prompt").agg(value=("value", "mean"), group=("group", "first"))


def _cluster_mean(means: pd.DataFrame, bounds: tuple[float, float], seed: int) -> Estimate:
    if means.empty:
        return Estimate()
    clusters, names = pd.factorize(means["group"], sort=True)
    draws = cluster_draws(len(names), seed)
    statistic = draws @ np.bincount(clusters, means["value"]) / (draws @ np.bincount(clusters))
    return summarise_draws(statistic, len(names), bounds)
