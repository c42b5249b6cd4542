"""Runs that the first release stored open whole, and go on."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from analyses import Report, Run, Study
from interp import Probe
from steering import Vector

FIXTURE = Path(__file__).parents[1] / "fixtures" / "run-format-1"


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_whole(data, renewed=False):
    expected = json.loads((FIXTURE / "expected.json").read_text())
    assert {name: data[name] for name in ("counts", "tokens", "best_layer")} == expected["totals"]
    assert [[row["method"], row["rate"]] for row in data["steering"]] == expected["steering"]
    scored = [row for row in data["probes"] if row["part"] not in ("reasoning", "unstated")]
    assert len(scored) == expected["probe_rows"] and data["features"]
    assert ["earlier rule" in note for note in data["notes"]] == ([] if renewed else [True] * 3)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURE / "run", tmp_path / "run")


def test_it_opens_whole_and_is_left_as_it_was(folder):
    before = files_of(folder)
    assert_whole(Report(folder).data)
    study, probe = Study(folder), Probe.load(folder / "probe.safetensors")
    expected = json.loads((FIXTURE / "expected.json").read_text())["mean_prediction"]
    assert probe.predict(study.activations("test")).mean() == pytest.approx(expected, abs=1e-5)
    assert study.chosen_probe().digest == probe.digest
    stored = Vector.load(folder / "vector.safetensors")
    torch.testing.assert_close(stored.values, study.vector(1).values)
    assert files_of(folder) == before
    assert_whole(study.run().data, renewed=True)


def test_its_results_outlast_the_upgrade_and_a_change_of_settings(folder):
    Study(folder, responses=3).probe()
    assert json.loads((folder / "manifest.json").read_text())["format_version"] == 7
    assert not Report(folder).data["steering"]
    assert_whole(Study(folder, responses=4).report().data)


def test_its_paths_still_lead_to_the_model_and_then_leave_the_run(folder, tmp_path):
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["settings"]["model"] = manifest["model"]["name"] = str(tmp_path / "toy")
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert Report(folder).data["model"] == "toy"
    Study(folder, responses=3)
    assert str(tmp_path) not in (folder / "manifest.json").read_text()
    assert Run(folder).paths == {"model": tmp_path / "toy"}


def test_a_run_on_a_reasoning_model_opens_with_its_probes(data, tmp_path):
    source = data / "runs" / "smollm3-myopia"
    stored = json.loads((source / "results" / "probes.json").read_text())["result"]
    folder = shutil.copytree(source, tmp_path / "run", copy_function=shutil.copyfile)
    for path in (folder, *folder.glob("*/")):
        path.chmod(0o755)
    for upgraded in (False, True):
        if upgraded:
            Study(folder, behavior="myopic-reward", steer_responses=2)
        report = Report(folder).data
        site = {"hook": "resid_post", "pool": "last"}
        assert report["probes"] == [row | site for row in stored["probes"]]
        assert report["counts"]["responses"]["graded"] == 542
        assert Study(folder).chosen_probe().layer == stored["best_layer"]["prediction"]
