"""A CPU's attention for tokens that share their keys with few others.

Such attention is bound by reading memory, so pages are read where they lie, with no copy. Both of
its products are weighted sums of a table's rows, which `embedding_bag` does at that speed: scores
sum the rows of a page's keys, stored as `[d_head, position]`, and the output sums its values.
"""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.engine.attention.kv_cache import Pages
from interp.engine.attention.tiles import LayerKind, Tile


class InPlaceAttention:
    """A `query` is one head of one token, and a `bag` is one query on one page."""

    def __init__(
        self, tiles: Sequence[Tile], positions: Int[np.ndarray, " token"], kind: LayerKind
    ) -> None:
        heads, length, d_head = kind.heads, kind.page_length, kind.d_head
        reads = sorted(
            (token, page, place * length, end)
            for tile in tiles
            for token, end in zip(tile.tokens, tile.ends, strict=True)
            for place, page in enumerate(tile.pages, tile.first)
            if place * length < end
        )
        token, page, start, end = np.array(reads).T
        oldest = positions[token] - kind.window + 1 if kind.window else start
        self.tokens, owner = np.unique(token, return_inverse=True)
        query = (owner[:, None] * heads + np.arange(heads)).ravel()
        read, head = np.divmod(order := query.argsort(kind="stable"), heads)
        block = 2 * page[read] * kind.kv_heads + head // (heads // kind.kv_heads)
        places = start[:, None] + np.arange(length)
        hidden = (places < oldest[:, None]) | (places >= end[:, None])

        self._query = torch.from_numpy(query[order])
        self._column = self._query[:, None]
        self._source = torch.from_numpy(token[read] * heads + head)
        self._hidden = torch.from_numpy(np.flatnonzero(hidden[read]))
        self._keys = _rows_of(block, d_head), _starts(np.arange(len(block) + 1) * d_head)
        bags = np.concatenate([[0], np.bincount(query).cumsum()])
        self._values = _rows_of(block + kind.kv_heads, length), _starts(bags * length)

    def attend(
        self,
        query: Float[Tensor, "token head d_head"],
        pages: Pages,
        scale: float,
        softcap: float | None,
    ) -> tuple[Float[Tensor, "share head d_head"], Float[Tensor, "share head"]]:
        """As for a tile: the attention of each of `tokens`, and the log of its denominator."""
        (_, heads, d_head), length, owner = query.shape, pages.shape[-2], self._query
        asked = (query.float() * scale).to(pages.dtype).reshape(-1, d_head)
        scores = _sums(pages.view(-1, length), *self._keys, asked.index_select(0, self._source))
        if softcap:
            scores.div_(softcap).tanh_().mul_(softcap)
        scores.view(-1).index_fill_(0, self._hidden, -torch.inf)
        peak = scores.new_full((len(self.tokens) * heads,), -torch.inf)
        peak.scatter_reduce_(0, owner, scores.amax(-1), "amax")
        scores.sub_(peak.take(self._column)).exp_()
        total = torch.zeros(len(peak)).scatter_add_(0, owner, scores.sum(-1).float())
        scores.mul_(total.reciprocal().to(scores.dtype).take(self._column))
        out = _sums(pages.view(-1, d_head), *self._values, scores)
        return out.view(-1, heads, d_head).float(), (peak + total.log()).view(-1, heads)


def _rows_of(blocks: Int[np.ndarray, " bag"], rows: int) -> Int[Tensor, " bag*row"]:
    return (_starts(blocks * rows)[:, None] + torch.arange(rows, dtype=torch.int32)).view(-1)


def _starts(values: Int[np.ndarray, " bag"]) -> Int[Tensor, " bag"]:
    return torch.from_numpy(values).int()


def _sums(table: Tensor, rows: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    each = weights.view(-1)
    return torch.embedding_bag(
        table, rows, starts, per_sample_weights=each, include_last_offset=True
    )[0]
