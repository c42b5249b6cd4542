"""Telling one model from another, by its weights."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from interp.model.digests import digests_of
from interp.model.held_weight import weight_digests
from interp.site import SAMPLED_DIGITS, ModelId, Site, check_layers
from interp.store.digests import digest

_EXPERTS = ("gate_up_proj", "down_proj")


def model_id(model: Any) -> ModelId:
    """The model's name, and a digest of a sample of its matrices followed by one of every value.

    Values are rounded to bfloat16 first, so a fine-tune or an ablation differs, while a change of
    folder, device or dtype does not.
    """
    root = model.original_model
    sampled = set(getattr(root, "left_out_samples", ()))
    whole, experts = set[bytes](), set[bytes]()
    for name, tensor in _named_tensors(root):
        digests = weight_digests(tensor)
        is_expert = root.config.model_type == "gpt_oss" and name.endswith(_EXPERTS)
        (experts if is_expert else whole).add(name.encode() + digests.whole)
        if isinstance(tensor, nn.Parameter) and tensor.ndim >= 2:
            sampled.add(digests.sampled)
    whole |= {digests_of(frequencies).whole for frequencies in _rotary_frequencies(root)}
    name = model.cfg.model_name
    if name and Path(name).is_dir():
        name = str(Path(name).absolute())
    return ModelId(
        name, _joined(sampled) + _joined(whole | experts) + _joined(whole) * bool(experts)
    )


def site_of(model: Any, layer: int, hook: str = "resid_post") -> Site:
    check_layers([layer], model.cfg.n_layers)
    return model_id(model).site(int(layer), hook)


def tokenizer_digest(model: Any) -> str:
    """Of its tokens, of how it joins them in a sample of text, and of those that end a turn."""
    tokenizer, declared = model.tokenizer, model.original_model.generation_config.eos_token_id
    vocabulary = sorted(tokenizer.get_vocab().items())
    words = tokenizer.decode([number for _, number in vocabulary[:: len(vocabulary) // 4096 + 1]])
    sample = tokenizer.encode(f"Wait, is it 3? Ünï 先想\n\n  No.{words}", add_special_tokens=False)
    ends = {tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])}
    return digest([vocabulary, sample, sorted(ends - {None})])


def _joined(digests: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:SAMPLED_DIGITS]


def _named_tensors(root: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Each parameter and saved buffer once, under the name that transformers gives it."""
    seen = WeakIdKeyDictionary()
    for path, module in root.named_modules():
        path = path.replace("._original_component", "")
        unsaved = module._non_persistent_buffers_set
        with align_module_device(module):  # brings in weights that are offloaded
            for name, tensor in (module._parameters | module._buffers).items():
                if tensor is not None and name not in unsaved and tensor not in seen:
                    seen[tensor] = None
                    yield f"{path}.{name}", tensor
        for name in _EXPERTS:
            if vars(module).get(f"{name}_precision_config"):
                yield f"{path}.{name}", _dequantised(module, name)


def _dequantised(experts: nn.Module, name: str) -> nn.Parameter:
    """For its kernels, transformers keeps MXFP4 experts packed, and outside the parameters."""
    from transformers.integrations import mxfp4

    stored = mxfp4.Mxfp4ReverseDeserialize(None).convert({}, experts, f"{name}_blocks")
    packed = stored[f"{name}_blocks"], stored[f"{name}_scales"]
    values = mxfp4.convert_moe_packed_tensors(*packed, rows_per_chunk=2**20)
    return nn.Parameter(values, requires_grad=False)


def _rotary_frequencies(root: nn.Module) -> Iterator[Tensor]:
    """As the configuration gives them, free of any cast, unless they have been edited."""
    for module in root.modules():
        if "rope_type" in vars(module) and type(module).__module__.startswith("transformers."):
            follow_length = any(kind in str(module.rope_type) for kind in ("dynamic", "longrope"))
            for name, built in type(module)(module.config).named_buffers():
                live = module.get_buffer(name).to(built)
                unedited = follow_length or torch.allclose(live, built, rtol=0.01, atol=1e-6)
                yield built if unedited else live
