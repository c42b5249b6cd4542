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
    # Wilson's interval at the effective sample size, which stays honest near 0 and 1.
    size = found.value * (1 - found.value) / found.se**2
    spread = _t_quantile(means["group"].nunique()) ** 2 / size
    centre = (found.value + spread / 2) / (1 + spread)
    half = np.sqrt(spread * found.value * (1 - found.value) + spread**2 / 4) / (1 + spread)
    return found._replace(low=float(max(centre - half, 0)), high=float(min(centre + half, 1)))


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
    differences = first.assign(value=first["value"] - other.reindex(first.index)).dropna()
    return _cluster_mean(differences, (-1, 1) if rate else UNBOUNDED, seed)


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
        # Every cluster agrees. A share this large of others could still have gone unseen.
        unseen = 1 - TAIL ** (1 / clusters)
        if not np.isfinite(bounds).all():
            return Estimate(value)
        return Estimate(value, *(value + unseen * (bound - value) for bound in bounds))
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
