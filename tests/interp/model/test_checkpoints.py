import json
import shutil
import subprocess
import warnings
from types import SimpleNamespace

import peft
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.integrations import mxfp4

from interp import ForelensError, Prompt, Scaffold, load_model, sentence_activations
from interp.engine import Engine
from interp.engine.programs.sampling import Task
from interp.model import checkpoint, decoder_blocks, devices, model_id
from interp.site import same_weights
from interp.text.chat import Chat, Decoding
from tests import tiny
from tests.interp.engine.helpers import draw_many
from tests.interp.model.test_identity import format_1_revision

TOKENS = torch.arange(20, 40)[None]
_TOWER = {"hidden_size": 16, "intermediate_size": 16}
_LAYERS = {"num_hidden_layers": 1, "num_attention_heads": 2}
WRAPPERS = {
    "qwen3_5": (
        tiny.ARCHITECTURES["qwen3_5_text"],
        {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "num_position_embeddings": 16},
    ),
    "gemma3": (tiny.ARCHITECTURES["gemma3_text"], _LAYERS | {"image_size": 32, "patch_size": 2}),
    "gemma4": (
        {"vocab_size_per_layer_input": 260, "hidden_size_per_layer_input": 8, "global_head_dim": 8},
        _LAYERS | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16},
    ),
    "mistral3": ({"model_type": "ministral3"}, _LAYERS | {"head_dim": 8, "image_size": 32}),
}


@pytest.fixture(autouse=True)
def nothing_is_installed(monkeypatch):
    monkeypatch.setattr(subprocess, "check_call", lambda command, **_: pytest.fail(str(command)))


def saved_wrapper(kind, folder):
    text, vision = WRAPPERS[kind]
    tokenizer = tiny.byte_tokenizer()
    ids = dict.fromkeys(("eos_token_id", "pad_token_id"), tokenizer.eos_token_id)
    text = tiny.SIZES | text | ids | {"vocab_size": len(tokenizer), "initializer_range": 0.2}
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, text_config=text, vision_config=_TOWER | vision)
    model = AutoModelForImageTextToText.from_config(config).bfloat16()
    model.generation_config.eos_token_id = [tokenizer.eos_token_id, 7]
    tiny.save(folder, model, tokenizer)
    return AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)


def with_lora(model, folder):
    torch.manual_seed(0)
    targets = r"lm_head|(?!.*vis).*\.(q|down)_proj"
    config = peft.LoraConfig(target_modules=targets, init_lora_weights=False)
    adapted = peft.get_peft_model(model, config).eval()
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted


def assert_same_logits(model, plain):
    with torch.no_grad():
        torch.testing.assert_close(model(TOKENS), plain(TOKENS).logits, atol=2e-4, rtol=0)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("kind", WRAPPERS)
def test_a_multimodal_checkpoint_loads_as_its_text_model(kind, tmp_path):
    wrapper = saved_wrapper(kind, tmp_path)
    model, from_loaded = load_model(tmp_path, "cpu"), load_model(wrapper)
    assert_same_logits(model, wrapper)
    assert_same_logits(from_loaded, wrapper)
    assert type(model.original_model).__name__.endswith("ForCausalLM")
    assert model_id(model) == model_id(from_loaded) and 7 in Chat(model).end_tokens
    assert same_weights(model_id(model).revision, format_1_revision(wrapper))
    outputs = []
    decoder_blocks(wrapper)[1].register_forward_hook(lambda _, __, out: outputs.append(out))
    wrapper(TOKENS)
    found = sentence_activations(model, model.to_string(TOKENS[0]), 1)[-1, 0]
    torch.testing.assert_close(found, outputs[0][0, -1], atol=2e-4, rtol=1e-4)


def test_a_lora_folder_and_a_peft_model_are_the_adapted_model(random_folder, tmp_path):
    tied = random_folder("gemma2")
    adapted = with_lora(
        AutoModelForCausalLM.from_pretrained(tied, attn_implementation="eager"), tmp_path
    )
    before = adapted(TOKENS).logits
    model, from_loaded = load_model(tmp_path, "cpu"), load_model(adapted)
    assert adapted(TOKENS).logits.equal(before)
    assert_same_logits(model, adapted)
    assert_same_logits(from_loaded, adapted)
    tuned, loaded, base = (model_id(one) for one in (model, from_loaded, load_model(tied)))
    assert tuned.name == tmp_path.name and tuned.revision == loaded.revision != base.revision
    assert len(decoder_blocks(adapted)) == 3


