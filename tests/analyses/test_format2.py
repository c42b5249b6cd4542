"""Runs of format 2 keep their figures, and give no verdict until they are renewed."""

import json
import shutil
from pathlib import Path

import pytest

from analyses import Report, Study
from interp import Probe
from steering import FPCG
from tests.analyses.test_format1 import files_of

FIXTURE = Path(__file__).parents[1] / "fixtures" / "run-format-2"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURE / "run", tmp_path / "run")


def test_it_opens_whole_and_says_that_an_earlier_rule_made_it(folder):
    before, report = files_of(folder), Report(folder)
    data = report.data
    assert (data["counts"], data["best_layer"]) == (EXPECTED["counts"], EXPECTED["best_layer"])
    assert [[r["kind"], r["part"], r["outcome_brier"]] for r in data["probes"]] == EXPECTED[
        "probes"
    ]
    assert [[r["method"], r["rate"], r["low"]] for r in data["steering"]] == EXPECTED["steering"]
    assert data["verdict"]["predicts"] is None and "`forelens probe`" in data["verdict"]["text"]
    assert len(data["notes"]) == 3 and all("earlier rule" in note for note in data["notes"])
    assert "earlier rule" in report.html()
    assert report.rows["predicted"].isna().tolist() == (report.rows["split"] == "train").tolist()

    study, probe = Study(folder), Probe.load(folder / "probe.safetensors")
    assert study.chosen_probe().digest == probe.digest
    predicted = probe.predict(study.activations("test")).mean()
    assert predicted == pytest.approx(EXPECTED["mean_prediction"], abs=1e-5)
    assert files_of(folder) == before


def test_probe_renews_it_with_no_model_and_steering_follows_the_new_probe(folder, toy_folder):
    study = Study(folder)
    study.probe()
    data = study.report().data
    assert json.loads((folder / "manifest.json").read_text())["format_version"] == 7
    assert data["evidence"]["rows"] and "earlier rule" not in data["verdict"]["text"]
    assert [[r["method"], r["rate"], r["low"]] for r in data["steering"]] == EXPECTED["steering"]

    study = Study(folder, model=str(toy_folder))
    arms = {row["arm"] for row in study.steer()["steering"]}
    assert study.compare(FPCG(study.chosen_probe(), candidates=2))["arm"][0] in arms
    assert study.run().data["notes"] == []
