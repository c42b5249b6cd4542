"""A run survives being stopped, grown, damaged and opened by someone else."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from analyses import Report, Run, Study
from analyses.run.splits import assign_splits
from analyses.work import saving
from analyses.work.worker import Worker
from interp import ForelensError, Prompt, custom_behavior, load_behavior, load_model
from interp.progress import Progress
from steering import Unsteered
from tests import tiny
from tests.findings import assert_same_findings


class Recorder(Progress):
    def __init__(self):
        self.stages, self.notes = [], []

    def stage(self, name, total=None):
        self.stages.append((name, total))
        return super().stage(name, total)

    def note(self, text):
        self.notes.append(text)


def files_of(folder, *kinds):
    return {
        path.name: path.read_bytes() for kind in kinds for path in (folder / kind).glob("*.jsonl")
    }


def test_twenty_kills_change_nothing(tmp_path, small):
    script = Path(__file__).with_name("kill_repeatedly.py")
    subprocess.run([sys.executable, script, tmp_path, json.dumps(small)], check=True, timeout=600)
    killed = list(tmp_path.glob("killed-*"))
    assert killed
    for folder in killed:
        assert_same_findings(Report(folder), Report(tmp_path / "unbroken"))
        assert not list(folder.rglob("*.tmp"))


def test_a_full_disk_and_ctrl_c_lose_only_the_work_in_flight(
    tmp_path, small, finished, monkeypatch
):
    writes, real = [], os.fsync
    monkeypatch.setattr("analyses.run.places.write_atomically", lambda *_: None)

    def failing(descriptor):
        writes.append(descriptor)
        if len(writes) in (1, 2, 8, 24, 45):
            raise (
                OSError(errno.ENOSPC, "No space left on device")
                if len(writes) % 2
                else KeyboardInterrupt
            )
        real(descriptor)

    monkeypatch.setattr(os, "fsync", failing)
    for _ in range(5):
        with pytest.raises((OSError, KeyboardInterrupt)):
            Study(tmp_path, **small).run()
    assert_same_findings(Study(tmp_path, **small).run(), Report(finished))


class Stopper(Progress):
    """Stops a stage dead, with no chance to save, once it has finished so many rows."""

    def __init__(self, name, rows, monkeypatch):
        self.name, self.rows, self.monkeypatch, self.saved = name, rows, monkeypatch, 0

    def stage(self, name, total=None):
        self.current, self.done = name, 0

        def tick(more):
            self.done += more

        return tick

    def tokens(self, done, expected):
        if self.current == self.name and self.done >= self.rows:
            self.saved = self.saved or self.done  # this step's save is the last
            if self.done > self.saved:
                self.monkeypatch.setattr(saving.Saver, "flush", lambda _: None)
                raise SystemExit


@pytest.mark.parametrize(
    ("stage", "kind"),
    [
        ("Sampling responses", "traces"),
        ("Resampling", "rollouts"),
        ("Steering", "steered"),
    ],
)
def test_rows_are_saved_graded_and_reported_while_their_batch_runs(
    tmp_path, small, monkeypatch, stage, kind
):
    monkeypatch.setattr(saving, "SECONDS_BETWEEN_SAVES", 0)
    stopper = Stopper(stage, 5, monkeypatch)
    with pytest.raises(SystemExit):
        Study(tmp_path, **small | {"part_rows": 10_000, "batch_rows": 16}, progress=stopper).run()
    saved = Run(tmp_path).stored(kind)
    assert len(saved) >= stopper.saved >= 5 and not any(one.pending for one in saved)
    if kind == "traces":
        assert Report(tmp_path).data["notes"] == [
            f"Only {len(saved)} of 84 responses have been sampled so far."
        ]


def test_a_grader_that_fails_loses_no_sample_and_no_grade(tmp_path, toy_model):
    graded, most = [], [30]

    def grade(_, answer):
        if len(graded) >= most[0]:
            raise KeyboardInterrupt
        graded.append(answer)
        return "yes" in answer

    behavior = custom_behavior("mine", "says it", tiny.toy_prompts(30), grade)
    sizes = {"train": 12, "val": 2, "test": 2, "responses": 4, "max_tokens": 24, "part_rows": 8}
    study = Study(tmp_path, toy_model, behavior, **sizes)
    with pytest.raises(KeyboardInterrupt):
        study.traces("train")
    counts = Report(tmp_path).data["counts"]["responses"]
    assert (counts["graded"], counts["pending"]) == (24, 8)
    most[0] = 1000
    assert len(study.traces("train")) == 48 and len(graded) == 30 + 24


def test_a_finished_run_resumes_without_its_model(copied, finished, monkeypatch):
    monkeypatch.delattr(Worker, "__init__")
    assert Study(copied).run().data == Report(finished).data


def test_more_of_everything_adds_to_a_run(copied):
    before, test_prompts = (
        files_of(copied, "traces", "rollouts", "steered"),
        Study(copied).prompts("test"),
    )
    progress = Recorder()
    study = Study(copied, train=14, responses=5, rollouts=4, layers="0,1,2", progress=progress)
    waiting = study.report().data
    assert "probes results are left out" in waiting["notes"][1] and not waiting["best_layer"]
    data = study.run().data
    assert before.items() <= files_of(copied, "traces", "rollouts", "steered").items()
    assert study.prompts("test") == test_prompts
    assert len(list(study.work.run.stored("traces"))) == data["distribution"]["responses"] == 23 * 5
    assert {len(own) for own in study.work.run.rollouts().values()} == {4}
    assert {row["layer"] for row in data["probes"]} == {0, 1, 2}
    assert sum(count for name, count in progress.stages if name == "Reading activations") == 21 * 4


def test_four_responses_and_then_ten_are_the_same_ten(tmp_path, small):
    Study(tmp_path / "grown", **small).traces("val")
    grown = Study(tmp_path / "grown", responses=10).traces("val")
    whole = Study(tmp_path / "whole", **small | {"responses": 10}).traces("val")
    assert [t.key for t in grown] == [t.key for t in whole]


@pytest.mark.parametrize(
    "change",
    [
        {"temperature": 0.7},
        {"seed": 1},
        {"max_tokens": 30},
        {"format": "none"},
        {"system": "Be kind."},
        {"behavior": "refusal", "prompts": "starter"},
        {"dtype": "bfloat16"},
    ],
)
def test_a_change_to_the_samples_is_refused_by_name(copied, change):
    manifest = (copied / "manifest.json").read_bytes()
    with pytest.raises(ForelensError, match=next(iter(change))):
        Study(copied, **change)
    assert (copied / "manifest.json").read_bytes() == manifest


def test_another_model_is_refused_and_a_moved_one_is_not(
    copied, random_folder, toy_folder, tmp_path
):
    with pytest.raises(ForelensError, match="sampled with model"):
        Study(copied, load_model(random_folder()))
    moved = shutil.copytree(toy_folder, tmp_path / "moved")
    assert len(Study(copied, moved, responses=5).traces("val")) == 20


def scale(model, factor):
    return model.hooks([("blocks.1.hook_resid_post", lambda x, hook: x + factor * x.roll(1, -1))])


def test_a_model_that_was_hooked_or_edited_gets_no_stale_results(copied, toy_folder):
    model = load_model(toy_folder, "cpu")
    study, seen = Study(copied, model), []
    before = study.traces("val")
    with model.hooks([("blocks.1.hook_resid_post", lambda x, hook: seen.append(1))]):
        assert study.traces("val") == before
        count = len(seen)
        model(torch.tensor([[1]]))
        assert len(seen) == count + 1
    with scale(model, 1), pytest.raises(ForelensError, match="hooks"):
        study.traces("val")
    assert study.traces("val") == before
    model.blocks[0].mlp.out.weight.data *= 0
    with pytest.raises(ForelensError, match="sampled with model"):
        study.traces("val")


def test_a_run_on_a_hooked_model_needs_those_hooks(tmp_path, small, toy_model):
    settings = small | {"model": toy_model}
    with scale(toy_model, 1):
        hooked = Study(tmp_path / "hooked", **settings).traces("val")
    assert hooked != Study(tmp_path / "plain", **settings).traces("val")
    with pytest.raises(ForelensError, match="hooks"):
        Study(tmp_path / "hooked", responses=5).traces("val")
    with scale(toy_model, 2), pytest.raises(ForelensError, match="hooks"):
        Study(tmp_path / "hooked", toy_model)
    with scale(toy_model, 1):
        assert len(Study(tmp_path / "hooked", toy_model, responses=5).traces("val")) == 20


def test_a_second_writer_is_refused(copied):
    with Run(copied).writing():
        assert Report(copied).data["steering"]
        for attempt in (
            lambda: Study(copied).compare(Unsteered(), responses=9),
            lambda: Study(copied, train=20),
        ):
            with pytest.raises(ForelensError, match="Another process is writing"):
                attempt()


@pytest.mark.parametrize(
    "kind", ["traces", "rollouts", "steered", "grades", "activations/layer-1", "results"]
)
def test_a_damaged_file_is_named_and_only_what_it_held_is_redone(copied, finished, kind):
    victim = sorted((copied / kind).iterdir())[-1 if kind == "results" else 0]
    data = victim.read_bytes()
    victim.write_bytes(data[:-40] + bytes(byte ^ 1 for byte in data[-40:]))
    if "activations" not in kind:
        with pytest.raises(ForelensError, match=f"{victim.name} is damaged"):
            Report(copied).data  # noqa: B018
    progress = Recorder()
    study = Study(copied, part_rows=24, progress=progress)
    data = study.run().data
    for split in ("train", "val", "test"):
        whole = Study(finished).activations(split).layer(1)
        torch.testing.assert_close(study.activations(split).layer(1), whole, atol=1e-4, rtol=0)
    assert victim.name in progress.notes[0]
    assert [row["rate"] for row in data["steering"]] == [
        row["rate"] for row in Report(finished).data["steering"]
    ]
    assert data["counts"] == Report(finished).data["counts"]
    assert all(total <= 24 for name, total in progress.stages if total)


def test_a_newer_format_is_refused(copied):
    manifest = json.loads((copied / "manifest.json").read_text())
    (copied / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(ForelensError, match=r"format version 99.*Upgrade"):
        Study(copied)


def test_nothing_outside_the_folder_is_read_or_written(copied, tmp_path):
    outside = tmp_path / "outside.json"
    outside.write_text("{}")
    (copied / "report.html").symlink_to(outside)
    with pytest.raises(ForelensError, match="outside the run folder"):
        Report(copied).save_html()
    manifest = json.loads((copied / "manifest.json").read_text())
    for change, message in [
        ({"prompts": "../../outside"}, "outside the run folder"),
        ({"model": {"name": 3}}, "manifest.json is damaged"),
        ({"splits": manifest["splits"] | {"val": ["nobody"]}}, "manifest.json is damaged"),
        ({"settings": manifest["settings"] | {"trust_remote_code": True}}, "Unknown setting"),
    ]:
        (copied / "manifest.json").write_text(json.dumps(manifest | change))
        with pytest.raises(ForelensError, match=message):
            Study(copied)
    assert outside.read_text() == "{}"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layers": "1,3"}, "Layer 3 is out of range"),
        ({"train": 195}, "Too few prompts: 200"),
        ({"max_tokens": 510}, "context of 512"),
        ({"responses": 0}, "Bad responses 0"),
        ({"temprature": 1}, "Did you mean 'temperature'"),
    ],
)
def test_mistakes_are_caught_before_anything_is_written(tmp_path, small, change, message):
    with pytest.raises(ForelensError, match=message):
        Study(tmp_path / "run", **small | change)
    assert not (tmp_path / "run").exists()


def test_a_folder_of_other_files_is_left_alone(tmp_path, small):
    (tmp_path / "thesis.tex").write_text("")
    with pytest.raises(ForelensError, match="holds other files"):
        Study(tmp_path, **small)


def test_near_duplicates_share_a_split_and_test_prompts_never_move():
    prompts = [Prompt(str(n), "", group=str(n // 3)) for n in range(90)]
    small, large = (
        assign_splits(prompts, {"train": n, "val": 7, "test": 8}, 0, {}) for n in (5, 40)
    )
    groups = [{int(id) // 3 for id in ids} for ids in large.values()]
    assert sum(map(len, groups)) == len(set().union(*groups))
    assert small["test"] == large["test"]
    grown = assign_splits(prompts, {"train": 9, "val": 7, "test": 20}, 0, small)
    assert all(grown[split][: len(ids)] == ids for split, ids in small.items())


def test_results_are_given_for_each_letter(tmp_path, toy_model):
    behavior = load_behavior("myopic-reward", "starter", scaffolded=True)
    sizes = {"train": 12, "val": 1, "test": 1, "responses": 1, "sentence_cap": 2}
    study = Study(tmp_path, toy_model, behavior, format="scaffold", longest_prompt=400, **sizes)
    traces = study.traces("train")
    letters = [study.all_prompts[trace.prompt].fields["letter"] for trace in traces]
    assert [trace.grade for trace in traces] == [
        int(t.answer.endswith(own)) for t, own in zip(traces, letters, strict=True)
    ]
    mean_odds = sum(trace.odds for trace in traces) / len(traces)
    assert study.report().data["distribution"]["rate"] == pytest.approx(mean_odds)
    for letter, row in study.report().data["by_letter"].items():
        odds = [trace.odds for trace, own in zip(traces, letters, strict=True) if own == letter]
        assert row["rate"] == pytest.approx(sum(odds) / len(odds))
