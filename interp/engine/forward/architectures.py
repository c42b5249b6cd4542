"""Which models the paged cache serves, and how their layers differ."""

from collections.abc import Hashable
from typing import Any

from torch import nn

# Each is held against plain transformers in the tests. Any other takes the stock cache.
PAGED_TYPES = (
    "gemma2",
    "gemma3_text",
    "gemma4_text",
    "gpt_oss",
    "llama",
    "ministral3",
    "mistral",
    "olmo",
    "olmo2",
    "olmo3",
    "olmoe",
    "phi",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_5_moe_text",
    "qwen3_5_text",
    "qwen3_moe",
    "qwen3_next",
    "smollm3",
)
_GATED_DELTA = ("Qwen3NextGatedDeltaNet", "Qwen3_5GatedDeltaNet", "Qwen3_5MoeGatedDeltaNet")


def text_config(model: Any) -> Any:
    return model.original_model.config.get_text_config()


def recurrent_layers(model: Any) -> list[nn.Module]:
    return [one for one in model.original_model.modules() if type(one).__name__ in _GATED_DELTA]


def owner_of_keys(attention: Any) -> Hashable:
    """Names a layer's pages. Gemma 4's last layers read those of an earlier one of their type."""
    shares = ("is_kv_shared_layer", "store_full_length_kv")
    if any(getattr(attention, name, False) for name in shares):
        return attention.layer_type
    return attention.layer_idx


def rotary_switch(model: Any) -> int | None:
    """The length past which the model rotates every position differently, if there is one."""
    rotary = getattr(text_config(model), "rope_parameters", None) or {}
    if rotary.get("rope_type") == "longrope":
        return rotary["original_max_position_embeddings"]
    return None


def architecture_obstacle(model: Any) -> str | None:
    config = model.original_model.config
    if config.model_type not in PAGED_TYPES:
        return f"the architecture {config.model_type}"
    if any(kind in str(config.rope_parameters) for kind in ("dynamic", "longrope")):
        return "rotary embeddings that change with the length"
    if model.compatibility_mode:
        return "compatibility mode"
    if any(weight.is_meta for layer in recurrent_layers(model) for weight in layer.parameters()):
        return "recurrent layers that are offloaded"
    return None
