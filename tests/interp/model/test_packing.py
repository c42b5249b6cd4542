import copy
import pickle

import pytest
import torch
from transformers import AutoModelForCausalLM

from interp import load_model, sentence_activations
from interp.model import dtype_name, layouts, model_id, pack_weights, packing, precision
from interp.model.held_weight import HeldWeight, is_packed
from tests import tiny

TOKENS = torch.arange(20, 40)[None]
TEXT = "Wait, is it 3? Let me weigh both sides first. No. The answer is (B), and it was okay."
needs_packing = pytest.mark.skipif(not packing.packers_for("float32"), reason="no packed products")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Wide enough to be packed. Gemma ties its embedding, and scales it by an inexact number."""
    tokenizer = tiny.byte_tokenizer()
    model = tiny.untrained(
        "gemma3_text", tokenizer, hidden_size=264, intermediate_size=256, initializer_range=0.05
    ).bfloat16()
    norm = model.model.norm.weight
    norm.data = torch.rand(264)  # stored in float32, as some checkpoints do with small weights
    return tiny.save(tmp_path_factory.mktemp("wide"), model, tokenizer)


@pytest.fixture
def plain(folder):
    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


@pytest.fixture
def packed(folder):
    model = load_model(folder, "cpu")
    pack_weights(model)
    return model


def held(model):
    return [weight for weight in model.parameters() if isinstance(weight, HeldWeight)]


class RoundedProducts:
    """What a CPU with bfloat16 instructions computes: both sides and the result are rounded."""

    def __init__(self, matrix):
        self.values = matrix

    def product(self, inputs):
        rounded = inputs.to(self.values.dtype).float()
        return (rounded @ self.values.float().T).to(self.values.dtype)

    def matrix(self):
        return self.values


@pytest.fixture
def bfloat16_cpu(monkeypatch):
    if not precision.cpu_has_bfloat16():
        monkeypatch.setattr(layouts, "PackedBlocks", RoundedProducts)
        for module in packing, precision:
            monkeypatch.setattr(module, "cpu_has_bfloat16", lambda: True)
    layouts.works.cache_clear()
    yield
    layouts.works.cache_clear()


@needs_packing
def test_a_16_bit_checkpoint_gives_float32s_results_from_one_copy(folder, plain):
    model = load_model(folder, "cpu")
    identity = model_id(model)
    with torch.no_grad():
        torch.testing.assert_close(model(TOKENS), plain(TOKENS).logits, atol=1e-4, rtol=0)
        sentence_activations(model, TEXT)
        torch.testing.assert_close(model(TOKENS), plain(TOKENS).logits, atol=1e-4, rtol=0)
    assert model_id(model) == identity and dtype_name(model) == "float32"
    assert len(held(model)) == 3 * 3 + 1 and all(map(is_packed, held(model)))
    with torch._C.DisableTorchFunctionSubclass():
        assert {weight.untyped_storage().nbytes() for weight in held(model)} == {4}


def test_weights_read_back_exactly(packed, plain):
    assert packed.W_U.equal(plain.lm_head.weight.T)
    truth = plain.model.layers[1].mlp
    assert packed.W_out[1].equal(truth.down_proj.weight.T)
    mlp = packed.blocks[1].mlp
    assert copy.deepcopy(mlp.gate.weight).equal(truth.gate_proj.weight)
    assert pickle.loads(pickle.dumps(getattr(mlp, "in").weight)).equal(truth.up_proj.weight)


def test_gradients_are_those_of_transformers(packed, plain):
    packed(TOKENS).square().mean().backward()
    plain(TOKENS).logits.square().mean().backward()
    torch.testing.assert_close(
        packed.blocks[0].mlp.out.weight.grad, plain.model.layers[0].mlp.down_proj.weight.grad
    )


@needs_packing
def test_an_edit_is_kept_to_the_last_bit_even_through_an_old_view(packed, plain):
    weight, truth = packed.blocks[0].mlp.out.weight, plain.model.layers[0].mlp.down_proj.weight

    def agree():
        with torch.no_grad():
            expected = plain(TOKENS, output_hidden_states=True).hidden_states[2][0, -1]
        found = sentence_activations(packed, packed.to_string(TOKENS[0]), 1)[-1, 0]
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)

    view = weight.data.T
    agree()
    for edited in view, truth.data.T:
        edited[:100] *= -1.0001
    agree()
    del view
    agree()
    assert is_packed(weight) and weight.equal(truth)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("packer", packing.packers_for("mixed"))
def test_a_layout_holds_a_matrix_exactly_or_declines(packer, dtype):
    torch.manual_seed(0)
    matrix = torch.randn(300, 70)
    matrix[299, :4] = torch.tensor([1.37e-12, -3e-30, 0.0, 9.0])
    layout = packer(matrix := matrix.to(dtype))
    if packer is layouts.float32_on_halves:
        assert (layout is None) == (dtype == torch.float32)
    assert layout is None or layout.matrix().float().equal(matrix.float())


def test_without_packed_operators_the_model_stays_small_and_right(folder, plain, monkeypatch):
    monkeypatch.setattr(layouts, "works", lambda packer: False)
    model = load_model(folder, "cpu")
    found = sentence_activations(model, model.to_string(TOKENS[0]), 1)[-1, 0]
    truth = plain(TOKENS, output_hidden_states=True).hidden_states[2][0, -1]
    torch.testing.assert_close(found, truth, atol=1e-4, rtol=0)
    assert [weight.held.matrix().dtype for weight in held(model)] == [torch.bfloat16] * 9


def test_a_wrong_operator_is_not_used():
    assert not layouts.works(lambda matrix: RoundedProducts(matrix.flip(0)))


def test_mixed_is_the_default_only_for_a_large_model_on_a_cpu_that_has_it(monkeypatch):
    for has, weights, best in (True, 3e9, "mixed"), (True, 1e8, "float32"), (False, 3e9, "float32"):
        monkeypatch.setattr(precision, "cpu_has_bfloat16", lambda has=has: has)
        assert precision.best_dtype(torch.device("cpu"), weights) == best


def test_mixed_residuals_are_within_a_hundredth_and_float32_stays_exact(
    folder, bfloat16_cpu, plain
):
    truth = plain(TOKENS, output_hidden_states=True).hidden_states[2][0, -1]
    errors = {}
    for dtype in "mixed", "float32":
        model = load_model(folder, "cpu", dtype)
        found = sentence_activations(model, model.to_string(TOKENS[0]), 1)[-1, 0]
        assert dtype_name(model) == dtype and found.dtype == torch.float32
        errors[dtype] = (found - truth).norm() / truth.norm()
    assert errors["float32"] < 1e-5 < errors["mixed"] < 0.01


@needs_packing
def test_a_bfloat16_model_is_packed_and_stays_bfloat16(folder, packed):
    model = load_model(folder, "cpu", "bfloat16")
    found, truth = (sentence_activations(one, TEXT, 1) for one in (model, packed))
    assert found.dtype == torch.bfloat16 and all(map(is_packed, held(model))) and held(model)
    assert (found - truth).norm() / truth.norm() < 0.03
