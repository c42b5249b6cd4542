import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from interp.engine.backends.same_model import MOST_DIVERGENCE, TEXT, TOP_TOKENS, divergence


def test_the_divergence_of_two_coins():
    ours = np.log([[0.2, 0.3, 0.5]])
    truth = 0.6 * np.log(0.6 / 0.2) + 0.4 * np.log(0.4 / 0.8)
    assert divergence([{0: np.log(0.6)}], ours) == pytest.approx(truth, abs=2e-3)


@torch.no_grad()
def test_rounding_is_far_below_the_limit_and_a_changed_model_far_above(smollm):
    ids = torch.tensor([smollm.tokenizer.encode(TEXT)])
    ours = smollm(ids)[0].log_softmax(-1).numpy()
    served = AutoModelForCausalLM.from_pretrained(smollm.cfg.model_name, dtype=torch.bfloat16)

    def found():
        values, tokens = served(ids).logits[0].float().log_softmax(-1).topk(TOP_TOKENS)
        pairs = zip(tokens.tolist(), values.tolist(), strict=True)
        return divergence([dict(zip(*pair, strict=True)) for pair in pairs], ours)

    assert found() < MOST_DIVERGENCE / 5
    served.model.layers[15].mlp.register_forward_hook(lambda _, __, out: 0 * out)
    assert found() > MOST_DIVERGENCE * 3
