"""A result is never stale, and never hidden by a setting that it does not depend on."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import cli
from analyses import Report, Run, Study
from analyses.work.worker import Worker
from interp import ForelensError, Probe, custom_behavior, load_model
from steering import Vector
from tests import tiny

SWAP = 'words = ["yes"]\nagainst = ["no"]', 'words = ["no"]\nagainst = ["yes"]'


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def own_behavior(copied, tmp_path):
    """The copied run's behaviour file, where a test may edit it."""
    path = tiny.write_toy_behavior(tmp_path)
    Study(copied, behavior=path)
    return path


def test_an_edited_grader_grades_again_and_its_undoing_finds_the_old_results(
    copied, finished, own_behavior, monkeypatch, capsys
):
    before = Study(copied).traces("train")
    monkeypatch.delattr(Worker, "__init__")
    edit(own_behavior, *SWAP)
    assert cli.main(["grade", str(copied), "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    stored = [one for kind in ("traces", "rollouts", "steered") for one in Run(copied).stored(kind)]
    assert shown["changed"] == sum(one.grade is not None for one in stored)
    assert not shown["probes"] and not shown["steering"]
    assert [t.grade for t in Study(copied).traces("train")] == [1 - t.grade for t in before]
    edit(own_behavior, *reversed(SWAP))
    assert Study(copied).run().data == Report(finished).data


def test_the_probe_vector_and_page_never_keep_an_old_meaning(copied, own_behavior):
    old_probe, old_vector = Probe.load(copied / "probe.safetensors"), Study(copied).vector(1)
    Report(copied).save_html()
    edit(own_behavior, *SWAP)
    study = Study(copied, probe_layer=old_probe.layer)
    study.probe()
    new = Probe.load(copied / "probe.safetensors")
    assert torch.cosine_similarity(new.direction, old_probe.direction, dim=0) < -0.9
    assert not (copied / "vector.safetensors").exists() and not (copied / "report.html").exists()
    study.steer()
    torch.testing.assert_close(
        Vector.load(copied / "vector.safetensors").values, -old_vector.values
    )


def test_a_function_that_changes_midway_leaves_no_mixed_grades(tmp_path, toy_model):
    def behavior(grade):
        return custom_behavior("mine", "says it", tiny.toy_prompts(30), grade)

    def flipped_and_stopped(_, answer):
        seen.append(answer)
        if len(seen) > 6:
            raise KeyboardInterrupt
        return "no" in answer

    seen, sizes = [], {"train": 6, "val": 1, "test": 1, "responses": 2, "part_rows": 4}
    Study(tmp_path, toy_model, behavior(lambda _, a: "yes" in a), max_tokens=24, **sizes).traces(
        "train"
    )
    with pytest.raises(KeyboardInterrupt):
        Study(tmp_path, toy_model, behavior(flipped_and_stopped)).grade()
    graded = [trace for trace in Run(tmp_path).stored("traces") if not trace.pending]
    assert len(graded) == 4 and all(trace.grade == ("no" in trace.answer) for trace in graded)


def test_an_edited_prompt_is_refused(copied, own_behavior):
    text = Study(copied).prompts("test")[0].text
    [prompts] = (path for path in own_behavior.parent.glob("*.*") if path != own_behavior)
    edit(prompts, text, f"{text} again")
    with pytest.raises(ForelensError, match="no longer gives a prompt"):
        Study(copied)


def test_a_repeated_test_prompt_stays_out_of_training(copied, own_behavior):
    text = Study(copied).prompts("test")[0].text
    [prompts] = (path for path in own_behavior.parent.glob("*.*") if path != own_behavior)
    [line] = (line for line in prompts.read_text().splitlines() if text in line)
    prompts.write_text(f"{prompts.read_text().rstrip()}\n{line.replace(text, text.upper())}\n")
    study = Study(copied, train=191)
    assert len(study.all_prompts) == 201
    assert text not in [prompt.text.lower() for prompt in study.prompts("train")]
    with pytest.raises(ForelensError, match="Too few prompts"):
        Study(copied, train=192)


def test_other_layers_keep_the_later_tables_and_move_the_probe(copied, finished):
    before = Report(finished).data
    Study(copied, layers="0").probe()
    data = Report(copied).data
    assert (data["steering"], data["features"]) == (before["steering"], before["features"])
    assert data["best_layer"]["prediction"] == Probe.load(copied / "probe.safetensors").layer == 0
    assert any("steering results were found before layers changed" in n for n in data["notes"])
    assert Study(copied, layers="1,2").run().data == before
    assert Probe.load(copied / "probe.safetensors").layer == before["best_layer"]["prediction"]


def test_a_setting_that_fails_is_not_stored(copied):
    before = contents(copied)
    with pytest.raises(ForelensError, match="typo"):
        Study(copied, sae="typo")
    assert contents(copied) == before


def test_a_setting_that_a_later_release_adds_hides_nothing(copied, finished):
    """As if this release had added `targets`, so that no stored file names it."""
    saved = json.loads((copied / "manifest.json").read_text())
    del saved["settings"]["targets"]
    (copied / "manifest.json").write_text(json.dumps(saved))
    assert Report(copied).data == Report(finished).data


def test_one_zeroed_neuron_gets_no_old_samples(copied, toy_folder):
    model = load_model(toy_folder, "cpu")
    study = Study(copied, model)
    model.original_model.model.layers[2].mlp.down_proj.weight.data[:, 5] = 0
    for attempt in (lambda: study.traces("val"), lambda: Study(copied, model)):
        with pytest.raises(ForelensError, match="sampled with model"):
            attempt()


def test_looking_at_a_run_changes_nothing(copied):
    (copied / ".lock").unlink(missing_ok=True)
    before = contents(copied)
    study = Study(copied)
    study.activations("test", [1]), study.chosen_probe(), study.run().tables()
    assert cli.main(["show", str(copied)]) == 0
    assert contents(copied) == before


def test_a_read_only_run_is_exported(copied, tmp_path, monkeypatch):
    real = Path.open

    def guarded(path, mode="r", *more, **named):  # root is bound by no permission bits
        if "w" in mode and path.is_relative_to(copied):
            raise PermissionError(13, "Permission denied")
        return real(path, mode, *more, **named)

    monkeypatch.setattr(Path, "open", guarded)
    monkeypatch.setattr("analyses.figures.render", lambda *_: [])
    assert cli.main(["report", str(copied), "--export", str(tmp_path / "out")]) == 0
    assert {"steering.csv", "report.html"} <= {path.name for path in (tmp_path / "out").iterdir()}


def test_a_shared_run_holds_no_path_and_asks_for_its_model(
    copied, small, toy_folder, tmp_path, monkeypatch
):
    Report(copied).save_html()
    for path, data in contents(copied).items():
        for name in ("model", "behavior"):
            assert str(Path(small[name]).parent).encode() not in data, path
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "someone-else"))
    monkeypatch.setattr("analyses.run.places._given", {})
    assert Study(copied).run().data["steering"]
    with pytest.raises(ForelensError, match="Give it with --model"):
        Study(copied, responses=5).traces("val")
    theirs = shutil.copytree(toy_folder, tmp_path / "theirs")
    assert len(Study(copied, theirs).traces("val")) == 20
