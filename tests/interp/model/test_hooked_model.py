import pytest
import torch
from tokenizers import normalizers
from transformers import AutoModelForCausalLM, AutoTokenizer

from interp import ForelensError, Prompt, load_model, sentence_activations, split_sentences
from interp.engine import Engine
from interp.engine.programs.sampling import Task
from interp.model import model_id
from interp.text.chat import Chat, Decoding
from steering import AddVector, Vector
from tests import tiny
from tests.interp.engine.helpers import draw_many


def hooked_transformer_script(model):
    tokens = model.to_tokens("The cat sat.")
    logits, cache = model.run_with_cache(tokens)
    pattern = cache["pattern", 1]
    assert pattern.shape == (1, model.cfg.n_heads, tokens.shape[1], tokens.shape[1])
    assert pattern.equal(pattern.tril()) and pattern.any()
    ablation = [("blocks.0.attn.hook_z", lambda z, hook: z * 0)]
    ablated = model.run_with_hooks(tokens, fwd_hooks=ablation)
    assert not torch.allclose(ablated, logits)
    return logits, pattern, ablated, cache["blocks.1.hook_resid_post"]


def hooks_on(model):
    return {name: len(point._forward_hooks) for name, point in model.hook_dict.items()}


class Exploding(AddVector):
    def apply(self, residual):
        raise ZeroDivisionError


@pytest.mark.parametrize("architecture", ["llama", "gpt_oss"])
def test_the_model_is_the_same_before_during_and_after_the_engine(architecture, random_folder):
    model = load_model(random_folder(architecture), "cpu")
    before = hooked_transformer_script(model)
    fired = []
    model.add_perma_hook("blocks.2.hook_resid_post", lambda resid, hook: fired.append(1))
    hooks = hooks_on(model)
    task = Task("p", Chat(model, Decoding(max_tokens=5)).start(Prompt("p", "Hi")))
    for _ in Engine(model, rows=1).run([draw_many(task, [n], read=True) for n in range(2)], [1]):
        assert all(map(torch.equal, before, hooked_transformer_script(model)))
    with pytest.raises(ZeroDivisionError):
        edit = Exploding(Vector(model_id(model).site(0), torch.ones(32)))
        list(Engine(model).run([draw_many(task, [0], edit=edit)]))
    assert fired and hooks_on(model) == hooks
    assert all(map(torch.equal, before, hooked_transformer_script(model)))


def test_sentence_activations_equal_transformers(smollm):
    text = 'Wait, is it 3?\n\nNo. Dr. Rao said "stop." 先想一想。The end'
    name = smollm.cfg.model_name
    tokenizer = AutoTokenizer.from_pretrained(name)
    plain = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        hidden = plain(
            **tokenizer(text, return_tensors="pt"), output_hidden_states=True
        ).hidden_states
    pieces = split_sentences(text)
    ends = [len(tokenizer("".join(pieces[: n + 1])).input_ids) - 1 for n in range(len(pieces))]
    found = sentence_activations(smollm, text, layers=[20, 2])
    assert found.shape == (5, 2, 576)
    truth = torch.stack([hidden[21][0, ends], hidden[3][0, ends]], dim=1)
    torch.testing.assert_close(found, truth, atol=1e-3, rtol=1e-5)
    _, cache = smollm.run_with_cache(text, names_filter="blocks.29.hook_resid_post")
    last = sentence_activations(smollm, text)[:, -1]
    torch.testing.assert_close(
        last, cache["blocks.29.hook_resid_post"][0, ends], atol=1e-2, rtol=1e-4
    )


def test_prompt_ids_are_the_chat_templates(smollm):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    tokenizer = AutoTokenizer.from_pretrained(smollm.cfg.model_name)
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
    assert Chat(smollm).start(Prompt("p", "Hi", "Be brief.")).rules.prompt_ids == expected


def test_a_model_is_known_by_its_weights(random_folder, tmp_path):
    tokenizer = tiny.byte_tokenizer()
    moved = tiny.save(tmp_path, tiny.untrained("llama", tokenizer), tokenizer)
    same, copy, other = (
        model_id(load_model(f)).revision for f in (random_folder(), moved, random_folder(seed=1))
    )
    assert same == copy != other


def test_mistakes_are_named(random_folder, tmp_path):
    model = load_model(random_folder(), "cpu")
    with pytest.raises(ForelensError, match="Layer 3 is out of range"):
        sentence_activations(model, "Hi.", [3])
    with pytest.raises(ForelensError, match="context is 512"):
        sentence_activations(model, "x" * 600)
    with pytest.raises(ForelensError, match="context of 512"):
        Chat(model, Decoding(max_tokens=20)).start(Prompt("p", "x" * 500))
    with pytest.raises(ForelensError, match="Cannot load the model"):
        load_model(tmp_path)
    with pytest.raises(ForelensError, match="device 'cuda:99'"):
        load_model(random_folder(), "cuda:99")
    model.tokenizer.chat_template = None
    with pytest.raises(ForelensError, match="no chat template"):
        Chat(model)


def test_a_tokenizer_that_loses_spaces_is_refused(tmp_path):
    tokenizer = tiny.byte_tokenizer()
    tokenizer.backend_tokenizer.normalizer = normalizers.Replace(" ", "")
    with pytest.raises(ForelensError, match="Wait,isit3"):
        load_model(tiny.save(tmp_path, tiny.untrained("llama", tokenizer), tokenizer))
