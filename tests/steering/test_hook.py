"""The vector hook, under the engine and under the model's own generate."""

import gguf
import pytest
import torch
from transformers import AutoModelForCausalLM

from interp import ForelensError, Prompt, load_model
from interp.engine import Engine
from interp.engine.programs.sampling import Task
from interp.model import model_id
from interp.text.chat import Chat, Decoding
from steering import AddVector, ProjectOut, Vector
from tests.interp.engine.helpers import draw_many

LAYER = 0


@pytest.fixture(scope="module")
def vector(toy_model):
    values = torch.randn(48, generator=torch.Generator().manual_seed(1)) * 0.1
    return Vector(model_id(toy_model).site(LAYER), values)


def steered_by_hand(folder, tokens, where, change):
    plain = AutoModelForCausalLM.from_pretrained(folder)

    def hook(_module, _inputs, out):
        out[:, where] = change(out[:, where])

    plain.model.layers[LAYER].register_forward_hook(hook)
    with torch.no_grad():
        return plain(torch.tensor([tokens]), output_hidden_states=True)


def span(scope, prompt, answer):
    return {
        "all": slice(None),
        "response": slice(prompt, None),
        "reasoning": slice(prompt, answer),
        "answer": slice(answer, None),
    }[scope]


@pytest.mark.parametrize("scope", ["response", "reasoning", "answer", "all"])
def test_the_edit_acts_on_its_scope_and_nowhere_else(scope, toy_model, toy_folder, vector):
    edit = AddVector(vector, 0.5, scope=scope)
    task = Task("p", Chat(toy_model, Decoding(max_tokens=24)).start(Prompt("p", "mood1 007?")))
    [[(trace, residuals)]] = Engine(toy_model).run(
        [draw_many(task, [0], edit=edit, read=True)], [1]
    )
    tokens, prompt = trace.prompt_ids + trace.response_ids, len(trace.prompt_ids)
    where = span(scope, prompt, prompt + trace.answer_start)
    truth = steered_by_hand(toy_folder, tokens, where, lambda x: x + 0.5 * vector.values)
    torch.testing.assert_close(
        residuals.ends[:, 0], truth.hidden_states[2][0, trace.positions], atol=1e-3, rtol=0
    )
    with edit.on(toy_model, prompt_length=prompt):
        torch.testing.assert_close(
            toy_model(torch.tensor([tokens])), truth.logits, atol=1e-3, rtol=0
        )


@pytest.mark.parametrize("scope", ["response", "reasoning"])
@pytest.mark.parametrize("cached", [True, False])
def test_the_models_own_generate_is_steered_with_or_without_a_cache(
    cached, scope, toy_model, toy_folder, vector
):
    prompt = (
        Chat(toy_model, Decoding(max_tokens=24)).start(Prompt("p", "mood2 123?")).rules.prompt_ids
    )
    seen = []
    watching = toy_model.unembed.hook_out.register_forward_hook(
        lambda _, __, out: seen.append(out[0, -1].clone())
    )
    with AddVector(vector, 0.5, scope=scope).on(toy_model):
        for _ in range(2):  # a second call starts afresh
            seen.clear()
            out = toy_model.generate(
                torch.tensor([prompt]),
                max_new_tokens=13,
                do_sample=False,
                use_past_kv_cache=cached,
                verbose=False,
            )
    watching.remove()
    tokens = out[0].tolist()
    answer = tokens.index(toy_model.tokenizer.convert_tokens_to_ids("</think>")) + 1
    truth = steered_by_hand(
        toy_folder, tokens, span(scope, len(prompt), answer), lambda x: x + 0.5 * vector.values
    )
    torch.testing.assert_close(
        torch.stack(seen), truth.logits[0, len(prompt) - 1 : -1], atol=1e-3, rtol=0
    )


def test_projecting_out_leaves_nothing_along_the_vector(toy_model, vector):
    seen = []
    with ProjectOut(vector, scope="all").on(toy_model):
        toy_model.run_with_hooks(
            "mood0 001?", fwd_hooks=[("blocks.1.hook_resid_pre", lambda x, hook: seen.append(x))]
        )
    assert (seen[0] @ vector.values).abs().max() < 1e-5 < seen[0].norm()


def test_a_hook_that_never_acts_is_an_error_and_is_removed(toy_model, vector):
    before = toy_model("mood0 001?")
    with pytest.raises(ForelensError, match="nothing was steered"), AddVector(vector).on(toy_model):
        toy_model("mood0 001?")
    assert toy_model("mood0 001?").equal(before)
    assert not toy_model.blocks[LAYER].hook_out._forward_hooks


def test_a_saved_vector_refuses_another_model(vector, random_folder, tmp_path):
    vector.save(tmp_path / "vector.safetensors")
    loaded = Vector.load(tmp_path / "vector.safetensors")
    assert loaded.values.equal(vector.values) and loaded.site == vector.site
    with (
        pytest.raises(ForelensError, match="cannot be used on"),
        AddVector(loaded).on(load_model(random_folder())),
    ):
        pass


def test_gguf_numbers_the_direction_by_its_block(toy_model, vector, tmp_path):
    Vector(model_id(toy_model).site(2), vector.values).save_gguf(tmp_path / "v.gguf", -2)
    reader = gguf.GGUFReader(tmp_path / "v.gguf")
    [tensor] = reader.tensors
    assert reader.fields["general.architecture"].contents() == "controlvector"
    assert tensor.name == "direction.2" and tensor.data.tolist() == (-2 * vector.values).tolist()
    with pytest.raises(ForelensError, match="layer 0"):
        vector.save_gguf(tmp_path / "zero.gguf")


@pytest.mark.parametrize("scope", ["response", "reasoning"])
def test_a_transformers_model_is_steered_in_its_own_generate(scope, toy_model, toy_folder, vector):
    plain = AutoModelForCausalLM.from_pretrained(toy_folder)
    prompt = toy_model.tokenizer.encode("mood2 123?<think>", add_special_tokens=False)
    options = {"max_new_tokens": 13, "output_logits": True, "return_dict_in_generate": True}
    with AddVector(vector, 0.5, scope=scope).on(plain):
        out = plain.generate(torch.tensor([prompt]), do_sample=False, **options)
    tokens = out.sequences[0].tolist()
    answer = tokens.index(toy_model.tokenizer.convert_tokens_to_ids("</think>")) + 1
    truth = steered_by_hand(
        toy_folder, tokens, span(scope, len(prompt), answer), lambda x: x + 0.5 * vector.values
    )
    torch.testing.assert_close(
        torch.cat(out.logits), truth.logits[0, len(prompt) - 1 : -1], atol=1e-3, rtol=0
    )
    assert not plain.model.layers[LAYER]._forward_hooks and not plain._forward_pre_hooks


@pytest.mark.parametrize(
    "order", ["generate forward", "forward generate", "generate forward forward"]
)
@pytest.mark.parametrize("hooked", [True, False])
def test_no_forward_pass_is_silently_unsteered(toy_model, toy_folder, vector, order, hooked):
    model = toy_model if hooked else AutoModelForCausalLM.from_pretrained(toy_folder)
    tokens = torch.tensor([Chat(toy_model).prompt_ids(Prompt("p", "mood1 007?"))])
    with AddVector(vector, 0.5).on(model):  # a response may end at its first token
        for length in 1, 3, 1:
            model.generate(tokens, max_new_tokens=length)
    with pytest.raises(ForelensError, match="prompt_length"), AddVector(vector, 0.5).on(model):
        for step in order.split():
            model(tokens) if step == "forward" else model.generate(tokens, max_new_tokens=3)
    assert "generate" not in vars(model)
