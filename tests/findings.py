"""Comparing runs whose rows met in other batches, which changes rounding and nothing else."""

import pytest

from analyses.arms.stage import measure


def steered(study, policies, split, responses=1):
    """Each policy's responses."""
    return [one.traces for one in measure(study.work, policies, split, responses)]


def assert_same_findings(report, other):
    for kind in ("traces", "rollouts"):
        assert _samples(report, kind) == _samples(other, kind)
    for name in ("counts", "tokens", "best_layer", "distribution", "notes"):
        assert report.data[name] == other.data[name], name
    for name, column in (("steering", "rate"), ("probes", "brier")):
        got, wanted = ([row[column] for row in one.data[name]] for one in (report, other))
        assert got == pytest.approx(wanted, abs=0.02), name


def _samples(report, kind):
    fields = ("prompt", "trace", "step", "number", "response", "response_ids", "answer", "grade")
    found = report.run.stored(kind)
    return sorted(repr([getattr(one, name, None) for name in fields]) for one in found)
