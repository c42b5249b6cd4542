"""Laying a model's large matrices out once for the CPU, in place of their own values."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import nn

from interp.model import layouts
from interp.model.held_weight import HeldWeight, hold, is_packed, values_of, weight_digests
from interp.model.layouts import Matrix, Narrow, Packer
from interp.model.precision import cpu_has_bfloat16, dtype_name

_SMALLEST_WORTH_PACKING = 1 << 16
_MOST_THREADS = 8


def pack_weights(model: Any) -> None:
    """Pack the matrices that are not packed: all at first, and later those that were touched."""
    embeddings = large_matrices(model.original_model, nn.Embedding)
    linears = large_matrices(model.original_model, nn.Linear)
    waiting = [weight for weight in linears if not is_packed(weight) and _is_unshared(weight)]
    if not waiting or not (packers := packers_for(dtype_name(model))):
        return
    # The largest takes most room to pack, so it goes while most is free.
    waiting.sort(key=torch.Tensor.numel, reverse=True)
    with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS)) as pool:
        list(pool.map(lambda weight: _pack(weight, packers, weight in embeddings), waiting))


def packers_for(dtype: str) -> list[Packer]:
    """The layouts that this CPU can use for a model of this dtype, fastest first."""
    packers: list[Packer] = [layouts.float32_on_halves, layouts.float32_blocks]
    if dtype in ("mixed", "bfloat16") and cpu_has_bfloat16():
        packers.insert(0, layouts.bfloat16_blocks)
    return [packer for packer in packers if layouts.works(packer)]


def widen(model: nn.Module) -> None:
    """Make a 16-bit model's parameters float32. The large ones only pass for it."""
    embeddings = large_matrices(model, nn.Embedding)
    large = embeddings | large_matrices(model, nn.Linear)
    for weight in model.parameters():
        matrix = weight.detach()
        if weight in large and matrix.element_size() == 2:
            hold(weight, Narrow(matrix), torch.float32, matrix if weight in embeddings else None)
        elif weight.is_floating_point():
            weight.data = matrix.to(torch.float32, copy=True)


def large_matrices(model: nn.Module, kind: type[nn.Linear | nn.Embedding]) -> set[nn.Parameter]:
    weights = (module.weight for module in model.modules() if isinstance(module, kind))
    return {
        weight
        for weight in weights
        if isinstance(weight, nn.Parameter)
        and type(weight) in (nn.Parameter, HeldWeight)  # a quantiser has subclasses of its own
        and weight.dtype in (torch.float32, torch.bfloat16, torch.float16)
        and weight.numel() >= _SMALLEST_WORTH_PACKING
    }


def _is_unshared(weight: nn.Parameter) -> bool:
    """A view such as `model.W_U` must go on showing the weight, and editing it, while it lives."""
    if isinstance(weight, HeldWeight):
        return True
    if not weight.is_cpu or weight.is_inference():
        return False
    storage = weight.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) <= 2  # the weight, and `storage`


def _pack(weight: nn.Parameter, packers: Sequence[Packer], is_embedding: bool) -> None:
    matrix = values_of(weight)
    if layout := next(filter(None, (packer(matrix) for packer in packers)), None):
        table = _compact_copy(matrix) if is_embedding else None
        hold(weight, layout, weight.dtype, table, weight_digests(weight))


def _compact_copy(matrix: Matrix) -> Matrix:
    """A copy, since a checkpoint's file stays mapped for as long as any of it is in use."""
    narrow = matrix.to(torch.bfloat16, copy=True)
    return narrow if narrow.equal(matrix) else matrix.clone()
