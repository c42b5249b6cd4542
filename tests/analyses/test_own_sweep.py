"""The layer sweep on one set of rows, with no run folder."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from rich.console import Console
from sklearn.metrics import roc_auc_score

from analyses import plot, show, sweep
from analyses.probes import folds
from analyses.probes.sweep import sweep_probes
from analyses.run.splits import FOLDS, dealt_splits
from interp import Activations, ForelensError, fit_probe
from interp.probing.sae_training import train_sae
from tests import worlds
from tests.own_rows import toy_rows
from tests.planted import SIGNAL_LAYER, from_tensors, planted


@pytest.fixture(scope="module")
def rows():
    return planted(0, "outcome", prompts=30, responses=2)


@pytest.fixture(scope="module")
def found(rows):
    return sweep(rows)


def test_sixty_rows_find_the_planted_layer(found):
    scores = found.set_index(["kind", "part", "layer"])["auroc"].sort_index()
    assert scores["prediction", "reasoning"].idxmax() == SIGNAL_LAYER
    assert scores["detection", "answer", SIGNAL_LAYER] > 0.97
    assert set(found[found["chosen"]]["layer"]) == {SIGNAL_LAYER}
    assert found.folds == FOLDS and set(found["prompts"]) == {30}
    noise = found[found["layer"] != SIGNAL_LAYER]
    assert (noise["auroc_low"] < 0.5).all()
    assert {"probe", "prompt_only", "length", "embeddings"} <= set(found.rivals["baseline"])


def test_each_row_is_read_by_a_fit_that_never_saw_its_prompt(rows, found):
    read = np.full(len(rows), np.nan)
    for train, val, test in folds.folds_of(rows, 0):
        assert not (train & val | val & test | train & test).any() and np.isnan(read[test]).all()
        probe = fit_probe(rows.select(train), SIGNAL_LAYER, val=rows.select(val))
        read[test] = probe.predict(rows.select(test))
    own = rows.rows["part"].isin(["early", "middle", "late"])
    row = found.query(f"kind == 'prediction' and part == 'reasoning' and layer == {SIGNAL_LAYER}")
    assert row["auroc"].item() == pytest.approx(roc_auc_score(rows.rows["label"][own], read[own]))


def test_a_label_that_only_names_its_prompt_is_not_read():
    rows, rng = planted(0, "outcome", prompts=40, responses=4).rows, np.random.default_rng(0)
    prompts = pd.factorize(rows["prompt"])[0]
    labels = (rng.random(40) < 0.5)[prompts].astype(float)
    rows = rows.assign(label=labels, outcome=labels, grade=labels)
    names = torch.tensor(rng.normal(size=(40, 64))[prompts]).float()
    assert (sweep(from_tensors(rows, {0: names}))["auroc_low"] < 0.5).all()


def test_many_prompts_are_split_once_as_a_study_would(rows, monkeypatch):
    monkeypatch.setattr(folds, "_ENOUGH_OF_A_CLASS", 10)
    found, [masks] = sweep(rows, parts="late"), folds.folds_of(rows, 0)
    study = pd.DataFrame(sweep_probes(*map(rows.select, masks), rows.layers).rows)
    columns = ["kind", "layer", "auroc", "auroc_low", "brier_high"]
    expected = study.query("part == 'late'")[columns].reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.DataFrame(found)[columns], expected)


@pytest.mark.parametrize(
    ("world", "says_yes"),
    [(worlds.the_activations_know_early, True), (worlds.only_the_prompt_decides, False)],
)
def test_it_gives_a_studys_verdict(world, says_yes):
    rows = worlds.split_of(world, np.random.default_rng(0), "train", 80, 4)
    assert (sweep(rows).verdict["predicts"] is True) == says_yes


def test_rare_positives_reach_every_split():
    groups = [f"g{n}" for n in range(600)]
    for seed in range(20):
        splits = dealt_splits(groups, [n < 3 for n in range(600)], seed)
        assert [len(own & {"g0", "g1", "g2"}) for own in splits.values()] == [1, 1, 1]
        assert [len(own) for own in splits.values()] == [360, 120, 120]


@pytest.mark.parametrize(
    ("part", "kinds"), [("answer", 1), ("reasoning", 1), (["prompt", "answer"], 2)]
)
def test_a_selection_of_rows_can_be_swept(rows, part, kinds):
    found = sweep(rows.where(part=part), [SIGNAL_LAYER])
    assert found["kind"].nunique() == kinds and found["auroc"].max() > 0.65


def test_too_few_prompts_are_refused(rows):
    few = rows.where(prompt=rows.rows["prompt"].unique()[:4])
    with pytest.raises(ForelensError, match="Too few prompts"):
        sweep(few)
    with pytest.raises(ForelensError, match="split_alike=True"):
        sweep(replace(rows, rows=rows.rows.assign(group="all alike")))


def test_an_saes_features_are_swept_beside_the_probes(toy_model, tmp_path):
    read = Activations.from_rows(toy_model, toy_rows(40), [1, 2])
    train_sae(read.layer(2), read.site(2)).save(tmp_path)
    found = sweep(read, sae=tmp_path)
    sparse = found.query("kind == 'sae' and part == 'answer'").set_index("target")
    assert sparse["auroc"]["detection"] > 0.7 and set(sparse["layer"]) == {2}
    assert len(found.features) and "answer: SAE detection" in found._repr_html_()
    assert "SAE prediction" in [text.get_text() for text in plot(found).legends[0].texts]


def test_it_is_drawn_and_shown(found):
    reasoning, answer = plot(found).axes
    drawn = found.query("kind == 'prediction' and part == 'reasoning'")
    assert reasoning.lines[0].get_xydata() == pytest.approx(drawn[["layer", "auroc"]].to_numpy())
    assert answer.get_title("left") == "answer"
    ax = Figure().add_subplot()
    assert plot(found.query("kind == 'detection'"), "brier", "answer", ax) is ax.figure
    with pytest.raises(ForelensError, match="Did you mean 'auroc'"):
        plot(found, "auc")
    console = Console(width=80, record=True)
    show(found, console)
    assert f"*{drawn['auroc'].max():.2f}" in console.export_text()
