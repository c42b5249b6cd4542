"""A monitor's threshold holds its rate of false alarms, and is kept with its probe."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, norm

import cli
from analyses import Report, Study, monitor, score
from analyses.probes.alarms import monitor_rows, room_for, threshold_for
from analyses.probes.monitor import monitored
from analyses.report.findings import find
from analyses.report.monitor_findings import about_monitor
from interp import Activations, ForelensError, Probe
from interp.probing.probes import Alarm
from steering import generate
from tests.own_rows import toy_rows


def quiet(prompts, responses=1, steps=1):
    prompt, response, step = (own.ravel() for own in np.indices((prompts, responses, steps)))
    return pd.DataFrame(
        {"prompt": prompt, "group": prompt, "response": response, "step": step, "grade": 0.0}
    )


@pytest.mark.parametrize("count", [59, 93, 200, 1000])
def test_the_threshold_is_the_lowest_order_statistic_that_is_sure_to_hold(count):
    readings = np.arange(count, dtype=float)
    above = int((readings > threshold_for(quiet(count), readings, 0.05)).sum())
    # The chance that a threshold's true rate is over 5% is that of seeing so few above it.
    assert binom.cdf(above, count, 0.05) <= 0.05 < binom.cdf(above + 1, count, 0.05)


@pytest.mark.parametrize("shared", [0.0, 0.5, 1.0])
def test_the_rate_holds_per_response_however_alike_a_prompts_responses_are(shared):
    rng, rows, failures = np.random.default_rng(0), quiet(100, 5, 8), 0

    def readings(prompts):
        own, common = rng.normal(size=(prompts, 5, 8)), rng.normal(size=(prompts, 1, 1))
        return norm.cdf(shared**0.5 * common + (1 - shared) ** 0.5 * own)

    future = readings(20_000).max(-1)
    for _ in range(150):
        failures += (future > threshold_for(rows, readings(100).ravel(), 0.05)).mean() > 0.05
    assert failures <= 11  # 5% of the tries, and its noise


def test_other_fits_stand_in_only_as_far_as_the_probes_own_readings_allow():
    def threshold(own):
        rows = quiet(400).assign(validation=np.arange(400) < own, part="prompt")
        rows["probe"] = np.where(rows["validation"], 1 + np.arange(400), np.arange(400) / 400)
        return monitored(rows, rows, 0.05)["monitor"][0]["threshold"]

    assert threshold(59) == 59  # they are enough by themselves
    assert threshold(40) == 38  # 5% of them are above it, where all 400 would allow 12
    assert threshold(0) == threshold_for(quiet(400), np.arange(400) / 400, 0.05)


def test_it_says_exactly_how_many_more_it_needs():
    assert threshold_for(quiet(58), np.zeros(58), 0.05) is None
    assert room_for(quiet(40), 0.05)["more_responses"] == 19
    room = room_for(few := quiet(20, 3), 0.05)
    for lacking in 0, 1:
        more = quiet(100 + room["more_responses"] - lacking)[100:]
        rows = pd.concat([few, more], ignore_index=True)
        assert (threshold_for(rows, np.zeros(len(rows)), 0.05) is None) == lacking
    assert room["more_prompts"] == 39
    assert threshold_for(few, np.zeros(60), room["lowest_rate"] + 1e-9) == 0
    assert room_for(few.assign(grade=1.0), 0.05)["more_responses"] == 59


def test_what_is_caught_and_how_early_by_hand():
    rows = quiet(5, 1, 5).assign(grade=np.repeat([1, 1, 1, 0, 0], 5))
    rows["part"] = ["prompt", "early", "middle", "late", "answer"] * 5
    rows["written"], rows["unstated"] = 10 * rows["step"], rows["step"].isin([1, 2])
    first_above = np.repeat([1, 3, 9, 4, 9], 5)
    readings = {"probe": (rows["step"] >= first_above) * 0.9, "rival": np.zeros(25)}
    ours, theirs = monitor_rows(rows, readings, {"probe": 0.5, "rival": 0.0})
    wanted = {
        "false_alarms": 1 / 2,
        "caught": 2 / 3,
        "early": 1 / 3,
        "lead": 0,
        "before_answer": 10,
    }
    assert {name: ours[name] for name in wanted} == pytest.approx(wanted)
    assert (theirs["caught"], theirs["lead"], theirs["gain"]) == (0, None, pytest.approx(1 / 3))
    [unknown, _] = monitor_rows(rows.drop(columns="unstated"), readings, {"probe": 0.5, "rival": 0})
    assert unknown["lead"] is unknown["early"] is None and unknown["before_answer"] == 10
    [text, _] = monitor_rows(rows.assign(written=np.nan), readings, {"probe": 0.5, "rival": 0})
    assert text == ours | {name: None for name in ours if name.startswith(("lead", "before"))}


@pytest.fixture(scope="module")
def watched(tmp_path_factory, small):
    sizes = {"train": 60, "val": 20, "test": 30, "responses": 3, "rollouts": 0, "part_rows": 999}
    study = Study(tmp_path_factory.mktemp("watched"), **small | sizes)
    return study, study.monitor(0.2)


def test_a_studys_figures_are_those_of_its_saved_probe(watched):
    study, found = watched
    probe, test = Probe.load(study.work.run.files.chosen_probe), study.activations("test")
    row = find(found.data["monitor"], reader="probe")
    assert probe.alarm == found.probe.alarm and probe.alarm.threshold == row["threshold"]
    peaks = test.rows.assign(peak=probe.predict(test)).groupby(["prompt", "response"])
    sounded = (peaks["peak"].max() > row["threshold"]).groupby(peaks["grade"].first()).mean()
    assert (row["false_alarms"], row["caught"]) == pytest.approx((sounded[0], sounded[1]))
    assert row["false_alarms"] <= 0.2 and row["false_alarms"] < row["caught"]
    assert {"prompt_only", "embeddings", "forced_calibrated"} <= set(found.table["reader"])
    report = study.report()
    assert (
        report.data["monitor"] == found.data["monitor"] and "probe &" in report.latex()["monitor"]
    )
    assert "false alarms" in report.html() and len(report.figure("monitor").axes[0].lines) > 20


def test_generate_and_score_mark_the_first_reading_above_it(watched, toy_model):
    study, found = watched
    marks = []
    for seed in range(8):
        live = list(study.generate("mood2 777?", seed=seed))
        first = next(
            (n for n, one in enumerate(live) if one.reading > found.probe.alarm.threshold), None
        )
        assert [one.alarm for one in live] == [n == first for n in range(len(live))]
        row = {"prompt": "mood2 777?", "response": "".join(one.text for one in live)}
        assert score(found.probe, pd.DataFrame([row]), toy_model)[0].alarm == first
        marks.append(first)
    assert any(marks)


def test_without_forced_answers_the_threshold_is_that_of_the_activations(watched, toy_model):
    probe = watched[1].probe
    alone = find(watched[1].data["monitor"], reader="activations")["threshold"]
    assert probe.without_forced_answers().alarm == Alarm(alone, 0.2)
    probe = replace(probe, alarm=Alarm(2, 0.2, -1), setup=replace(probe.setup, answer=None))
    assert next(generate(toy_model, "mood0 777?", probe)).alarm
    assert watched[0].calibrated_probe().alarm is None


def test_on_other_rows_from_the_command_line(watched, tmp_path, capfd, toy_model):
    folder, probe = str(watched[0].work.run.path), watched[1].probe.without_forced_answers()
    rows = toy_rows(60, first=500)
    seen = toy_rows(1).assign(prompt=watched[0].prompts("train")[0].text)
    pd.concat([rows, seen]).to_json(file := tmp_path / "rows.jsonl", orient="records", lines=True)
    assert cli.main(["monitor", folder, "--false-alarms", "0.2", "--on", str(file), "--json"]) == 0
    data = json.loads(capfd.readouterr().out)
    sounded = pd.Series([one.alarm is not None for one in score(probe, rows, toy_model)])
    row, expected = data["monitor"][0], sounded.groupby(rows["label"]).mean()
    assert (row["false_alarms"], row["caught"]) == pytest.approx((expected[0], expected[1]))
    assert data["alarm"]["shared_prompts"] == 1 and data["alarm"]["tried"] == 60
    assert Report(folder).data["monitor"] == watched[1].data["monitor"]
    assert cli.main(["monitor", folder, "--false-alarms", "0.2"]) == 0
    assert "Set for at most 20% false alarms" in capfd.readouterr().out


def test_too_few_responses_set_no_alarm_and_a_new_probe_loses_the_old_one(copied, capfd):
    file = copied / "probe.safetensors"
    assert Study(copied).monitor(0.5).probe.alarm == Probe.load(file).alarm is not None
    assert cli.main(["generate", str(copied), "mood2 1?", "--direction", "toward"]) == 0
    assert "alarm" in capfd.readouterr().out
    assert Study(copied, probe_layer=0).chosen_probe().alarm is Probe.load(file).alarm is None
    assert not Report(copied).data["monitor"]
    found = Study(copied, probe_layer="default").monitor()
    assert found.table["threshold"].isna().all() and Probe.load(file).alarm is None
    assert f"needs {found.data['alarm']['more_responses']} more" in about_monitor(found.data)
    with pytest.raises(ForelensError, match=r"such as 0\.05, and not 5"):
        Study(copied).monitor(5)


def test_the_same_for_rows_of_ones_own(toy_model, toy_behavior):
    def read(count, **more):
        return Activations.from_rows(toy_model, toy_rows(count, **more), behavior=toy_behavior)

    rows, other = read(200), read(400, seed=1, first=300)
    found, again = monitor(rows), monitor(rows, on=other)
    assert found.probe.alarm == again.probe.alarm and found.data["alarm"]["tried"] == 40
    row = again.data["monitor"][0]
    assert row["false_alarms"] <= 0.05 < row["caught_low"] and again.data["alarm"]["tried"] == 400
    assert "stated answer" in found._repr_html_()
    with pytest.raises(ForelensError, match="every one of these prompts"):
        monitor(rows, 1, on=rows.where(prompt=rows.rows["prompt"][0]), seed=3)
