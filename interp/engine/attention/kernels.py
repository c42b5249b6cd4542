"""Attention over part of the keys, with the log of the softmax's denominator to join parts by.

torch's fused kernels return that log only through private operators. Each is checked against
the plain formula on first use, and the plain formula serves wherever the check fails.
"""

from collections.abc import Callable
from functools import cache

import torch
from jaxtyping import Float
from torch import Tensor

Queries = Float[Tensor, "batch kv_head query d_head"]
Keys = Float[Tensor, "batch kv_head key d_head"]
Mask = Float[Tensor, "batch 1 #query key"]
Partial = tuple[Queries, Float[Tensor, "batch kv_head query"]]
Kernel = Callable[[Queries, Keys, Keys, Mask, float], Partial]

KEY_ALIGNMENT = 16  # CUDA's kernel wants the mask's rows to be a multiple of this long


def attend(
    query: Queries, key: Keys, value: Keys, mask: Mask, scale: float, softcap: float | None
) -> Partial:
    fused = None if softcap else fused_kernel(query.device, query.dtype, query.shape[-1])
    if fused:
        return fused(query, key, value, mask, scale)
    return plain(query, key, value, mask, scale, softcap)


def plain(
    query: Queries, key: Keys, value: Keys, mask: Mask, scale: float, softcap: float | None = None
) -> Partial:
    scores = (query @ key.mT).float().mul_(scale)
    if softcap:
        scores = scores.div_(softcap).tanh_().mul_(softcap)
    peak = scores.add_(mask).amax(-1, keepdim=True)
    total = scores.sub_(peak).exp_().sum(-1, keepdim=True)
    return scores.div_(total).to(value.dtype) @ value, (peak + total.log())[..., 0]


def _fused_cpu(query: Queries, key: Keys, value: Keys, mask: Mask, scale: float) -> Partial:
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, attn_mask=mask, scale=scale
    )


def _fused_cuda(query: Queries, key: Keys, value: Keys, mask: Mask, scale: float) -> Partial:
    bias = mask.expand(*query.shape[:3], key.shape[2])
    out, log_total, *_ = torch.ops.aten._scaled_dot_product_efficient_attention(
        query, key, value, bias, True, scale=scale
    )
    return out, log_total[..., : query.shape[2]]


@cache
def fused_kernel(device: torch.device, dtype: torch.dtype, d_head: int) -> Kernel | None:
    kernel = {"cpu": _fused_cpu, "cuda": _fused_cuda}.get(device.type)
    if kernel is None:
        return None
    random = torch.Generator().manual_seed(0)
    query, key, value = (
        torch.randn(3, 2, length, d_head, generator=random).to(device, dtype)
        for length in (5, 2 * KEY_ALIGNMENT, 2 * KEY_ALIGNMENT)
    )
    seen = torch.randint(1, KEY_ALIGNMENT, (3, 1, 5, 1), generator=random)
    seen[0] = 0  # a part that a query cannot see at all must come out with no weight
    mask = additive_mask(torch.arange(KEY_ALIGNMENT) < seen, dtype).to(device)
    inputs = query, key[:, :, :KEY_ALIGNMENT], value[:, :, :KEY_ALIGNMENT]
    masks = mask, mask[:, :, :1].contiguous()  # one for each query, and one shared by them
    return kernel if all(_agrees(kernel, *inputs, own) for own in masks) else None


def _agrees(kernel: Kernel, query: Queries, key: Keys, value: Keys, mask: Mask) -> bool:
    arguments = query, key, value, mask, query.shape[-1] ** -0.5
    try:
        out, log_total = kernel(*arguments)
    except (AttributeError, RuntimeError, TypeError):
        return False
    tolerance = 1e-4 if query.dtype == torch.float32 else 5e-2
    agrees = all(
        torch.allclose(got[1:].float(), want[1:].float(), atol=tolerance)
        for got, want in zip((out, log_total), plain(*arguments), strict=True)
    )
    return agrees and bool(out.isfinite().all() and (log_total[0] < -1e3).all())


def additive_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    # Finite, so that a part with no visible key gives no weight rather than NaN.
    hidden = max(torch.finfo(dtype).min / 2, -1e30)
    return torch.where(visible, 0.0, hidden).to(dtype)
