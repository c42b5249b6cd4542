"""What the user's own hooks do to a model's output. A run must not mix samples from two models."""

from collections import OrderedDict
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from transformer_lens.hook_points import HookPoint

from interp.engine.hooks import (
    Activations,
    Hooks,
    hooked_points,
    is_tokenwise,
    same_but_for_rounding,
    standing_in,
)

_TEXT = "Wait, is it 3? Let me weigh both sides first.\n\nNo. The answer is (B), and it was okay."
_TABLES = ("_forward_hooks", "_forward_pre_hooks")
_POSITIONS_TRIED = 16_384
_PROJECTIONS = 8


@torch.no_grad()
def hook_effect(model: Any) -> list[float]:
    """How far hooks move the log-probability of each token of a fixed text; empty if not at all.

    A hook that acts by position adds a few numbers that say where and how.
    """
    if not (points := hooked_points(model)):
        return []
    ids = model.tokenizer.encode(_TEXT, add_special_tokens=False)[: model.cfg.n_ctx]
    positions = torch.arange(min(model.cfg.n_ctx, _POSITIONS_TRIED)) % len(ids)
    by_position: list[float] = []

    def logprobs() -> Tensor:
        logits = model(torch.tensor([ids], device=model.cfg.device), use_cache=False)[0, :-1]
        return logits.float().log_softmax(-1)[range(len(ids) - 1), ids[1:]]

    def on_a_long_text(_: HookPoint, hooks: Hooks, activation: Tensor) -> Tensor:
        if activation.shape[:2] != (1, len(ids)) or not activation.is_floating_point():
            return hooks(activation)
        # Repeating the activations costs far less than running the model on so many tokens.
        edited = hooks(activation[:, positions])
        if not same_but_for_rounding(edited, repeated := edited[:, positions]):
            size = activation.float().flatten(2).norm(dim=-1).median()
            by_position.extend((_projections(edited - repeated) / size).nan_to_num().tolist())
        return edited[:, : len(ids)].clone()

    with standing_in([point for point in points if not is_tokenwise(point)], on_a_long_text):
        with_hooks = logprobs()
    tables = {(point, name): getattr(point, name) for point in points for name in _TABLES}
    try:
        for point, name in tables:
            setattr(point, name, OrderedDict())
        shift = (with_hooks - logprobs()).nan_to_num(nan=0, posinf=1e3, neginf=-1e3)
    finally:
        for (point, name), table in tables.items():
            setattr(point, name, table)
    return shift.tolist() + by_position if by_position or shift.abs().max() > 1e-3 else []


def _projections(change: Activations) -> Float[Tensor, " projection"]:
    flat, random = change[0].flatten(1).float(), torch.Generator().manual_seed(0)
    left, right = (torch.randn(n, _PROJECTIONS, generator=random).to(flat) for n in flat.shape)
    return (flat @ right * left).sum(0)
