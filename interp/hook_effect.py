"""What the user's own hooks do to a model's output. A run must not mix samples from two models."""

from collections import OrderedDict
from typing import Any

import torch
from transformer_lens.hook_points import HookPoint

_TEXT = "Wait, is it 3? Let me weigh both sides first.\n\nNo. The answer is (B), and it was okay."
_TABLES = ("_forward_hooks", "_forward_pre_hooks")


@torch.no_grad()
def hook_effect(model: Any) -> list[float]:
    """How far hooks move the log-probability of each token of a fixed text; empty if not at all."""
    hooked = {
        (point, table): getattr(point, table)
        for point in model.modules()
        if isinstance(point, HookPoint)
        for table in _TABLES
        if getattr(point, table)
    }
    if not hooked:
        return []
    ids = model.tokenizer.encode(_TEXT, add_special_tokens=False)[: model.cfg.n_ctx]

    def logprobs() -> torch.Tensor:
        logits = model(torch.tensor([ids], device=model.cfg.device))[0, :-1].float()
        return logits.log_softmax(-1)[range(len(ids) - 1), ids[1:]]

    with_hooks = logprobs()
    try:
        for point, table in hooked:
            setattr(point, table, OrderedDict())
        shift = (with_hooks - logprobs()).nan_to_num(nan=0, posinf=1e3, neginf=-1e3)
    finally:
        for (point, table), hooks in hooked.items():
            setattr(point, table, hooks)
    return shift.tolist() if shift.abs().max() > 1e-3 else []
