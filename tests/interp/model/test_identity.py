import hashlib
import json
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from interp import ForelensError, Probe, Site, load_model
from interp.model import model_id
from interp.site import ModelId, same_weights
from steering import Vector
from tests import tiny

FORMAT_1 = Path(__file__).parents[2] / "fixtures" / "run-format-1" / "run"


def test_every_neuron_and_every_tensor_counts(tmp_path):
    tokenizer = tiny.byte_tokenizer()
    plain = tiny.untrained("qwen2", tokenizer, hidden_size=128, intermediate_size=512)
    model = load_model(tiny.save(tmp_path, plain, tokenizer), "cpu")
    before = model_id(model).revision
    neurons = [model.blocks[1].mlp.out.weight.data[:, neuron] for neuron in range(0, 512, 37)]
    last_values = [weight.data.view(-1)[-1:] for weight in list(model.parameters())[:14]]
    buffers = [model.b_U, model.original_model.model.rotary_emb.inv_freq]
    for values in *neurons, *last_values, *buffers:
        kept = values.clone()
        values.copy_(0 if kept.any() else 1)
        assert not same_weights(model_id(model).revision, before)
        values.copy_(kept)
    assert model_id(model).revision == before


def test_weights_that_change_places_are_another_model(random_folder):
    model = load_model(random_folder(), "cpu")
    before, attention = model_id(model).revision, model.blocks[0].attn
    keys, values = attention.k.weight, attention.v.weight
    keys.data, values.data = values.data, keys.data
    assert not same_weights(model_id(model).revision, before)


def test_a_checkpoint_is_one_model_in_any_dtype(tmp_path):
    tokenizer = tiny.byte_tokenizer()
    plain = tiny.untrained("llama", tokenizer, hidden_size=256, initializer_range=0.002)
    folder = tiny.save(tmp_path, plain.bfloat16(), tokenizer)
    models = [load_model(folder, "cpu", name) for name in ("mixed", "bfloat16", "float16")]
    models.append(load_model(AutoModelForCausalLM.from_pretrained(folder).half()))
    assert len({model_id(model) for model in models}) == 1


def test_stretched_positions_are_another_model(random_folder):
    stretched = {"rope_type": "linear", "factor": 2.0, "rope_theta": 10000.0}
    plain = AutoModelForCausalLM.from_pretrained(random_folder(), rope_parameters=stretched)
    ids = [model_id(load_model(model)).revision for model in (plain, random_folder())]
    assert not same_weights(*ids)


def format_1_revision(model):
    digests = set()
    for weight in model.parameters():
        if weight.ndim >= 2:
            flat = weight.detach().reshape(-1)
            sample = flat[:: max(1, len(flat) // 509)].to(torch.bfloat16).float()
            sample = torch.where(sample.abs() < 1e-4, 0.0, sample)
            digests.add(hashlib.sha256(sample.numpy().tobytes()).digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]


@pytest.mark.parametrize("architecture", ["llama", "gpt_oss"])
def test_a_site_of_format_1_is_accepted_by_its_model_only(architecture, random_folder):
    folder = random_folder(architecture)
    stored = ModelId("old", format_1_revision(AutoModelForCausalLM.from_pretrained(folder))).site(1)
    stored.require(model_id(load_model(folder, "cpu")).site(1), "probe")
    with pytest.raises(ForelensError, match="cannot be used"):
        stored.require(model_id(load_model(random_folder(seed=1), "cpu")).site(1), "probe")


def test_the_released_digest_of_a_real_model_still_holds(smollm):
    assert same_weights(model_id(smollm).revision, "f9f157d21846aa3f")


def test_the_files_of_format_1_fit_their_model_under_its_longer_revision():
    revision = json.loads((FORMAT_1 / "manifest.json").read_text())["model"]["revision"]
    for kind, name in (Probe, "probe"), (Vector, "vector"):
        site = kind.load(FORMAT_1 / f"{name}.safetensors").site
        site.require(ModelId("toy", revision + "0123456789abcdef").site(site.layer), name)


def test_no_identity_holds_a_path(random_folder):
    assert model_id(load_model(random_folder(), "cpu")).name == random_folder().name
    names = {
        "/home/ana/runs/tuned/": "tuned",
        r"C:\Users\ana\tuned": "tuned",
        "/home/ana/.cache/huggingface/hub/models--Qwen--Qwen3-8B/snapshots/0a1b": "Qwen/Qwen3-8B",
        "Qwen/Qwen3-8B": "Qwen/Qwen3-8B",
    }
    assert {path: Site(path, "0", "blocks.0.hook_resid_post").model for path in names} == names
