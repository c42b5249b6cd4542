"""What was under way when a run was stopped is kept, and going on from it changes nothing."""

from dataclasses import replace

import pytest
import torch

from analyses import Run, Study
from analyses.probes import stage
from interp import fit_probe
from interp.progress import Progress
from steering import FPCG, AddVector, BestOfN, EarlyExit, ForcedAnswers
from tests.findings import steered


class CtrlC(Progress):
    def __init__(self, after=float("inf")):
        self.after, self.done = after, 0

    def tokens(self, done, expected):
        self.done = done
        if done >= self.after:
            raise KeyboardInterrupt


def exact(trace):
    readings = [round(choice["reading"] or 0, 3) for choice in trace.choices]
    return replace(trace, logprob=0, choices=readings)


def stopped_and_resumed(folder, settings, work, share, prepare=lambda study: None):
    """What `work` gives in one go and after a stop, and the share of tokens drawn twice."""
    progress = CtrlC()
    whole, broken = (Study(folder / name, **settings, progress=progress) for name in "ab")
    prepare(whole), prepare(broken)
    expected = work(whole)
    total, progress.after = progress.done, share * progress.done
    with pytest.raises(KeyboardInterrupt):
        work(broken)
    first, progress.after = progress.done, float("inf")
    found = work(Study(folder / "b", progress=progress))
    assert not (folder / "b" / "drafts.json").exists()
    return expected, found, (first + progress.done) / total - 1


@pytest.mark.parametrize("pool", ["mean", "asked"])
@pytest.mark.parametrize("share", [0.5, 0.9])  # in the reasoning, and in the answer
def test_responses_and_their_activations(tmp_path, small, pool, share):
    def work(study):
        return study.traces("train")

    whole, resumed, again = stopped_and_resumed(tmp_path, small | {"pool": pool}, work, share)
    assert list(map(exact, whole)) == list(map(exact, resumed)) and again < 0.2
    assert [t.logprob for t in resumed] == pytest.approx([t.logprob for t in whole], abs=1e-4)
    one, other = (Study(tmp_path / name) for name in "ab")
    torch.testing.assert_close(
        *(own.activations("train", pool=pool).layer(1) for own in (one, other)), atol=1e-3, rtol=0
    )
    torch.testing.assert_close(one.vector(1).values, other.vector(1).values, atol=1e-3, rtol=0)


def test_rollouts(tmp_path, small):
    def work(study):
        study.work.rollouts(study.traces("test"), study.work.run.cuts("test"))
        return study.work.run.rollouts()

    whole, resumed, again = stopped_and_resumed(
        tmp_path, small, work, 0.7, lambda study: study.traces("test")
    )
    assert whole == resumed and again < 0.25


def test_every_policy(tmp_path, small, finished):
    study = Study(finished)
    probe = fit_probe(study.activations("train", [1]).pooled("both"), 1)
    policies = [
        FPCG(probe, candidates=4, vector=AddVector(study.vector(1), 0.1, scope="reasoning")),
        FPCG(probe, candidates=4, target=0.3),
        FPCG(ForcedAnswers(), "away", 4, adaptive=True),
        BestOfN(probe, count=3),
        EarlyExit(probe, 0.6),
        AddVector(study.vector(1), -0.2),
    ]

    def work(study):
        return [list(map(exact, own)) for own in steered(study, policies, "test", 2)]

    whole, resumed, again = stopped_and_resumed(
        tmp_path, small, work, 0.7, lambda study: study.traces("test")
    )
    assert whole == resumed and again < 0.25


def test_a_run_that_starts_again_with_other_settings_takes_no_draft(tmp_path, small):
    with pytest.raises(KeyboardInterrupt):
        Study(tmp_path, **small, progress=CtrlC(200)).traces("train")
    assert Run(tmp_path).samples.drafts()
    Study(tmp_path, temperature=0.5)
    assert not Run(tmp_path).samples.drafts()


def test_finished_layers_of_a_sweep(copied, monkeypatch):
    real, fitted = stage.fit_layer, []

    def fit_layer(train, val, layer, *more):
        fitted.append(layer)
        if fitted == [0, 1]:
            raise KeyboardInterrupt
        return real(train, val, layer, *more)

    monkeypatch.setattr(stage, "fit_layer", fit_layer)
    with pytest.raises(KeyboardInterrupt):
        Study(copied, layers="all", pool="running").probe()
    Study(copied).probe()
    assert fitted == [0, 1, 1, 2]
