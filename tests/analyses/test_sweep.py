import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from analyses.geometry import cosine_rows, transfer_rows
from analyses.probes.sweep import best_layer, sweep_probes
from interp.errors import ForelensError
from tests.planted import DETECTION_AXIS, PREDICTION_AXIS, SIGNAL_LAYER, WIDTH, planted, splits

TRAIN, VAL, TEST = splits()


def one(rows, **wanted):
    (row,) = [row for row in rows if wanted.items() <= row.items()]
    return row


@pytest.fixture(scope="module")
def sweep():
    return sweep_probes(TRAIN, VAL, TEST, range(3))


def test_each_planted_direction_is_found_at_its_layer(sweep):
    assert sweep.best_layer == {"prediction": SIGNAL_LAYER, "detection": SIGNAL_LAYER}
    assert sweep.best("detection").direction[DETECTION_AXIS] > 0.8
    assert sweep.best("detection").kind == "detection"
    plenty = planted(3, prompts=200)  # fewer leave the noise dimensions with weight
    reasoning = sweep_probes(plenty.where(part="reasoning"), VAL, TEST, range(3))
    assert reasoning.best().direction[PREDICTION_AXIS] > 0.95
    assert list(reasoning.best_layer) == ["prediction"] and "No detection" in reasoning.notes[0]


def test_prediction_beats_detection_early_and_only_where_planted(sweep):
    assert one(sweep.differences, layer=1, part="early")["mae_high"] < -0.1
    assert one(sweep.rows, kind="prediction", layer=1, part="early")["outcome_r_low"] > 0.2
    assert abs(one(sweep.rows, kind="prediction", layer=0, part="all")["auroc"] - 0.5) < 0.07
    tables = [sweep.rows, sweep.differences, sweep.validation, sweep.calibration]
    assert json.loads(json.dumps(tables, allow_nan=False)) == tables


def test_detection_is_calibrated_on_the_reasoning_and_never_learns_from_it(sweep):
    assert one(sweep.rows, kind="detection", layer=1, part="reasoning")["outcome_brier"] < 0.26

    def detector(scale):
        factors = torch.tensor(np.where(TRAIN.rows["part"] == "answer", 1, scale))[:, None]
        train = replace(TRAIN, read=lambda tap: TRAIN.read(tap) * factors, pool="both")
        return sweep_probes(train, VAL.pooled("both"), TEST.pooled("both"), [1]).best("detection")

    assert detector(1.0).digest == detector(-5.0).digest


def test_the_test_set_decides_nothing_and_each_layer_is_read_once(sweep):
    reads = []
    scaled = replace(TEST, read=lambda tap: reads.append(tap.layer) or -9 * TEST.read(tap))
    other = sweep_probes(TRAIN, VAL, scaled, range(3))
    assert (other.best_layer, other.validation) == (sweep.best_layer, sweep.validation)
    assert [p.digest for p in other.probes.values()] == [p.digest for p in sweep.probes.values()]
    assert reads == sorted(reads)


def test_one_class_of_answer_keeps_the_prediction_probe():
    rows = TRAIN.rows.assign(label=TRAIN.rows["label"].mask(TRAIN.rows["part"] == "answer", 1.0))
    sweep = sweep_probes(replace(TRAIN, rows=rows), VAL, TEST, [1])
    assert list(sweep.probes) == [("prediction", "linear", 1)]
    assert sweep.differences == [] and "both classes" in sweep.notes[0]


def test_leaks_and_missing_layers_are_refused():
    with pytest.raises(ForelensError, match="both the training and test"):
        sweep_probes(TRAIN, VAL, TRAIN, [1])
    with pytest.raises(ForelensError, match="Layer 7"):
        sweep_probes(TRAIN, VAL, TEST, [1, 7])


def test_of_the_layers_that_detect_the_one_that_predicts_best_is_chosen():
    scores = {0: (0.6, 0.22, 0.10), 4: (0.001, 0.0, 0.33), 22: (0.02, 0.004, 0.18)}
    names = "loss", "brier", "prediction_brier"
    rows = [{"layer": layer, **dict(zip(names, own, strict=True))} for layer, own in scores.items()]
    assert best_layer([row | {"kind": "detection"} for row in rows]) == 22
    assert best_layer([row | {"kind": "prediction"} for row in rows]) == 4


def test_transfer_leaves_out_shared_prompts_and_counts_them(sweep):
    row = one(transfer_rows(sweep.best(), TEST, shared=["2-0", "2-5", "other"]), part="all")
    assert (row["prompts"], row["shared_prompts"]) == (28, 2)
    with pytest.raises(ForelensError, match="every test prompt"):
        transfer_rows(sweep.best(), TEST, shared=TEST.rows["prompt"])


def test_cosines(sweep):
    rows = cosine_rows(sweep.probes, {1: 5 * torch.eye(WIDTH)[DETECTION_AXIS]})
    expected = float(sweep.best("detection").direction[DETECTION_AXIS])
    assert rows[1]["detection_vector"] == pytest.approx(expected)
    assert rows[0]["detection_vector"] is None


def test_transfer_to_the_opposite_behaviour_is_worse_than_chance(sweep):
    opposite = replace(TEST, rows=TEST.rows.assign(label=1 - TEST.rows["label"]))
    assert one(transfer_rows(sweep.best(), opposite), part="all")["auroc_high"] < 0.2
