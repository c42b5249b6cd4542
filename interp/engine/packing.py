"""Linear layers whose weights are laid out once for the CPU, instead of at every product.

The operators are private to torch, so they are checked on first use; where the check fails the
model keeps its own linear layers.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import psutil
import torch
from torch import Tensor, nn

_TYPICAL_ROWS = 256
_SMALLEST_WORTH_PACKING = 1 << 16


def packed_forwards(model: Any) -> dict[nn.Module, Callable[..., Tensor]]:
    """Packing copies the weights, so it is done afresh for each run: they may have been edited."""
    linears = [
        module
        for module in model.original_model.modules()
        if type(module) is nn.Linear
        and "forward" not in module.__dict__
        and module.weight.device.type == "cpu"
        and module.weight.dtype == torch.float32
        and module.weight.numel() >= _SMALLEST_WORTH_PACKING
    ]
    size = sum(module.weight.nbytes for module in linears)
    if not linears or size > psutil.virtual_memory().available / 4 or not packing_works():
        return {}
    return {module: packed_linear(module.weight, module.bias) for module in linears}


def packed_linear(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _TYPICAL_ROWS)
    # The bridge gives the unembedding a bias of zeros, which would cost a pass over the logits.
    return partial(_product, packed, bias if bias is not None and bias.any() else None)


def _product(packed: Tensor, bias: Tensor | None, hidden: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(hidden, packed, bias, "none", [], "")


@cache
def packing_works() -> bool:
    random = torch.Generator().manual_seed(0)
    weight, bias, hidden = (torch.randn(s, generator=random) for s in ((48, 40), (48,), (1, 7, 40)))
    try:
        got = packed_linear(weight, bias)(hidden)
    except (AttributeError, RuntimeError, TypeError):
        return False
    return torch.allclose(got, nn.functional.linear(hidden, weight, bias), atol=1e-4)
