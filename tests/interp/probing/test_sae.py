import pytest
import sae_lens
import torch
from sae_lens.saes.sae import SAEMetadata
from sklearn.metrics import r2_score

from interp.errors import ForelensError
from interp.probing.probes import sparse_features
from interp.probing.sae import load_sae
from interp.probing.sae_training import train_sae
from interp.site import ModelId
from tests.planted import MODEL, WIDTH

SITE = MODEL.site(1)
RESIDUALS = torch.randn(200, WIDTH, generator=torch.Generator().manual_seed(0)) + 2


def released(name="Standard", metadata=None, **options):
    """An SAE as someone else would publish it, with every parameter random."""
    metadata = {"model_name": "model", "hook_name": SITE.hook} | (metadata or {})
    config = getattr(sae_lens, f"{name}SAEConfig")
    sae = getattr(sae_lens, f"{name}SAE")(
        config(d_in=WIDTH, d_sae=40, metadata=SAEMetadata(**metadata), **options)
    )
    generator = torch.Generator().manual_seed(1)
    for parameter in sae.parameters():
        parameter.data = torch.randn(parameter.shape, generator=generator)
    return sae


@pytest.mark.filterwarnings(r"ignore:\s*This SAE has non-empty")
@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Standard", {"normalize_activations": "layer_norm"}),
        ("Standard", {"normalize_activations": "constant_norm_rescale"}),
        ("Gated", {}),
        ("JumpReLU", {"apply_b_dec_to_input": False}),
        ("TopK", {"k": 9, "rescale_acts_by_decoder_norm": True}),
        ("TopK", {"k": 9, "rescale_acts_by_decoder_norm": False}),
    ],
)
def test_a_probe_encodes_exactly_as_sae_lens_does(tmp_path, name, options, centre):
    loading = {"model_from_pretrained_kwargs": {"center_writing_weights": centre}}
    original = released(name, loading, **options)
    original.save_model(tmp_path)
    sae, features = load_sae(tmp_path, SITE, WIDTH), torch.arange(39, 0, -3)
    expected = original.encode(RESIDUALS - centre * RESIDUALS.mean(-1, keepdim=True))[:, features]
    assert expected.any()
    for found in (
        sae.encode(RESIDUALS)[:, features],
        sparse_features(RESIDUALS, *sae.encoder(features)),
    ):
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("metadata", "options", "width", "message"),
    [
        ({"hook_name": "blocks.2.hook_resid_post"}, {}, WIDTH, "reads blocks.2"),
        ({"hook_name": "blocks.1.hook_resid_pre"}, {}, WIDTH, "reads blocks.0"),
        ({"hook_name": "blocks.1.hook_mlp_out"}, {}, WIDTH, "hook_mlp_out"),
        ({"hook_name": "model.layers.1.mlp"}, {}, WIDTH, "layers.1.mlp"),
        ({"model_name": "gpt2-small"}, {}, WIDTH, "trained on gpt2-small"),
        ({}, {}, 32, "width is 32"),
        ({}, {"normalize_activations": "expected_average_only_in"}, WIDTH, "scale was not saved"),
    ],
)
def test_a_mismatched_sae_is_refused(tmp_path, metadata, options, width, message):
    released(metadata=metadata, **options).save_model(tmp_path)
    with pytest.raises(ForelensError, match=message):
        load_sae(tmp_path, SITE, width)


def test_the_next_layers_input_and_a_base_model_are_accepted(tmp_path):
    metadata = {"hook_name": "blocks.2.hook_resid_pre", "model_name": "x/Model-Base"}
    released(metadata=metadata).save_model(tmp_path)
    sae = load_sae(tmp_path, MODEL, WIDTH)
    assert sae.site == SITE and "base model" in sae.notes[0]


