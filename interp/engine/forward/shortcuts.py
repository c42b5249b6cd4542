"""The same arithmetic in fewer calls. On a GPU, the host's time for them bounds a decode step.

A replacement is held against what it replaces, and is left out wherever the two differ.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, cast

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint
from transformer_lens.model_bridge.generalized_components.base import GeneralizedComponent

Swap = tuple[dict[str, Any], str, Any]  # a table, a name in it, and the value that it takes
Heads = Float[Tensor, "batch head token d_head"]
Angles = Float[Tensor, "batch token d_head"]


def shortcuts(root: nn.Module) -> Iterator[Swap]:
    running = list(_running(root))
    for module in running:
        for name, child in module.named_children():
            if not isinstance(module, nn.ModuleList) and not hasattr(type(module), name):
                yield vars(module), name, child  # torch finds a child only after a failed look-up
        if direct := _direct_call(module):
            yield vars(module), "_compiled_call_impl", direct  # torch calls this if it is set
    for name in {type(one).__module__ for one in running}:
        scope = vars(sys.modules[name])
        if name.startswith("transformers.") and _rotates_alike(scope.get("apply_rotary_pos_emb")):
            yield scope, "apply_rotary_pos_emb", _Rotation()


def is_hooked(module: nn.Module) -> bool:
    """transformers' own hooks gather outputs that the engine never asks for, and do not count."""
    hooks = module._forward_hooks.values()
    theirs = (getattr(hook, "__name__", "") == "output_capturing_hook" for hook in hooks)
    return not all(theirs) or "_hf_hook" in vars(module)  # accelerate's moves tensors


def _running(module: nn.Module) -> Iterator[nn.Module]:
    """The model's own modules, without TransformerLens's wrappers."""
    if isinstance(module, GeneralizedComponent):
        yield from _running(module.original_component)
    else:
        yield module
        for child in module.children():
            yield from _running(child)


def _direct_call(module: nn.Module) -> Callable[..., Any] | None:
    """What calling it comes to, if nothing hooks it."""
    if (
        is_hooked(module)
        or module._forward_pre_hooks
        or isinstance(module, HookPoint)
        or module._compiled_call_impl
    ):
        return None
    if type(module) is nn.Linear and "forward" not in vars(module):
        matrix, bias = module.weight, module.bias
        return lambda inputs: nn.functional.linear(inputs, matrix, bias)
    if "RMSNorm" in type(module).__name__ and "forward" not in vars(module):
        weight, epsilon = getattr(module, "weight", None), getattr(module, "variance_epsilon", None)
        if isinstance(weight, Tensor) and epsilon and _normalises_alike(cast(Any, type(module))):
            return partial(_normalised, module.forward, weight, epsilon)
    return module.forward


def _normalised(own: Callable[..., Tensor], weight: Tensor, epsilon: float, x: Tensor) -> Tensor:
    return torch.rms_norm(x, weight.shape, weight, epsilon) if x.dtype == weight.dtype else own(x)


@cache
def _normalises_alike(kind: Any) -> bool:
    inputs, weight = _random(3, 8), _random(8)
    try:
        norm = kind(8, eps=0.1)
        norm.weight = nn.Parameter(weight)
        return torch.allclose(norm(inputs), torch.rms_norm(inputs, [8], weight, 0.1), atol=1e-5)
    except TypeError:
        return False


class _Rotation:
    """Rotary embeddings, with what all layers share worked out once."""

    def __init__(self) -> None:
        self._given: Angles | None = None

    def __call__(self, query: Heads, key: Heads, cos: Angles, sin: Angles) -> tuple[Heads, Heads]:
        half = sin.shape[-1] // 2
        if sin is not self._given:
            signed = torch.cat([-sin[..., :half], sin[..., half:]], dim=-1)
            self._given, self._cos, self._sin = sin, cos[:, None], signed[:, None]
        return (
            (query * self._cos).addcmul_(query.roll(half, -1), self._sin).to(query.dtype),
            (key * self._cos).addcmul_(key.roll(half, -1), self._sin).to(key.dtype),
        )


@cache
def _rotates_alike(rotate: Callable[..., tuple[Heads, Heads]] | None) -> bool:
    """One that also takes angles narrower than a head may be given such, so it is left alone."""
    heads, angles = (_random(1, 3, 2, 8), _random(1, 1, 2, 8)), _random(2, 1, 2, 8).unbind()
    try:
        pairs = zip(rotate(*heads, *angles), _Rotation()(*heads, *angles), strict=True)  # type: ignore[misc]
        agrees = all(torch.allclose(*pair, atol=1e-5) for pair in pairs)
    except (RuntimeError, TypeError):
        return False
    try:
        rotate(*heads, *(one[..., :4] for one in angles))  # type: ignore[misc]
    except RuntimeError:
        return agrees
    return False


def _random(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape) + shape[-2:][0]))
