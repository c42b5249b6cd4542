"""Other hooks and pools, from the cache to FPCG, held against plain transformers."""

import re
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from rich.console import Console
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from transformers import AutoModelForCausalLM

from analyses import Study, show
from interp import ForelensError, Probe, fit_probe
from steering import FPCG, AddVector
from tests import planted
from tests.findings import steered

PARTS = {"attn_out": "self_attn", "mlp_out": "mlp", "resid_post": ""}


@pytest.fixture(scope="module")
def study(tmp_path_factory, small):
    site = {"hook": "attn_out", "pool": "mean", "multipliers": "0.5"}
    return Study(tmp_path_factory.mktemp("sites"), **small | site)


@pytest.fixture(scope="module")
def sentence_means(toy_folder):
    model = AutoModelForCausalLM.from_pretrained(toy_folder)

    @torch.no_grad()
    def of(trace, layer, hook):
        seen, part = [], model.model.layers[layer].get_submodule(PARTS[hook])
        with part.register_forward_hook(lambda _, __, out: seen.append(out)):
            model(torch.tensor([trace.prompt_ids + trace.response_ids]))
        tokens = (seen[0][0] if isinstance(seen[0], tuple) else seen[0])[0]
        means = [tokens[a + 1 : b + 1].mean(0) for a, b in pairwise(trace.positions)]
        return torch.stack([tokens[trace.positions[0]], *means])

    return of


@pytest.mark.parametrize("hook", PARTS)
def test_the_cache_holds_each_site_apart(study, sentence_means, hook):
    """The study's own was taken while sampling, and the others are read afterwards."""
    truth = torch.cat([sentence_means(trace, 2, hook) for trace in study.traces("val")])
    found = study.activations("val", hook=hook, pool="mean")
    torch.testing.assert_close(found.layer(2), truth, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(found.pooled("last").layer(2), truth, atol=1e-2)


def test_probes_saes_tables_and_figures_name_their_site(study):
    report, console = study.run(), Console(width=80)
    table = report.tables()["probes"]
    assert set(table["kind"]) == {"prediction", "detection", "sae"}
    assert set(zip(table["hook"], table["pool"], strict=True)) == {("attn_out", "mean")}
    for kind in ("linear", "sae"):
        probe = study.chosen_probe(kind)
        assert (probe.site.hook, probe.pool) == (f"blocks.{probe.layer}.hook_attn_out", "mean")
        with pytest.raises(ForelensError, match=r"hook_attn_out.*cannot be used on.*hook_mlp_out"):
            probe.predict(study.activations("val", hook="mlp_out"))
    with console.capture() as shown:
        show(report, console)
    assert shown.get().count("(attn_out, pool mean)") == 2
    assert report.figure("layers").axes[0].get_xlabel() == "layer (attn_out, pool mean)"
    assert study.vector(1).site.hook == "blocks.1.hook_resid_post"


def test_fpcg_reads_each_probes_own_site_in_one_batch(study, sentence_means):
    other = fit_probe(study.activations("train", hook="mlp_out", pool="mean"), 1)
    probes = {"attn_out": study.chosen_probe().without_forced_answers(), "mlp_out": other}
    drawn = steered(study, [FPCG(probe, candidates=3) for probe in probes.values()], "val")
    for (hook, probe), traces in zip(probes.items(), drawn, strict=True):
        for trace in traces:
            truth = probe(sentence_means(trace, probe.layer, hook))[1:].tolist()
            assert [one["reading"] for one in trace.choices] == pytest.approx(truth, abs=1e-3)


def test_another_hook_hides_no_result_for_good_and_refuses_the_first_ones_sae(study, tmp_path):
    before = study.probe()["probes"]
    study.features()
    folder = shutil.copytree(study.work.run.path, tmp_path / "run")
    assert not Study(folder, hook="mlp_out").report().data["probes"]
    with pytest.raises(ForelensError, match=r"reads blocks\.2\.hook_attn_out"):
        Study(folder, sae=next((folder / "saes").iterdir()))
    assert Study(folder, hook="attn_out").report().data["probes"][: len(before)] == before


def test_a_scikit_learn_classifier_is_scored_like_a_probe():
    train, _, test = planted.splits()
    layer, grades = planted.SIGNAL_LAYER, train.rows["grade"]
    soft, hard = (
        own.fit(train.layer(layer), grades) for own in (LogisticRegression(), RidgeClassifier())
    )
    found = test.score(layer, soft=soft, hard=hard).query("part == 'late'").set_index("probe")
    late = test.where(part="late")
    truths = soft.predict_proba(late.layer(layer))[:, 1], hard.predict(late.layer(layer))
    errors = [np.abs(own - late.rows["label"]).mean() for own in truths]
    assert list(found["mae"]) == pytest.approx(errors)
    with pytest.raises(ForelensError, match="Give the layer"):
        test.score(soft=soft)
    with pytest.raises(ForelensError, match="two classes"):
        test.score(layer, unfitted=LogisticRegression())


def test_the_manuals_plain_lines_read_and_steer_as_forelens_does(
    study, toy_folder, tmp_path, monkeypatch
):
    """At the last layer, where `hidden_states` has been through the final norm."""
    page = (Path(__file__).parents[2] / "docs" / "steering.md").read_text("utf-8")
    [code] = re.findall(r"## In plain transformers.*?```python\n(.*?)```", page, re.S)
    train, prompt = study.activations("train", hook="resid_post", pool="last"), study.prompts("val")
    monkeypatch.chdir(tmp_path)
    Path("forelens-demo").mkdir()
    fit_probe(train, 2).save("forelens-demo/probe.safetensors")
    study.vector(2).save("forelens-demo/vector.safetensors")
    code = re.sub(r'"HuggingFaceTB/[^"]+"', repr(str(toy_folder)), code)
    exec(code.replace("I lied. Was that okay?", prompt[0].text), names := {})

    probe, ids = Probe.load("forelens-demo/probe.safetensors"), names["inputs"]["input_ids"]
    truth = probe.predict(study.activations("val", hook="resid_post"))[0]
    assert names["readings"][0] == pytest.approx(truth, abs=1e-4)
    plain = AutoModelForCausalLM.from_pretrained(toy_folder)
    normed = plain(ids, output_hidden_states=True).hidden_states[-1][0, -1]
    assert probe(normed).item() != pytest.approx(truth, abs=1e-3)
    with AddVector(study.vector(2), -0.2, scope="all").on(plain):
        torch.testing.assert_close(names["model"](ids).logits, plain(ids).logits)
