"""The length that a dry run assumes for a response that it could not wait for."""

from types import SimpleNamespace

import numpy as np
import pytest

from analyses.settings import Settings
from analyses.work.lengths import expected_length


@pytest.mark.parametrize(("so_far", "limit"), [(0, 4096), (20, 704), (900, 4096), (255.5, 256)])
def test_it_is_the_mean_of_the_usual_lengths_that_are_longer(so_far, limit):
    lengths = np.random.default_rng(0).lognormal(np.log(505), 0.74, 400_000)
    expected = lengths[lengths > so_far].clip(max=limit).mean()
    found = expected_length(so_far, Settings(max_tokens=limit), None)
    assert found == pytest.approx(expected, rel=0.01)


def test_a_scaffold_is_as_short_as_its_sentences():
    settings = Settings(format="scaffold")
    behavior = SimpleNamespace(scaffold=SimpleNamespace(sentences=3))
    assert [expected_length(so_far, settings, behavior) for so_far in (5, 90)] == [64, 90]
