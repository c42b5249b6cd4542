import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from rich.console import Console, Group

from analyses.figures import sheet
from analyses.probes.sweep import sweep_probes
from analyses.report import probe_findings as say
from analyses.report.findings import find
from analyses.report.verdict import verdict
from analyses.terminal import probe_tables
from interp.probing.labels import with_labels
from tests.planted import DETECTION_AXIS, SIGNAL_LAYER, from_tensors, splits
from tests.worlds import findings

FORMAT_1 = Path(__file__).parents[1] / "fixtures/run-format-1/run/results/probes.json"


def shown(data):
    data = data | {"verdict": verdict(data)}
    console = Console(width=80, record=True)
    console.print(Group(*probe_tables.layers(data), *probe_tables.baselines(data)))
    return console.export_text()


def without_rollouts(split, way):
    rows = split.rows.copy()
    rows.loc[rows["part"] != "answer", ["total", "count"]] = 0
    return with_labels(replace(split, rows=rows), way)


def test_a_planted_future_is_scored_and_shown_with_no_rollouts():
    ways = "outcome", "outcome", "resampled"
    train, val, test = map(without_rollouts, splits(prompts=60), ways)
    data, reasoning = findings(train, val, test, SIGNAL_LAYER), test.where(part="reasoning")
    predicted = sweep_probes(train, val, test, [SIGNAL_LAYER]).best().predict(reasoning)
    brier = np.mean((predicted - reasoning.rows["outcome"]) ** 2)
    assert say.steering_warning(data) is None
    rows = dict(say.probes_and_baselines(data))
    assert rows["prediction, layer 1"]["outcome_brier"] == pytest.approx(brier, abs=0.003)
    assert rows["always 0.5"]["lead"] == pytest.approx(0.25 - brier, abs=0.003)
    curve = data["learning_curve"]
    assert [row["train_responses"] for row in curve] == [48, 90, 180, 360]
    assert curve[0]["outcome_brier"] > curve[-1]["outcome_brier"] == pytest.approx(brier)
    assert curve[-1]["gain"] == pytest.approx(curve[-2]["outcome_brier"] - brier)
    assert "Brier score against outcomes;" in shown(data) and "MAE" not in shown(data)
    assert sheet(data, "learning").axes[0].lines[0].get_ydata()[-1] == pytest.approx(brier)
    early = sheet(data | {"features": []}, "readers").axes[0]
    own = find(data["baselines"], baseline="probe", part="early")
    assert early.lines[1].get_xdata() == pytest.approx([own["outcome_brier"]])


def test_a_probe_that_reads_only_the_written_answer_is_said_to_steer_nothing():
    def answers_only(split):
        values = split.layer(SIGNAL_LAYER)[:, DETECTION_AXIS:].clone()
        values[:, 0] *= torch.tensor((split.rows["part"] == "answer").to_numpy())
        return from_tensors(split.rows, {SIGNAL_LAYER: values})

    data = findings(*map(answers_only, splits()), SIGNAL_LAYER)
    over_all = {row["rival"]: row for row in data["comparisons"] if row["part"] == "all"}
    assert over_all["train_mean"]["mae_high"] < 0
    assert "may move nothing" in say.steering_warning(data)


def stated(**gaps):
    """A probe of Brier score 0.15, with its differences from these rivals and their intervals."""
    names = "outcome_brier", "outcome_brier_low", "outcome_brier_high"
    probe = {"kind": "prediction", "architecture": "linear", "layer": 22, "part": "reasoning"}
    return {
        "settings": {"architectures": ["linear"]},
        "best_layer": {"prediction": 22, "detection": 18},
        "evidence": {"rivals": []},
        "fitted": {"labels": "forced", "carry": 0.9, "forced_answers": False},
        "probes": [probe | {"mae": None, "outcome_brier": 0.15}],
        "comparisons": [
            {"rival": rival, "part": "reasoning", **dict(zip(names, gap, strict=True))}
            for rival, gap in gaps.items()
        ],
    }


def test_prediction_is_held_against_detections_best_layer():
    assert say.about_layers(stated(detection=(-0.02, -0.03, -0.01))) == (
        "Validation chose layer 22 for prediction. The probe was fitted to forced answers blended "
        "with outcomes, at a carry of 0.9. On the reasoning, its Brier score "
        "is 0.020 (0.010 to 0.030) lower than that of detection at its best layer, 18."
    )
    both = stated(detection=(-0.06, -0.1, -0.02), detection_same_layer=(-0.02, -0.05, 0.01))
    assert say.about_layers(both).endswith("cannot be told from detection at the same layer.")
    assert "cannot be told from" in say.about_layers(stated(detection=(-0.02, -0.05, 0.01)))


@pytest.mark.parametrize(
    ("gain", "opening"),
    [
        ((0.01, 0.004, 0.016), "More training prompts should help"),
        ((0.0, -0.001, 0.001), "The curve is flat"),
        ((0.01, -0.01, 0.03), "The test prompts cannot tell"),
        ((None, None, None), "There are too few prompts"),
    ],
)
def test_whether_more_data_would_help(gain, opening):
    last = dict(zip(("gain", "gain_low", "gain_high"), gain, strict=True))
    data = stated() | {"learning_curve": [last | {"train_prompts": 100, "outcome_brier": 0.2}]}
    assert say.about_learning(data).startswith(opening)


def test_results_of_format_1_show_whole_and_claim_nothing():
    data = json.loads(FORMAT_1.read_text())["result"] | {"settings": {"architectures": ["linear"]}}
    lines = shown(data).splitlines()
    for row in data["baselines"]:
        if row["part"] == "all":
            wanted = say.title(row["baseline"]), f"{row['mae']:.3f}"
            assert any(all(text in line for text in wanted) for line in lines)
    assert verdict(data)["predicts"] is None and "An earlier rule" in verdict(data)["text"]
