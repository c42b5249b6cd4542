"""The plain text model inside a multimodal wrapper, an adapter, or a model that a user holds."""

import copy
import re
import warnings
from typing import Any

import torch
from accelerate.hooks import add_hook_to_module
from torch import nn
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

from interp.errors import ForelensError
from interp.model.digests import sampled_digest
from interp.model.held_weight import values_of

_CARRIED_OVER = ("generation_config", "hf_quantizer", "is_quantized", "quantization_method")


def is_wrapper(config: Any) -> bool:
    return getattr(config, "text_config", None) is not None


def text_model(model: Any) -> Any:
    """A causal language model on the wrapper's own modules. Any other model is returned as is."""
    if not is_wrapper(model.config):
        return model
    decoder = model.get_decoder()
    config = decoder.config
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise ForelensError(f"transformers has no text-only form of {model.config.model_type}.")
    with torch.device("meta"):
        text = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)](config).eval()
    text.model, text.lm_head = decoder, model.get_output_embeddings()
    config.architectures = [type(text).__name__]
    for name in ("eos_token_id", "quantization_config"):
        if (value := getattr(model.config, name, None)) is not None:
            setattr(config, name, value)
    vars(text).update({name: vars(model)[name] for name in _CARRIED_OVER if name in vars(model)})
    _carry_over_placement(model, text)
    # A revision of format 1 sampled the vision tower too.
    left_out = set(model.parameters()) - set(text.parameters())
    text.left_out_samples = [
        sampled_digest(values_of(weight))
        for weight in left_out
        if weight.ndim >= 2 and not weight.is_meta
    ]
    return text


def _carry_over_placement(wrapper: Any, text: Any) -> None:
    if hasattr(wrapper, "_hf_hook"):
        add_hook_to_module(text, copy.copy(wrapper._hf_hook))
    if places := getattr(wrapper, "hf_device_map", None):
        renamed = {re.sub(r"\.language_model\b", "", name): at for name, at in places.items()}
        modules = dict(text.named_modules())
        text.hf_device_map = {name: at for name, at in renamed.items() if name in modules}


def sharing_copy(model: Any) -> Any:
    """New modules on the same weights: a bridge rebuilds the model that it is given."""
    tensors = [*model.parameters(), *model.buffers()]
    own = copy.deepcopy(model, {id(tensor): tensor for tensor in tensors}).eval()
    return without_adapter(own) if hasattr(own, "peft_config") else own


def without_adapter(adapted: Any) -> Any:
    """The base model, with the adapter merged into its weights."""
    if not hasattr(adapted, "merge_and_unload"):
        raise ForelensError(
            "This model's adapter cannot be merged. Give a LoRA folder or a peft.PeftModel."
        )
    # A merge writes in place, and a weight may be the user's too, or tied to the embedding.
    for module in adapted.modules():
        if layer := module._modules.get("base_layer"):
            for name, weight in list(layer.named_parameters(recurse=False)):
                setattr(layer, name, copy.deepcopy(weight))
    # peft rounds the change to one of `target_parameters` before adding it, and so rounds twice.
    for wrapper in (one for one in reversed([*adapted.modules()]) if hasattr(one, "get_param")):
        dtype = (weight := wrapper.get_param()).dtype
        weight.data = weight.data.float()
        wrapper.merge()
        weight.data = weight.data.to(dtype)
    with warnings.catch_warnings(action="ignore"):  # that those are merged already
        return adapted.merge_and_unload().eval()


def decoder_blocks(model: Any) -> nn.ModuleList:
    """A transformers model's blocks. Block L's output is `blocks.L.hook_resid_post`."""
    depth = model.config.get_text_config().num_hidden_layers
    lists = (
        module for module in model.get_decoder().modules() if isinstance(module, nn.ModuleList)
    )
    return next(blocks for blocks in lists if len(blocks) == depth)
