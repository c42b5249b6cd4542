import pytest

from analyses.findings import probes_and_baselines

ERRORS = {"prediction": {4: 0.25, 23: 0.1}, "detection": {4: 0.41, 23: 0.27}}


@pytest.mark.parametrize(
    ("detection_layer", "also"), [(23, []), (4, [("detection, layer 4", 0.41)])]
)
def test_the_summary_sets_detection_beside_prediction_at_the_same_layer(detection_layer, also):
    data = {
        "settings": {"architectures": ["linear"]},
        "best_layer": {"detection": detection_layer, "prediction": 23},
        "baselines": [],
        "probes": [
            {"kind": kind, "architecture": "linear", "layer": layer, "part": "all", "mae": mae}
            for kind, by_layer in ERRORS.items()
            for layer, mae in by_layer.items()
        ],
    }
    shown = [(name, row["mae"]) for name, row in probes_and_baselines(data)]
    assert sorted(shown) == sorted(
        [("prediction, layer 23", 0.1), ("detection, layer 23", 0.27), *also]
    )