@pytest.mark.parametrize("trained_on", [AutoModelForImageTextToText, AutoModelForCausalLM])
def test_a_lora_on_a_multimodal_checkpoint(trained_on, tmp_path):
    saved_wrapper("qwen3_5", tmp_path / "base")
    base = trained_on.from_pretrained(tmp_path / "base", dtype=torch.float32)
    adapted = with_lora(base, tmp_path / "lora")
    model = load_model(tmp_path / "lora", "cpu")
    assert_same_logits(model, adapted)
    assert model_id(model) == model_id(load_model(tmp_path / "lora", "cpu", "bfloat16"))


def test_an_adapter_that_does_not_fit_is_refused(random_folder, tmp_path):
    with_lora(AutoModelForCausalLM.from_pretrained(random_folder()), tmp_path)
    file = tmp_path / "adapter_model.safetensors"
    save_file({n.replace(".layers.", ".h."): w for n, w in load_file(file).items()}, file)
    with pytest.raises(ForelensError, match="does not fit its base model"):
        load_model(tmp_path, "cpu")
    edit_json(tmp_path / "adapter_config.json", base_model_name_or_path=str(tmp_path / "gone"))
    with pytest.raises(ForelensError, match="gone"):
        load_model(tmp_path, "cpu")


def test_a_loaded_model_is_left_as_it_is_and_shares_its_weights(random_folder):
    plain = AutoModelForCausalLM.from_pretrained(random_folder())
    names, before = list(plain.state_dict()), plain(TOKENS).logits
    model = load_model(plain)
    sentence_activations(model, "Hi.")
    assert list(plain.state_dict()) == names and plain(TOKENS).logits.equal(before)
    assert plain.config._attn_implementation == "sdpa"
    assert model_id(model) == model_id(load_model(random_folder(), "cpu"))
    plain.model.layers[0].mlp.down_proj.weight.data.neg_()
    assert_same_logits(model, plain)
    assert load_model(model) is model
    with pytest.raises(ForelensError, match="loaded already, as float32"):
        load_model(plain, dtype="bfloat16")


def test_a_model_made_in_memory_needs_its_tokenizer():
    tokenizer = tiny.byte_tokenizer()
    plain = tiny.untrained("llama", tokenizer)
    with pytest.raises(ForelensError, match="tokenizer="):
        load_model(plain)
    assert_same_logits(load_model(plain, tokenizer=tokenizer), plain)
    with pytest.raises(ForelensError, match="not Linear"):
        load_model(torch.nn.Linear(2, 2))


def test_a_special_token_past_the_logits_is_no_obstacle(tmp_path):
    plain = tiny.untrained("gemma3_text", tokenizer := tiny.byte_tokenizer())
    tokenizer.add_tokens(["<image_soft_token>"], special_tokens=True)
    model = load_model(tiny.save(tmp_path, plain, tokenizer), "cpu")
    chat = Chat(model, Decoding(sentence_cap=3), "scaffold", has_scaffold=True)
    start = chat.start(Prompt("p", "Hi"), Scaffold("So.", " Answer: (", ("A", "B"), 1))
    [[(trace, _)]] = Engine(model).run([draw_many(Task("p", start), [0])])
    assert model.to_string(trace.response_ids)[-2:] in ("(A", "(B")


@pytest.fixture
def folder(random_folder, tmp_path):
    return shutil.copytree(random_folder(), tmp_path / "model")


@pytest.mark.parametrize(
    ("quantisation", "package"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "bitsandbytes"),
        ({"quant_method": "awq", "bits": 4}, "gptqmodel"),
        ({"quant_method": "gptq", "bits": 4}, "optimum"),
        ({"quant_method": "compressed-tensors"}, "compressed.tensors"),
    ],
)
def test_quantised_weights_name_the_missing_package(quantisation, package, folder):
    edit_json(folder / "config.json", quantization_config=quantisation)
    with pytest.raises(ForelensError, match=package) as refusal:
        load_model(folder, "cpu")
    assert "\n" not in str(refusal.value)


def test_dequantising_is_announced_before_any_weight_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "read", lambda *_: pytest.fail("read"))
    config = transformers.GptOssConfig(num_hidden_layers=24, num_local_experts=32)  # the 20B
    config.quantization_config = {"quant_method": "mxfp4"}
    config.save_pretrained(tmp_path)
    with (
        warnings.catch_warnings(),
        pytest.raises(UserWarning, match=r"'kernels>=0\.\d+.*,<.* 39\.0 GiB"),
    ):
        warnings.filterwarnings("error", module="interp")
        load_model(tmp_path, "cpu", "bfloat16")