@pytest.mark.parametrize(
    "hook", ["model.layers.1", "model.language_model.layers.1", "transformer.h.1"]
)
def test_a_block_may_be_named_as_transformers_names_it(hook, tmp_path):
    released(metadata={"hook_name": hook}).save_model(tmp_path)
    assert load_sae(tmp_path, MODEL, WIDTH, depth=2).site == SITE
    with pytest.raises(ForelensError, match="has layers 0 to 0"):
        load_sae(tmp_path, MODEL, WIDTH, depth=1)


def test_a_pretrained_sae_fits_the_tuned_model_and_a_folder_but_no_other_size(tmp_path):
    released(metadata={"model_name": "google/gemma-3-1b-pt"}).save_model(tmp_path)
    for name, note in ("google/gemma-3-1b-it", "base model"), ("/runs/final", "hook and width"):
        assert note in load_sae(tmp_path, ModelId(name, "0"), WIDTH).notes[0]
    with pytest.raises(ForelensError, match="cannot be used"):
        load_sae(tmp_path, ModelId("google/gemma-3-4b-it", "0"), WIDTH)


def test_a_release_that_misnames_its_model(tmp_path, monkeypatch):
    dashboard = "deepseek-r1-distill-llama-8b/1-llamascope-slimpj-res-32k"
    module = released(
        metadata={"model_name": "meta-llama/Llama-3.1-8B", "neuronpedia_id": dashboard}
    )
    module.save_model(tmp_path)
    monkeypatch.setattr(sae_lens.SAE, "from_pretrained", lambda *_: module)
    for source in ("llama_scope_r1_distill:l1r_800m_slimpajama", tmp_path):
        sae = load_sae(source, ModelId("deepseek-ai/DeepSeek-R1-Distill-Llama-8B", "0"), WIDTH)
        assert sae.link(7) == f"https://www.neuronpedia.org/{dashboard}/7"
        with pytest.raises(ForelensError, match="trained on deepseek"):
            load_sae(source, ModelId("meta-llama/Llama-3.1-8B", "0"), WIDTH)


def test_a_bad_source_is_refused(tmp_path):
    sources = {
        "absent": "neither",
        "llama_scope_r1_distil:x": "Did you mean",
        tmp_path: "Could not",
    }
    for source, message in sources.items():
        with pytest.raises(ForelensError, match=message):
            load_sae(source, SITE, WIDTH)


@pytest.mark.filterwarnings("error")
def test_training_recovers_a_dictionary_quietly_and_saves_with_its_site(tmp_path, capfd):
    generator = torch.Generator().manual_seed(0)
    atoms = torch.nn.functional.normalize(torch.randn(16, WIDTH, generator=generator), dim=1)
    tokens = 40 * (torch.rand(2000, 16, generator=generator) < 0.1).float() @ atoms + 300
    trained = train_sae(tokens, SITE, k=4, width=32, steps=200)
    assert capfd.readouterr() == ("", "")
    trained.save(tmp_path)
    sae = load_sae(tmp_path, SITE, WIDTH)
    features = sae.encode(tokens[-200:])
    assert features.count_nonzero(dim=1).max() == 4
    rebuilt = sae.module.decode(features)
    truth, rebuilt = tokens[-200:].numpy(), rebuilt.detach().numpy()
    explained = r2_score(truth, rebuilt, multioutput="variance_weighted")
    assert sae.held_out_quality["explained_variance"] == pytest.approx(explained, abs=1e-4)
    assert explained > 0.9
    directions = torch.stack([sae.direction(feature) for feature in range(32)])
    assert (atoms @ directions.T).max(dim=1).values.median() > 0.9
    with pytest.raises(ForelensError, match="revision"):
        load_sae(tmp_path, ModelId(MODEL.name, "retrained"), WIDTH)


def test_training_depends_on_the_seed_alone():
    first, again, other = (train_sae(RESIDUALS, SITE, steps=2, seed=seed) for seed in (0, 0, 1))
    assert torch.equal(first.module.W_dec, again.module.W_dec)
    assert not torch.equal(first.module.W_dec, other.module.W_dec)
