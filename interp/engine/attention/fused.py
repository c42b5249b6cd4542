"""Attention by tiles: gathering their queries and pages, and calling a fused kernel on them."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.engine.attention.kernels import KEY_ALIGNMENT, Mask, additive_mask, attend
from interp.engine.attention.kv_cache import Pages
from interp.engine.attention.tiles import Call, LayerKind
from interp.engine.transfer import upload


class FusedAttention:
    """A `share` is one token of one tile, and `tokens` says which."""

    def __init__(
        self, calls: Sequence[Call], positions: Int[np.ndarray, " token"], kind: LayerKind
    ) -> None:
        self.kind = kind
        self._calls = [(self._gathered(call), self._mask(call, positions)) for call in calls]

        # A kernel takes the heads that share keys as more queries: [tile, kv_head, query * group].
        def by_kv_head(cells: np.ndarray) -> np.ndarray:
            return cells.reshape(*cells.shape[:2], kind.kv_heads, -1).swapaxes(1, 2).ravel()

        heads, order, places, start = np.arange(kind.heads), [], [], 0
        for call in calls:
            order.append(by_kv_head(call.tokens.clip(0)[..., None] * kind.heads + heads))
            cells = np.arange(start, start := start + call.tokens.size * kind.heads)
            places.append(by_kv_head(cells.reshape(*call.tokens.shape, -1)))
        back = np.empty(start, np.int64)
        back[np.concatenate(places)] = np.arange(start)
        owner = np.concatenate([call.tokens.ravel() for call in calls])
        self._sizes = [len(own) for own in order]
        self._order = upload(np.concatenate(order), kind.device)
        self._back = upload(back.reshape(-1, kind.heads)[owner >= 0].ravel(), kind.device)
        self.tokens = owner[owner >= 0]

    def _gathered(self, call: Call) -> Int[Tensor, " block"] | None:
        """Which blocks of the pool make up `[2, tile, kv_head, page]`."""
        if call.pages is None:
            return None
        halves = 2 * call.pages[:, None] + np.arange(2)[:, None, None, None]
        blocks = halves * self.kind.kv_heads + np.arange(self.kind.kv_heads)[:, None]
        return upload(blocks.ravel(), self.kind.device)

    def _mask(self, call: Call, positions: np.ndarray) -> Mask:
        kind, start = self.kind, call.first[:, None] * self.kind.page_length
        oldest = positions[call.tokens] - kind.window + 1 if kind.window else 0 * call.tokens
        bounds = np.stack([oldest - start, call.ends - start])
        if bounds.shape[-1] > 1:
            bounds = bounds.repeat(kind.heads // kind.kv_heads, axis=-1)
        held = kind.page_length * (1 if call.pages is None else call.pages.shape[1])
        keys = min(held, -(-bounds[1].max() // KEY_ALIGNMENT) * KEY_ALIGNMENT)
        low, high = upload(bounds, kind.device)[:, :, None, :, None]
        places = torch.arange(keys, device=kind.device)
        return additive_mask((places >= low) & (places < high), kind.dtype)

    def attend(
        self,
        query: Float[Tensor, "token head d_head"],
        pages: Pages,
        scale: float,
        softcap: float | None,
    ) -> tuple[Float[Tensor, "share head d_head"], Float[Tensor, "share head"]]:
        """For each token of each tile, its attention there and the log of the denominator."""
        kind = self.kind
        heads, kv_heads, d_head = kind.heads, kind.kv_heads, kind.d_head
        queries = query.reshape(-1, d_head).index_select(0, self._order).to(kind.dtype)
        blocks, outs, logs = pages.view(-1, kind.page_length * d_head), [], []
        for (gathered, mask), own in zip(self._calls, queries.split(self._sizes), strict=True):
            tiles, _, _, keys = mask.shape
            if gathered is None:
                held = pages[:tiles].transpose(0, 1)
            else:
                held = blocks.index_select(0, gathered).view(2, tiles, kv_heads, -1, d_head)
            if kind.on_cpu:
                held = _upright(held, kind)
            key, value = held[:, :, :, :keys]
            own = own.view(tiles, kv_heads, -1, d_head)
            out, log = attend(own, key, value, mask, scale, softcap)
            outs.append(out.reshape(-1, d_head))
            logs.append(log.reshape(-1))
        return (
            torch.cat(outs).index_select(0, self._back).view(-1, heads, d_head).float(),
            torch.cat(logs).index_select(0, self._back).view(-1, heads),
        )


def _upright(held: Float[Tensor, "2 tile kv_head key d_head"], kind: LayerKind) -> Tensor:
    """From the CPU's way of storing pages to the kernel's."""
    upright = torch.empty_like(held, dtype=kind.dtype)
    keys = held[0].view(-1, kind.d_head, kind.page_length).mT
    upright[0].view(keys.shape).copy_(keys)
    upright[1] = held[1]
    return upright
