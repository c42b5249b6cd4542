from functools import partial
from itertools import product

import numpy as np
import pytest
from scipy.stats import binom, binomtest

from interp.errors import ForelensError
from interp.stats import intervals
from interp.stats.intervals import Estimate, binomial_interval

mean_interval = partial(intervals.mean_interval, rate=True)
paired_difference = partial(intervals.paired_difference, rate=True)


def test_rows_of_a_cluster_count_once():
    values, clusters = np.repeat([0, 1] * 5, 100), np.repeat(range(10), 100)
    assert mean_interval(values, clusters).se == pytest.approx(0.16, abs=0.015)
    assert mean_interval(values, range(1000), clusters).se == pytest.approx(0.16, abs=0.015)


def test_prompts_weigh_equally_and_the_ungradable_are_dropped():
    assert mean_interval([1, 1, 1, 0, None, np.nan], list("aaabbc")).value == 0.5
    assert mean_interval([np.nan], ["a"]) == Estimate()


def test_no_false_certainty():
    exact = binomtest(0, 32).proportion_ci()
    assert mean_interval([0] * 32, range(32))[:3] == pytest.approx((0, 0, exact.high))
    assert mean_interval([0, 1], ["a", "a"]) == Estimate(0.5)
    assert mean_interval([12.0] * 3, range(3), rate=False) == Estimate(12.0)
    same = paired_difference([1] * 8, range(8), [1] * 8, range(8))
    assert same.low < -0.3 and same.high > 0.3


def test_small_values_are_no_rate_unless_they_are_said_to_be():
    values = np.random.default_rng(0).uniform(0, 0.9, 6) ** 4
    small, large = (mean_interval(values * scale, range(6), rate=False) for scale in (1, 100))
    assert large == pytest.approx([100 * field for field in small])
    with pytest.raises(ForelensError, match="between 0 and 1"):
        mean_interval(values * 100, range(6))


def test_coverage_with_few_skewed_clusters():
    rng = np.random.default_rng(0)
    found = [
        mean_interval(rng.binomial(8, rng.beta(0.4, 1.6, 8)) / 8, range(8)) for _ in range(200)
    ]
    assert np.mean([each.low <= 0.2 <= each.high for each in found]) >= 0.94
    assert np.mean([each.high - each.low for each in found]) < 0.6


def test_pairing_is_by_prompt_and_removes_what_prompts_share():
    rng = np.random.default_rng(0)
    shared, prompts = rng.random(30) * 0.7, np.arange(30)
    raised = shared + 0.1 + 0.01 * rng.random(30)
    found = paired_difference(raised, prompts, shared[:0:-1], prompts[:0:-1])
    assert 0.08 < found.low < found.value < found.high < 0.13


@pytest.mark.parametrize("prompts", [12, 24, 40])
def test_rates_and_spreads_near_their_bounds_are_covered(prompts):
    """Exactly, over every count of single responses."""
    ids = np.arange(prompts)
    rates = [mean_interval(ids < ones, ids) for ones in range(prompts + 1)]
    spreads = [paired_difference(ids < ones, ids, ids < 0, ids) for ones in range(prompts + 1)]
    assert all(spread.low <= rate.low for spread, rate in zip(spreads, rates, strict=True))
    for found, truth in product((rates, spreads), np.linspace(0.002, 0.998, 200)):
        held = [one.low <= truth <= one.high for one in found]
        assert binom.pmf(range(prompts + 1), prompts, truth) @ held >= 0.94


def test_rare_prompts_with_high_odds_are_allowed_for():
    rng = np.random.default_rng(0)
    found = [mean_interval(rng.beta(0.02, 0.98, 24), range(24)) for _ in range(100)]
    assert np.mean([each.low <= 0.02 <= each.high for each in found]) >= 0.94


@pytest.mark.parametrize("ones", [0, 3, 10])
def test_binomial_interval_is_the_exact_one(ones):
    assert binomial_interval(ones, 10)[1:3] == pytest.approx(binomtest(ones, 10).proportion_ci())
