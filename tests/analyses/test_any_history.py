"""After any sequence of commands, edits and kills, a run is what a fresh one would be.

Only the training split grows here: no prompt ever moves, so a run whose other splits grew after
it had drawn its training prompts has other prompts than a fresh one.
"""

import os
import random
import shutil
from contextlib import suppress
from itertools import count

import pytest
import torch

from analyses import Report, Run, Study
from analyses.work import saving
from interp import Probe
from interp.progress import Progress
from interp.store.folder import DamagedFile
from steering import Vector
from tests import tiny
from tests.analyses.test_staleness import SWAP

HISTORIES = int(os.environ.get("FORELENS_HISTORIES", 3))
MOVES = 7
CHOICES = {
    "train": [10, 12],
    "responses": [3, 4],
    "rollouts": [2, 3],
    "cuts": [1, 2],
    "resampled": [4, 8],
    "labels": ["forced", "resampled"],
    "pool": ["last", "asked-both"],
    "layers": ["1", "1,2"],
    "probe": ["linear", "forced"],
    "arms": ["fpcg,audit", "vector,instruction", "fpcg,vector"],
    "vector_layers": ["1", "1,2"],
    "steer_responses": [1, 2],
}
VERBS = ["sample", "probe", "steer", "steer", "grade"]


class Killed(BaseException):
    pass


class History:
    def __init__(self, folder, small, seed, monkeypatch):
        self.rng, self.monkeypatch, self.run = random.Random(seed), monkeypatch, folder / "run"
        self.behavior = tiny.write_toy_behavior(folder)
        self.settings = small | {name: own[0] for name, own in CHOICES.items()}
        self.settings |= {"behavior": self.behavior, "multipliers": "0.3", "part_rows": 16}
        self.study().probe(), self.study().steer()

    def study(self, folder=None, **more):
        return Study(folder or self.run, **self.settings, **more)

    def change_a_setting(self):
        name = self.rng.choice(list(CHOICES))
        self.settings[name] = self.rng.choice(
            [v for v in CHOICES[name] if v != self.settings[name]]
        )

    def edit_the_behavior(self):
        text = self.behavior.read_text()
        old, new = self.rng.choice([SWAP, ("says yes", "agrees")])
        self.behavior.write_text(text.replace(old, new) if old in text else text.replace(new, old))

    def truncate_a_file(self):
        kinds = "traces", "rollouts", "steered", "forced", "grades", "results"
        path = self.rng.choice(sorted((self.run / self.rng.choice(kinds)).glob("*.json*")))
        path.write_bytes(path.read_bytes()[:-20])

    def command(self, **more):
        getattr(self.study(**more), self.rng.choice(VERBS))()

    def ctrl_c(self):
        class Impatient(Progress):
            def tokens(self, done, expected):
                if next(steps) == last:
                    raise KeyboardInterrupt

        steps, last = count(), self.rng.randrange(30)
        with suppress(KeyboardInterrupt):
            self.command(progress=Impatient())

    def kill(self):
        """Dead at some write: nothing later reaches the disk."""
        writes, last, real = count(), self.rng.randrange(25), os.fsync

        def fsync(descriptor):
            if next(writes) >= last:
                raise Killed
            real(descriptor)

        with self.monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(os, "fsync", fsync)
            patch.setattr(saving, "SECONDS_BETWEEN_SAVES", 0)
            self.command()

    def move(self):
        changes = [self.change_a_setting] * 3 + [self.edit_the_behavior, self.truncate_a_file]
        self.rng.choice(changes)()
        self.rng.choice([self.command, self.command, self.ctrl_c, self.kill])()


def assert_close(ours, theirs, where):
    """Rows that met in other batches differ by rounding, and so do the digests of probes."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), where
        for name in theirs.keys() - {"arm", "digests"}:
            assert_close(ours[name], theirs[name], f"{where}/{name}")
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs), where
        for place, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_close(*pair, f"{where}/{place}")
    else:
        assert ours == (pytest.approx(theirs, abs=0.02) if isinstance(theirs, float) else theirs), (
            where
        )


def assert_same_views(folder, fresh, whole):
    for kind, name in (Probe, "probe.safetensors"), (Vector, "vector.safetensors"):
        if (folder / name).exists() or (whole and (fresh / name).exists()):
            ours, theirs = kind.load(folder / name), kind.load(fresh / name)
            assert ours.site == theirs.site and vars(ours).get("setup") == vars(theirs).get("setup")
            pair = (one.direction if kind is Probe else one.values for one in (ours, theirs))
            assert torch.cosine_similarity(*pair, dim=0) > 0.9999


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_a_run_equals_a_fresh_one_with_its_final_settings(tmp_path, small, seed, monkeypatch):
    history = History(tmp_path, small, seed, monkeypatch)
    for _ in range(MOVES):
        history.move()
    fresh = history.study(tmp_path / "fresh")
    fresh.probe(), fresh.steer()
    expected = fresh.report()

    # Before it is finished, whatever it shows without a note is already right.
    study = history.study()
    study.grade()
    with suppress(DamagedFile):
        for stage, result in Report(history.run).found.items():
            if result and not result.changed:
                assert_close(result.values, expected.results[stage], stage)
    assert_same_views(history.run, tmp_path / "fresh", whole=False)

    study.probe(), study.steer()
    assert_close(study.report().data, expected.data, "report")
    assert_same_views(history.run, tmp_path / "fresh", whole=True)
    for split in "train", "val", "test":
        ours, theirs = (run.stored_traces(split) for run in (Run(history.run), fresh.work.run))
        assert [(t.key, t.grade) for t in ours] == [(t.key, t.grade) for t in theirs]
    shutil.rmtree(history.run)
