import json

import numpy as np
import pytest
import torch
from sae_lens import TopKSAE, TopKSAEConfig

from analyses.probes.features import analyse_features
from interp.probing.probes import Probe
from interp.probing.sae import SparseAutoencoder
from tests.planted import DETECTION_AXIS, MODEL, PREDICTION_AXIS, WIDTH, from_tensors, splits


@pytest.fixture(scope="module")
def sae():
    """Feature i is axis i, and feature WIDTH + i its negative."""
    module = TopKSAE(TopKSAEConfig(d_in=WIDTH, d_sae=2 * WIDTH, k=6))
    module.W_dec.data = torch.cat([torch.eye(WIDTH), -torch.eye(WIDTH)])
    module.W_enc.data = module.W_dec.data.T.clone()
    return SparseAutoencoder(module, MODEL.site(1))


def test_planted_features_come_out_on_top(sae, tmp_path):
    train, val, test = splits()
    found = analyse_features(sae, train, val, test, top=2)
    for target, axis in {"prediction": PREDICTION_AXIS, "detection": DETECTION_AXIS}.items():
        leaders = [row for row in found.features if row["target"] == target]
        signs = {row["feature"]: np.sign(row["correlation"]) for row in leaders}
        assert signs == {axis: 1, WIDTH + axis: -1}
        assert found.directions[axis][axis] == 1
    assert found.overlap == []
    accuracy = {(row["target"], row["part"]): row["accuracy"] for row in found.rows}
    assert accuracy["prediction", "early"] > 0.8 > 0.65 > accuracy["detection", "early"]
    assert accuracy["detection", "answer"] > 0.97

    leader = found.features[0]
    reasoning = train.where(part="reasoning").layer(1)
    strongest = sae.encode(reasoning)[:, leader["feature"]].max()
    assert leader["sentences"][0]["activation"] == pytest.approx(float(strongest))
    assert json.loads(json.dumps(found.summary(), allow_nan=False)) == found.summary()
    found.probes["prediction"].save(tmp_path / "probe")
    loaded = Probe.load(tmp_path / "probe")
    np.testing.assert_array_equal(loaded.predict(test), found.probes["prediction"].predict(test))

    scaled = from_tensors(test.rows, {1: 9 * test.layer(1)})
    assert analyse_features(sae, train, val, scaled).probes["prediction"].digest == loaded.digest


def test_dense_and_sparse_probes_are_compared_at_one_pool(sae):
    train, val, test = (split.pooled("both") for split in splits())
    found = analyse_features(sae, train, val, test)
    probe = found.probes["prediction"]
    assert probe.pool == "both" and set(probe.weights["slots"].tolist()) == {0, 1}
    features = sae.encode(test.layer(1).view(-1, WIDTH)).view(len(test), 2, -1)
    chosen = features[:, probe.weights["slots"], probe.settings["features"]]
    inputs = (chosen - probe.weights["mean"]) / probe.weights["scale"]
    truth = (inputs @ probe.weights["weight"] + probe.weights["bias"]).sigmoid()
    np.testing.assert_allclose(probe.predict(test), truth, atol=1e-5)

    late = {row["reader"]: row for row in found.same_place if row["part"] == "late"}
    assert abs(late["sae_prediction"]["lead"]) < 0.02
    assert late["detection"]["lead_low"] > 0 and late["sae_detection"]["lead_low"] > 0


def test_features_that_never_fire_give_a_note(sae):
    silent = [from_tensors(split.rows, {1: 0 * split.layer(1)}) for split in splits(prompts=4)]
    found = analyse_features(sae, *silent)
    assert found.rows == [] and "No SAE feature" in found.notes[0]