def test_a_model_that_is_too_large_is_refused_with_the_sizes(folder):
    edit_json(folder / "config.json", intermediate_size=2**32)  # 9 matrices of 2**37 weights
    with pytest.raises(ForelensError, match=r"4608\.0 GiB.*GiB free.*--dtype bfloat16"):
        load_model(folder, "cpu")


def test_missing_or_damaged_weights_are_refused(folder):
    file = folder / "model.safetensors"
    weights = {name: weight for name, weight in load_file(file).items() if "2.mlp.up" not in name}
    save_file(weights, file, {"format": "pt"})
    with pytest.raises(ForelensError, match=r"lacks 1 weights.*layers\.2\.mlp\.up_proj"):
        load_model(folder, "cpu")
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(ForelensError, match="Cannot load the model"):
        load_model(folder, "cpu")


def test_an_adapter_may_add_tokens(random_folder, tmp_path):
    base = AutoModelForCausalLM.from_pretrained(random_folder())
    base.resize_token_embeddings(base.config.vocab_size + 3, mean_resizing=False)
    config = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(base, config).eval()
    adapted.save_pretrained(tmp_path, save_embedding_layers=True)
    assert_same_logits(load_model(tmp_path, "cpu"), adapted)


def test_an_adapter_on_experts_is_one_model_in_every_dtype(random_folder, tmp_path):
    base = AutoModelForCausalLM.from_pretrained(random_folder("gpt_oss"), dtype=torch.bfloat16)
    tiny.save(tmp_path / "base", base, tiny.byte_tokenizer())
    base = AutoModelForCausalLM.from_pretrained(tmp_path / "base", dtype=torch.float32)
    experts = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
    config = peft.LoraConfig(target_modules=[], target_parameters=experts, init_lora_weights=False)
    adapted = peft.get_peft_model(base, config).eval()
    adapted.save_pretrained(tmp_path / "lora")
    wide, narrow = (load_model(tmp_path / "lora", "cpu", own) for own in ("float32", "bfloat16"))
    assert_same_logits(wide, adapted)
    assert model_id(wide) == model_id(narrow)


def test_packed_experts_count_as_the_values_that_they_stand_for(random_folder):
    """Each is laid out as transformers leaves it for its kernels, which need a GPU."""

    def for_kernels(tensor):
        layout = SimpleNamespace(unswizzle_data=lambda data: data.flip(-1))
        return SimpleNamespace(storage=SimpleNamespace(data=tensor.mT.flip(-1), layout=layout))

    def revision(seed, packed):
        model, draw = (
            load_model(random_folder("gpt_oss"), "cpu"),
            torch.Generator().manual_seed(seed),
        )
        for experts in (one for one in model.modules() if "down_proj" in one._parameters):
            for name in "gate_up_proj", "down_proj":
                blocks = torch.randint(256, (2, 8, 2, 16), dtype=torch.uint8, generator=draw)
                scales = torch.randint(120, 128, (2, 8, 2), dtype=torch.uint8, generator=draw)
                del experts._parameters[name]
                if packed:
                    setattr(experts, name, for_kernels(blocks.flatten(2)))
                    config = SimpleNamespace(weight_scale=for_kernels(scales))
                    setattr(experts, f"{name}_precision_config", config)
                elif packed is not None:
                    values = mxfp4.convert_moe_packed_tensors(blocks, scales)
                    setattr(experts, name, torch.nn.Parameter(values))
        return model_id(model).revision

    assert revision(0, packed=True) == revision(0, packed=False)
    assert not same_weights(revision(0, packed=True), revision(1, packed=True))
    without_experts = revision(0, packed=None)  # as stored runs know a packed model
    assert same_weights(without_experts, revision(0, packed=True))


def test_weights_go_straight_to_their_device_and_no_kernel_is_fetched(random_folder, monkeypatch):
    asked = {}

    def stop(name, **how):
        asked.update(how)
        raise OSError

    monkeypatch.setattr(devices, "usable_device", torch.device)
    monkeypatch.setattr(devices, "free_bytes", lambda *_: 2**40)
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", stop)
    with pytest.raises(ForelensError):
        load_model(random_folder(), "cuda:1", "bfloat16")
    assert (asked["device_map"], asked["use_kernels"]) == ({"": "cuda:1"}, False)


def test_the_hubs_commit_is_known(smollm, toy_model):
    config = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "config.json")
    assert len(smollm.cfg.hub_commit) == 40 and smollm.cfg.hub_commit in config
    assert toy_model.cfg.hub_commit is None
