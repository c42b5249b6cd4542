import pytest
from sae_lens import TopKSAE, TopKSAEConfig
from transformers import AutoModelForCausalLM

from analyses import Study
from analyses.work.crew import Crew
from interp import ForelensError
from interp.model import dtype_name, loading


def test_a_loaded_model_gives_the_responses_of_its_folder(tmp_path, small):
    loaded = small | {"model": AutoModelForCausalLM.from_pretrained(small["model"])}
    found, truth = (
        [trace.response_ids for trace in Study(tmp_path / name, **settings).traces("val")]
        for name, settings in (("loaded", loaded), ("named", small))
    )
    assert found == truth
    assert Study(tmp_path / "loaded").traces("test")  # the run knows where the model came from


def test_a_run_keeps_its_dtype_where_another_would_be_the_default(tmp_path, small, monkeypatch):
    Study(tmp_path / "old", **small).traces("val")
    monkeypatch.setattr(loading, "best_dtype", lambda device, weights: "mixed")
    assert dtype_name(Study(tmp_path / "old").model) == "float32"
    assert dtype_name(Study(tmp_path / "old", **small).model) == "float32"
    assert Study(tmp_path / "new", **small).settings.dtype == "mixed"


def test_a_released_sae_is_checked_before_anything_is_sampled(tmp_path, small, toy_model):
    def released(layer):
        sae = TopKSAE(TopKSAEConfig(d_in=toy_model.cfg.d_model, d_sae=8, k=2))
        sae.cfg.metadata.hook_name = f"model.layers.{layer}"
        sae.cfg.metadata.model_name = "google/gemma-3-1b-pt"
        sae.save_model(tmp_path / "sae")
        return small | {"sae": str(tmp_path / "sae"), "sae_layers": None}

    with pytest.raises(ForelensError, match="reads layer 40"):
        Study(tmp_path / "run", **released(40))
    assert not (tmp_path / "run").exists()
    assert Study(tmp_path / "run", **released(1)).settings.sae


def test_workers_give_their_gpus_back_before_saes_are_trained(tmp_path, small, monkeypatch):
    monkeypatch.setattr(Crew, "free_gpus", lambda crew: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        Study(tmp_path / "run", **small | {"resampled": 0}).features()
    assert not list(tmp_path.rglob("cfg.json"))
