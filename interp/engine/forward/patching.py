"""Putting the engine's attention into the hooked model while it runs, and taking it out again.

The model's own blocks run. Wrappers that nobody has hooked are stepped over, since their Python
costs as much as a small batch's arithmetic.
"""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from jaxtyping import Float
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint
from transformer_lens.model_bridge.generalized_components import AttentionBridge
from transformer_lens.model_bridge.generalized_components.base import GeneralizedComponent
from transformer_lens.model_bridge.generalized_components.gated_delta_net import GatedDeltaNetBridge
from transformers import AttentionInterface

from interp.engine.attention.recurrence import gated_delta_forward
from interp.engine.forward.architectures import (
    architecture_obstacle,
    owner_of_keys,
    recurrent_layers,
)
from interp.engine.forward.shortcuts import Swap, is_hooked, shortcuts
from interp.engine.hooks import hooked_points, suits_a_step

_IMPLEMENTATION = "forelens"
_ABSENT = object()
_MIXERS = AttentionBridge, GatedDeltaNetBridge  # the parts that carry one token to another


def paged_obstacle(model: Any) -> str | None:
    """Why the paged cache would not be exact for this model as it stands; None if it is."""
    if obstacle := architecture_obstacle(model):
        return obstacle
    bypassed = _bypassed_points(model)
    for point in hooked_points(model):
        if point in bypassed:
            return f"the hook on {point.name}"
        if not suits_a_step(point):
            return f"the hook on {point.name}, which is neither tokenwise nor a Patch"
    return None


def _bypassed_points(model: Any) -> set[nn.Module]:
    """Those that only a bridge's own attention calls, and the logits, which get overwritten."""
    points = {model.unembed.hook_out}
    for bridge in model.modules():
        if isinstance(bridge, _MIXERS) and bridge.original_component is not None:
            called = {bridge.hook_in, bridge.hook_out, *bridge.original_component.modules()}
            points |= set(bridge.modules()) - called
    return points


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
    flat = (part[0].transpose(0, 1) for part in (query, key, value))
    out = step_attention(owner_of_keys(module), *flat, scaling, sliding_window, s_aux, softcap)
    return out[None], None


AttentionInterface.register(_IMPLEMENTATION, _attention)


class EnginePatch:
    """While open, the model takes the arguments `step_attention` and `step_recurrence`.

    It is opened for each step, so that callers find the model as they left it between steps.
    """

    def __init__(self, model: Any, used: Collection[HookPoint]) -> None:
        root = model.original_model
        self._swaps: list[Swap] = [
            (root.config.__dict__, "_attn_implementation_internal", _IMPLEMENTATION),
            *_unwrapped(root, {*used, *hooked_points(model)}),
            *(_forward_of(one, gated_delta_forward) for one in recurrent_layers(model)),
        ]
        with self:  # so that it sees the modules that will run
            self._swaps = [*self._swaps, *shortcuts(root)]

    def __enter__(self) -> None:
        self._before = [table.get(name, _ABSENT) for table, name, _ in self._swaps]
        for table, name, value in self._swaps:
            table[name] = value

    def __exit__(self, *_error: object) -> None:
        for (table, name, _), value in zip(self._swaps, self._before, strict=False):
            if value is _ABSENT:
                table.pop(name, None)
            else:
                table[name] = value


def _unwrapped(parent: nn.Module, used: set[HookPoint]) -> Iterator[Swap]:
    for name, child in parent.named_children():
        if isinstance(child, GeneralizedComponent):
            if not _is_needed(child, used):
                yield parent._modules, name, child.original_component
            elif isinstance(child, _MIXERS):
                yield _forward_of(child, _hooked_mixer)
            child = child.original_component
        yield from _unwrapped(child, used)


def _forward_of(module: nn.Module, forward: Callable[..., Any]) -> Swap:
    # accelerate's forward moves the inputs to the module's device, and then calls this one.
    name = "_old_forward" if "_old_forward" in module.__dict__ else "forward"
    return module.__dict__, name, partial(forward, module)


def _is_needed(wrapper: nn.Module, used: set[HookPoint]) -> bool:
    return any(one in used or is_hooked(one) for one in wrapper.modules())


def _hooked_mixer(bridge: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
    out = bridge.original_component(bridge.hook_in(hidden_states), *args, **kwargs)
    return (bridge.hook_out(out[0]), None) if isinstance(out, tuple) else bridge.hook_out(out)
