"""Other sites and means, against what plain transformers' modules give."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from interp import load_model, sentence_activations
from interp.engine import Engine
from interp.engine.programs.sampling import read_residuals
from interp.site import Tap
from tests.interp.engine.helpers import draw_many, tasks_for

TAPS = [Tap(0, "attn_out"), 1, Tap(1, "mlp_out", mean=True), Tap(1, "attn_out"), Tap(1, mean=True)]
MODULES = {
    "llama": ["0.self_attn", "1", "1.mlp", "1.self_attn", "1"],
    "gpt_oss": ["0.self_attn", "1", "1.mlp", "1.self_attn", "1"],
    "qwen3_5_text": ["0.linear_attn", "1", "1.mlp", "1.self_attn", "1"],
    "gemma4_text": [
        "0.post_attention_layernorm",
        "1",
        "1.post_feedforward_layernorm",
        "1.post_attention_layernorm",
        "1",
    ],
    "gpt2": ["0.attn", "1", "1.mlp", "1.attn", "1"],
}


@torch.no_grad()
def outputs(folder, names, tokens):
    plain, found = AutoModelForCausalLM.from_pretrained(folder), {}
    blocks = plain.base_model.h if hasattr(plain.base_model, "h") else plain.base_model.layers
    for name in set(names):
        blocks.get_submodule(name).register_forward_hook(
            lambda _, __, out, name=name: found.update({name: out[0].reshape(len(tokens), -1)})
        )
    plain(torch.tensor([tokens]))
    return torch.stack([found[name] for name in names], dim=1)


@pytest.mark.parametrize("architecture", MODULES)
def test_sites_and_means_while_sampling_and_reading(architecture, random_folder):
    engine = Engine(load_model(random_folder(architecture), "cpu"))
    engine.limits.chunk = 3  # so that sentences straddle chunks
    [task] = tasks_for(engine.model, max_tokens=9, texts=["Hey"], cap=4)
    [[_, (trace, drawn)]] = engine.run([draw_many(task, range(2), read=True)], TAPS)
    [read] = engine.run([read_residuals(trace)], TAPS, residuals_only=True)
    tokens, ends = trace.prompt_ids + trace.response_ids, trace.positions
    each = outputs(random_folder(architecture), MODULES[architecture], tokens)
    truth = each[ends]
    for step in range(1, len(ends)):
        truth[step, [2, 4]] = each[ends[step - 1] + 1 : ends[step] + 1, [2, 4]].mean(0)
    assert len(ends) > 2
    for found in drawn, read:
        torch.testing.assert_close(found.ends, truth, atol=1e-3, rtol=1e-5)


def test_the_pools_of_any_text(random_folder):
    model, text = load_model(random_folder(), "cpu"), "One is here. Two."
    tokens = [model.tokenizer.bos_token_id, *model.tokenizer.encode(text, add_special_tokens=False)]
    each = outputs(random_folder(), ["2.mlp"], tokens)
    last = each[[12, 17]]
    truths = {
        "last": last,
        "mean": torch.stack([each[1:13].mean(0), each[13:].mean(0)]),
        "running": torch.stack([last[0], last.mean(0)]),
    }
    for pool, truth in truths.items():
        found = sentence_activations(model, text, 2, hook="mlp_out", pool=pool, prepend_bos=True)
        torch.testing.assert_close(found, truth, atol=1e-3, rtol=0)
