"""Putting the engine's attention into the hooked model while it runs, and taking it out again.

The model's own blocks run. Wrappers that nobody has hooked are stepped over, since their Python
costs as much as a small batch's arithmetic.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint
from transformer_lens.model_bridge.generalized_components import AttentionBridge, BlockBridge
from transformer_lens.model_bridge.generalized_components.base import GeneralizedComponent
from transformers import AttentionInterface

# Each is held against plain transformers in the tests. Any other takes the stock cache.
SHARED_TRUNK_TYPES = (
    "gemma2",
    "gemma3_text",
    "gpt_oss",
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "smollm3",
)
_IMPLEMENTATION = "forelens"


def shared_trunk_obstacle(model: Any) -> str | None:
    """Why the shared trunk would not be exact for this model as it stands; None if it is."""
    config = model.original_model.config
    if config.model_type not in SHARED_TRUNK_TYPES:
        return f"the architecture {config.model_type}"
    if any(kind in str(config.rope_parameters) for kind in ("dynamic", "longrope")):
        return "rotary embeddings that change with the length"
    if model.compatibility_mode:
        return "compatibility mode"
    if model.unembed.hook_out._forward_hooks:
        return "the hook on the logits, which the sampler overwrites"
    for block in model.blocks:
        for name, point in block.attn.named_children():
            inner = isinstance(point, HookPoint) and name not in ("hook_in", "hook_out")
            if inner and point._forward_hooks:
                return f"the hook on {point.name}"
    return None


def _attention(
    module: Any,
    query: Float[Tensor, "1 head token d_head"],
    key: Float[Tensor, "1 kv_head token d_head"],
    value: Float[Tensor, "1 kv_head token d_head"],
    mask: None,
    *,
    step_attention: Callable[..., Tensor],
    scaling: float,
    sliding_window: int | None = None,
    s_aux: Tensor | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Float[Tensor, "1 token head d_head"], None]:
    flat = (rearrange(part, "1 head token d -> token head d") for part in (query, key, value))
    return step_attention(module.layer_idx, *flat, scaling, sliding_window, s_aux, softcap)[
        None
    ], None


AttentionInterface.register(_IMPLEMENTATION, _attention)


@contextmanager
def engine_attention(model: Any, forwards: Mapping[nn.Linear, Any]) -> Iterator[None]:
    """While open, the model takes a `step_attention` argument, and `forwards` replace its own."""
    config = model.original_model.config
    with ExitStack() as undo:
        _swap(undo, config.__dict__, "_attn_implementation_internal", _IMPLEMENTATION)
        _unwrap(undo, model.original_model)
        for module, replacement in forwards.items():
            _swap(undo, module.__dict__, "forward", replacement)
        yield


def _unwrap(undo: ExitStack, parent: nn.Module) -> None:
    for name, child in list(parent.named_children()):
        if isinstance(child, GeneralizedComponent):
            if not isinstance(child, BlockBridge) and not _is_hooked(child):
                _swap(undo, parent._modules, name, child.original_component)
            elif isinstance(child, AttentionBridge):
                _swap(undo, child.__dict__, "forward", partial(_hooked_attention, child))
            child = child.original_component
        _unwrap(undo, child)


def _is_hooked(module: nn.Module | None) -> bool:
    if module is None:
        return False
    # A wrapper that accelerate has given its own forward moves tensors between devices.
    own = module._forward_hooks or "_hf_hook" in module.__dict__
    user_pre_hooks = isinstance(module, HookPoint) and module._forward_pre_hooks
    return bool(own or user_pre_hooks) or any(map(_is_hooked, module._modules.values()))


def _hooked_attention(bridge: Any, hidden_states: Tensor, **kwargs: Any) -> tuple[Tensor, None]:
    out, _ = bridge.original_component(bridge.hook_in(hidden_states), **kwargs)
    return bridge.hook_out(out), None


def _swap(undo: ExitStack, table: dict[str, Any], name: str, value: Any) -> None:
    if name in table:
        undo.callback(table.__setitem__, name, table[name])
    else:
        undo.callback(table.pop, name)
    table[name] = value
