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

from analyses import Report, Study
from analyses.progress import Progress
from analyses.splits import assign_splits
from analyses.worker import Worker
from interp import ForelensError, Probe, Prompt, load_behavior, load_model
from steering import Vector
from tests import tiny

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "run-format-1"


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
        assert Report(folder).data == Report(tmp_path / "unbroken").data
        assert not list(folder.rglob("*.tmp"))


def test_a_full_disk_and_ctrl_c_lose_only_the_work_in_flight(
    tmp_path, small, finished, monkeypatch
):
    writes, real = [], os.fsync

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
    assert Study(tmp_path, **small).run().data == Report(finished).data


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
    assert "left out" in study.report().data["notes"][-1] and not study.report().data["probes"]
    data = study.run().data
    assert before.items() <= files_of(copied, "traces", "rollouts", "steered").items()
    assert study.prompts("test") == test_prompts
    assert len(list(study.stored("traces"))) == data["distribution"]["responses"] == 23 * 5
    assert {len(own) for own in study.rollouts().values()} == {4}
    assert {row["layer"] for row in data["probes"]} == {0, 1, 2}
    assert ("Reading activations", 21 * 4) in progress.stages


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


def test_grading_again_samples_nothing(tmp_path, small, monkeypatch):
    path = tiny.write_toy_behavior(tmp_path)
    before = Study(tmp_path / "run", **small | {"behavior": path}).traces("train")
    path.write_text(
        path.read_text().replace(
            'words = ["yes"]\nagainst = ["no"]', 'words = ["no"]\nagainst = ["yes"]'
        )
    )
    monkeypatch.delattr(Worker, "__init__")
    study = Study(tmp_path / "run", behavior=path)
    assert study.grade() == len(before)
    assert [t.grade for t in study.traces("train")] == [1 - t.grade for t in before]


def test_a_second_writer_is_refused(copied):
    with Study(copied).working():
        assert Report(copied).data["steering"]
        for attempt in (lambda: Study(copied).run(), lambda: Study(copied, train=20)):
            with pytest.raises(ForelensError, match="Another process is writing"):
                attempt()


@pytest.mark.parametrize(
    "kind", ["traces", "rollouts", "steered", "grades", "activations/layer-1", "results"]
)
def test_a_damaged_file_is_named_and_only_its_part_is_redone(copied, finished, kind):
    victim = sorted((copied / kind).iterdir())[0]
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
    (copied / "manifest.json").write_text(json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(ForelensError, match=r"format version 2.*Upgrade"):
        Study(copied)


def test_a_format_1_run_opens_whole(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    expected, data = json.loads((FORMAT_1 / "expected.json").read_text()), Report(folder).data
    assert {name: data[name] for name in ("counts", "tokens", "best_layer")} == expected["totals"]
    assert [[row["method"], row["rate"]] for row in data["steering"]] == expected["steering"]
    assert len(data["probes"]) == expected["probe_rows"] and data["features"] and not data["notes"]
    study, probe = Study(folder), Probe.load(folder / "probe.safetensors")
    assert probe.predict(study.activations("test")).mean() == pytest.approx(
        expected["mean_prediction"], abs=1e-5
    )
    torch.testing.assert_close(
        Vector.load(folder / "vector.safetensors").values, study.vector(1).values
    )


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
