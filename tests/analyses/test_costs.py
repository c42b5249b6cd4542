"""What steering costs, on a second behaviour whose answer is known: it is the first's opposite."""

import json

import numpy as np
import pytest

import cli
from analyses import Report, Run, Study
from analyses.report.findings import find
from interp import ForelensError
from interp.behaviors import custom_behavior
from tests import tiny


@pytest.fixture
def opposite(tmp_path):
    (tmp_path / "other.txt").write_text("\n".join(tiny.toy_prompts(400)[300:]))
    grader = '[grader]\nkind = "words"\nwords = ["no"]\nagainst = ["yes"]\n'
    (path := tmp_path / "no.toml").write_text(
        f'meaning = "says no"\nprompts = "other.txt"\n{grader}'
    )
    return path


def test_each_arm_has_its_paired_change_and_nothing_is_drawn_twice(copied, opposite, capfd):
    words = ["steer", str(copied), "--cost-on", str(opposite), "--cost-count", "30"]
    assert cli.main([*words, "--json"]) == 0
    data = json.loads(capfd.readouterr().out)
    rows = data["steering_costs"]
    assert [row["arm"] for row in rows] == [row["arm"] for row in data["steering"]]
    # The probe is read alone, so FPCG steers toward yes, and not toward this grader's 1.
    assert find(rows, method="fpcg", direction="toward")["difference_high"] < 0
    assert find(rows, method="fpcg", direction="away")["difference_low"] > 0

    [inner] = (copied / "costs").iterdir()
    steered = Run(inner).stored("steered")
    row = find(rows, method="vector", direction="toward")
    own = [one.grade == 1 for one in steered if one.arm == row["arm"]]
    assert len(own) == 60 and row["rate"] == pytest.approx(np.mean(own))
    assert row["difference"] == pytest.approx(row["rate"] - rows[0]["rate"])

    assert cli.main(words) == 0
    assert "changes beyond noise under fpcg toward, -" in " ".join(capfd.readouterr().out.split())
    assert Run(inner).stored("steered") == steered
    assert "steering_costs" in Report(copied).tables() and "no %" in Report(copied).html()


def test_costs_lapse_with_the_arms_and_the_study_goes_on_as_itself(copied, opposite, finished):
    study = Study(copied)
    study.cost_on(opposite)
    ours, theirs = (list(one.generate("mood1 001?")) for one in (study, Study(finished)))
    assert ours == theirs
    Study(copied, candidates=2).steer()
    data = Report(copied).data
    assert not data["steering_costs"] and "steer --cost-on" in " ".join(data["notes"])


def test_an_ungradable_response_is_a_cost(copied):
    def only_yes(prompt, answer):
        return 1 if "yes" in answer else None

    frame = Study(copied).cost_on(
        custom_behavior("y", "says yes", tiny.toy_prompts(40), only_yes), count=30
    )
    row = frame.query("method == 'fpcg' and direction == 'away'").iloc[0]
    assert row["difference_high"] < 0 and row["rate"] == pytest.approx(1 - row["ungradable"])


def test_a_wrong_name_is_refused_before_any_steering(tmp_path, small):
    with pytest.raises(ForelensError, match="correctness"):
        Study(tmp_path, **small).cost_on("corectness")
    assert not Run(tmp_path).stored("traces")
