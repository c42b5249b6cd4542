"""Linear layers whose weights are laid out once for the CPU, instead of at every product.

The operators are private to torch, so they are checked on first use; where the check fails the
model keeps its own linear layers.
"""

from functools import cache
from typing import Any

import psutil
import torch
from jaxtyping import Float
from torch import Tensor, nn

_TYPICAL_ROWS = 256
_SMALLEST_WORTH_PACKING = 1 << 16
_SLICE = 4096


class PackedLinear:
    def __init__(self, weight: Float[Tensor, "out in"], bias: Tensor | None, reuse: bool) -> None:
        """With `reuse`, each result overwrites the last: fresh logits cost more in page faults."""
        step = _SLICE if reuse else len(weight)
        # The bridge gives the unembedding a bias of zeros, which would cost a pass over the logits.
        self.biases = bias.split(step) if bias is not None and bias.any() else None
        reorder = torch.ops.mkldnn._reorder_linear_weight
        self.slices = [reorder(part, _TYPICAL_ROWS) for part in weight.detach().split(step)]
        self.result = weight.new_empty(0, len(weight))
        self.fingerprint = _fingerprint(weight, bias)

    def __call__(self, hidden: Float[Tensor, "1 token in"]) -> Float[Tensor, "1 token out"]:
        if len(self.slices) == 1:
            return self._product(hidden, 0)
        tokens = hidden.shape[1]
        if tokens > len(self.result):
            self.result = self.result.new_empty(max(tokens, _TYPICAL_ROWS), self.result.shape[1])
        result = self.result[None, :tokens]
        for place, part in enumerate(result.split(_SLICE, dim=-1) if tokens else ()):
            part.copy_(self._product(hidden, place))
        return result

    def _product(self, hidden: Tensor, place: int) -> Tensor:
        bias = self.biases[place] if self.biases else None
        linear = torch.ops.mkldnn._linear_pointwise.default
        return linear(hidden, self.slices[place], bias, "none", [], "")


def _fingerprint(weight: Tensor, bias: Tensor | None) -> Tensor:
    """Changes with any edit of the weights, even one through `.data` that torch does not record."""
    probe = torch.randn(weight.shape[1], generator=torch.Generator().manual_seed(0))
    return nn.functional.linear(probe, weight.detach(), None if bias is None else bias.detach())


def pack_linears(model: Any, packed: dict[nn.Linear, PackedLinear]) -> None:
    """Bring `packed` up to date with the model's weights."""
    linears = [
        module
        for module in model.original_model.modules()
        if type(module) is nn.Linear
        and "forward" not in module.__dict__
        and module.weight.device.type == "cpu"
        and module.weight.dtype == torch.float32
        and module.weight.numel() >= _SMALLEST_WORTH_PACKING
    ]
    for module, old in list(packed.items()):
        if module not in linears or not old.fingerprint.equal(
            _fingerprint(module.weight, module.bias)
        ):
            del packed[module]
    missing = [module for module in linears if module not in packed]
    size = sum(module.weight.nbytes for module in missing)
    if missing and size < psutil.virtual_memory().available / 4 and packing_works():
        unembedding = model.unembed.original_component
        for module in missing:
            packed[module] = PackedLinear(module.weight, module.bias, module is unembedding)


@cache
def packing_works() -> bool:
    random = torch.Generator().manual_seed(0)
    weight, bias, hidden = (torch.randn(s, generator=random) for s in ((48, 40), (48,), (1, 7, 40)))
    try:
        got = PackedLinear(weight, bias, reuse=False)(hidden)
    except (AttributeError, RuntimeError, TypeError):
        return False
    return torch.allclose(got, nn.functional.linear(hidden, weight, bias), atol=1e-4)
