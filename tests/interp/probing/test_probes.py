import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from interp.errors import ForelensError
from interp.probing.fit import fit_probe
from interp.probing.probes import Probe
from interp.site import ModelId
from tests.planted import WIDTH, from_tensors, planted


@pytest.fixture(scope="module")
def train():
    return planted(0)


@pytest.fixture(scope="module")
def val():
    return planted(1)


@pytest.mark.parametrize("width", [WIDTH, 200])
def test_linear_fit_matches_scikit_learn_on_correlated_inputs(train, val, width):
    mixing = torch.randn(WIDTH, width, generator=torch.Generator().manual_seed(0))
    mixing *= torch.linspace(0.2, 5, WIDTH)[:, None]

    def mixed(split):
        noise = torch.randn(len(split), width, generator=torch.Generator().manual_seed(len(split)))
        return from_tensors(split.rows, {1: split.layer(1) @ mixing + noise + 50})

    train, val = mixed(train), mixed(val.where(response=[0, 1, 2]))
    probe = fit_probe(train, 1, val=val)
    scaler = StandardScaler().fit(train.layer(1).double())
    inputs = scaler.transform(train.layer(1).double())
    label, weight = train.rows["label"], train.rows["weight"]
    # A soft label is the row twice, once in each class.
    reference = LogisticRegression(
        C=1 / (probe.settings["penalty"] * weight.sum()), solver="newton-cholesky", tol=1e-9
    ).fit(
        np.vstack([inputs, inputs]),
        np.repeat([1, 0], len(inputs)),
        np.concatenate([weight * label, weight * (1 - label)]),
    )
    expected = reference.predict_proba(scaler.transform(val.layer(1).double()))[:, 1]
    np.testing.assert_allclose(probe.predict(val), expected, atol=0.01)
    direction = reference.coef_[0] / scaler.scale_
    assert probe.direction.numpy() @ direction / np.linalg.norm(direction) > 0.995


def test_an_mlp_learns_what_no_line_can(train, val):
    def crossed(split):
        values = split.layer(0)[:, :4]
        label = (values[:, 0] * values[:, 1] > 0).double().numpy()
        return from_tensors(split.rows.assign(label=label, weight=1.0), {0: values})

    train, val, test = crossed(train), crossed(val), crossed(planted(2))
    linear, mlp = (fit_probe(train, 0, val=val, architecture=name) for name in ("linear", "mlp"))
    assert np.mean((mlp.predict(test) > 0.5) == test.rows["label"]) > 0.9
    assert np.mean((linear.predict(test) > 0.5) == test.rows["label"]) < 0.65
    with pytest.raises(ForelensError, match="linear probe"):
        _ = mlp.direction


@pytest.mark.parametrize("architecture", ["linear", "mlp"])
def test_a_probe_is_repeatable_and_survives_saving(train, tmp_path, architecture):
    probe = fit_probe(train, 1, architecture=architecture)
    with torch.inference_mode():
        assert fit_probe(train, 1, architecture=architecture).digest == probe.digest
    assert fit_probe(train, 0, architecture=architecture).digest != probe.digest
    probe.save(tmp_path / "probe")
    residuals = torch.randn(2, 3, WIDTH).bfloat16()
    for copy in (Probe.load(tmp_path / "probe"), pickle.loads(pickle.dumps(probe))):
        assert (copy.digest, copy.site, copy.kind) == (probe.digest, probe.site, "prediction")
        torch.testing.assert_close(copy(residuals), probe(residuals.float()))
    assert probe(residuals.to("meta")).device.type == "meta"


def test_unlabelled_rows_are_ignored_and_the_source_is_untouched(train, val):
    late = (train.rows["part"] == "late").to_numpy(copy=True)
    values = train.layer(1).clone()
    values[late] = torch.nan
    before = values.clone()
    masked = from_tensors(train.rows.assign(weight=train.rows["weight"] * ~late), {1: values})
    assert fit_probe(masked, 1, val=val).digest == fit_probe(train.select(~late), 1, val=val).digest
    torch.testing.assert_close(values, before, equal_nan=True)


def test_a_constant_dimension_does_no_harm(train):
    values = train.layer(1).clone()
    values[:, -1] = 1234.567
    direction = fit_probe(from_tensors(train.rows, {1: values}), 1).direction
    assert direction[-1].abs() < 1e-3


def test_bad_input_is_refused(train):
    cases = {
        "both classes": replace(train, rows=train.rows.assign(label=1.0)),
        "gradable": replace(train, rows=train.rows.assign(label=np.nan)),
        "NaN or infinity": from_tensors(train.rows, {1: train.layer(1) / 0}),
        "Too few prompt groups": train.where(prompt="0-0"),
    }
    for message, activations in cases.items():
        with pytest.raises(ForelensError, match=message):
            fit_probe(activations, 1)
    probe = fit_probe(train, 1)
    with pytest.raises(ForelensError, match="cannot be used on"):
        probe.predict(replace(train, model=ModelId("other", "def")))
    with pytest.raises(ForelensError, match="24 dimensions"):
        probe(torch.zeros(1))
