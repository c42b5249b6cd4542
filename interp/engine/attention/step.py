"""Attention for one step's flat list of tokens.

Each tile gives its tokens a softmax over some of their keys. These are joined by their
denominators, which is exact.
"""

from collections.abc import Hashable, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.engine.attention.fused import FusedAttention
from interp.engine.attention.in_place import InPlaceAttention
from interp.engine.attention.kv_cache import KVCache, Pages, Span
from interp.engine.attention.tiles import LayerKind, Tiles
from interp.engine.transfer import upload


class StepAttention:
    """`dtype` is that of the pages."""

    def __init__(
        self, cache: KVCache, rows: Sequence[Span], chunks: Sequence[Span], dtype: torch.dtype
    ) -> None:
        self.cache, self.rows, self.chunks, self.dtype = cache, rows, chunks, dtype
        self._plans: dict[Hashable, _Plan] = {}

    def __call__(
        self,
        layer: Hashable,
        query: Float[Tensor, "token head d_head"],
        key: Float[Tensor, "token kv_head d_head"],
        value: Float[Tensor, "token kv_head d_head"],
        scale: float,
        window: int | None,
        sinks: Float[Tensor, " head"] | None,
        softcap: float | None,
    ) -> Float[Tensor, "token head d_head"]:
        (_, kv_heads, d_head), length = key.shape, self.cache.page_length
        if not (plan := self._plans.get(alike := (query.device, query.shape, kv_heads, window))):
            dtype = torch.float32 if query.is_cpu else self.dtype
            kind = LayerKind(query.device, dtype, query.shape[1], kv_heads, d_head, length, window)
            plan = self._plans[alike] = _Plan(self.rows, self.chunks, kind)
        if key.dtype != self.dtype or value.dtype != self.dtype:
            key, value = key.to(self.dtype), value.to(self.dtype)
        pages = self.cache.pages.buffer(layer, key, (2, kv_heads, length, d_head))
        plan.write(pages, key, value)
        found = [part.attend(query, pages, scale, softcap) for part in plan.parts]
        if plan.whole and sinks is None:
            return found[0][0].to(query.dtype)

        outs, logs = map(torch.cat, zip(*found, strict=True))
        owner, floor = plan.owner, logs.new_full(query.shape[:2], -torch.inf)
        floor = floor if sinks is None else sinks.float().expand_as(floor)
        peak = floor.scatter_reduce(0, owner[:, None].expand_as(logs), logs, "amax")
        weights = (logs - peak[owner]).exp_()
        total = (floor - peak).exp_().index_add_(0, owner, weights)
        shares = outs.mul_(weights.div_(total[owner])[..., None])
        return shares.new_zeros(query.shape).index_add_(0, owner, shares).to(query.dtype)


class _Plan:
    """The indices and masks of a step, which all layers of one kind share."""

    def __init__(self, rows: Sequence[Span], chunks: Sequence[Span], kind: LayerKind) -> None:
        self.kind, tiles = kind, Tiles(rows, chunks, kind.page_length, kind.window)
        positions = np.array(tiles.positions)
        written = [
            table.pages[at // kind.page_length]
            for table, length, _ in (*rows, *chunks)
            for at in range(table.filled, table.filled + length)
        ]
        self._page = upload(written, kind.device)
        self._place = upload(positions % kind.page_length, kind.device)
        calls, narrow = tiles.for_cpu() if kind.on_cpu else (tiles.for_accelerator(), [])
        self.parts: list[FusedAttention | InPlaceAttention] = (
            [FusedAttention(calls, positions, kind)] if calls else []
        )
        self.parts += [InPlaceAttention(narrow, positions, kind)] if narrow else []
        self.whole = not calls  # each token has one share, in order
        self.owner = upload(np.concatenate([part.tokens for part in self.parts]), kind.device)

    def write(
        self,
        pages: Pages,
        key: Float[Tensor, "token kv_head d_head"],
        value: Float[Tensor, "token kv_head d_head"],
    ) -> None:
        keys, values = pages.unbind(1)
        if self.kind.on_cpu:
            keys = keys.view(keys.mT.shape).mT
        keys[self._page, :, self._place] = key
        values[self._page, :, self._place] = value
