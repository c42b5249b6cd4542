"""Attention for one step's flat list of tokens.

A token attends to its trunk up to its own cut, and then to its own pages. All the queries on a
trunk meet its keys in one matrix product, so nothing is copied for each row (the idea of
Hydragen, arXiv 2402.05099). The parts are joined by their softmax denominators, which is exact.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from einops import rearrange, repeat
from jaxtyping import Float, Int
from torch import Tensor

from interp.engine.kernels import additive_mask, attend
from interp.engine.storage import Pages, Trunks, aligned

# What a kernel call costs in query-key pairs, and reading a key in queries: CPU, accelerator.
_CALL_COST = {True: 2_000, False: 200_000}
_KEY_COST = {True: 3, False: 30}


@dataclass
class Step:
    """Where each token stands. Rows come first; the tokens after them extend trunks."""

    slots: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    trunk_seen: list[int] = field(default_factory=list)
    pages: list[list[int]] = field(default_factory=list)  # of the rows alone


class _LayerKind(NamedTuple):
    device: torch.device
    dtype: torch.dtype
    heads: int
    kv_heads: int
    window: int | None


@dataclass
class _Band:
    """Neighbouring trunk slots, padded to one shape so that one kernel call serves them."""

    first: int
    stop: int
    queries: int
    keys: int

    def cost(self, on_cpu: bool) -> int:
        pairs = (self.stop - self.first) * self.keys * (self.queries + _KEY_COST[on_cpu])
        return _CALL_COST[on_cpu] + pairs


class StepAttention:
    def __init__(self, step: Step, trunks: Trunks, pages: Pages) -> None:
        self.step, self.trunks, self.pages = step, trunks, pages
        self._plans: dict[_LayerKind, tuple[_TrunkPlan, _PagePlan | None]] = {}

    def __call__(
        self,
        layer: int,
        query: Float[Tensor, "token head d_head"],
        key: Float[Tensor, "token kv_head d_head"],
        value: Float[Tensor, "token kv_head d_head"],
        scale: float,
        window: int | None,
        sinks: Float[Tensor, " head"] | None,
        softcap: float | None,
    ) -> Float[Tensor, "token head d_head"]:
        kind = _LayerKind(query.device, query.dtype, query.shape[1], key.shape[1], window)
        if kind not in self._plans:
            page_plan = _PagePlan(self.step, self.pages.length, kind) if self.step.pages else None
            self._plans[kind] = _TrunkPlan(self.step, kind), page_plan
        trunk_plan, page_plan = self._plans[kind]
        rows, query = len(self.step.pages), query.contiguous()
        trunk = self.trunks.of_layer(layer, key)
        if rows < len(query):
            trunk[0, trunk_plan.write_slot, :, trunk_plan.write_at] = key[rows:]
            trunk[1, trunk_plan.write_slot, :, trunk_plan.write_at] = value[rows:]
        out, log_total = trunk_plan.attend(query, trunk, scale, softcap)
        if page_plan is None and sinks is None:
            return out

        peak = log_total.clone() if sinks is None else torch.maximum(log_total, sinks.float())
        if page_plan:
            pages = self.pages.of_layer(layer, key)
            pages[0, page_plan.write_page, :, page_plan.write_at] = key[:rows]
            pages[1, page_plan.write_page, :, page_plan.write_at] = value[:rows]
            owner = page_plan.owner
            page_out, page_log = page_plan.attend(query, pages, scale, softcap)
            peak.scatter_reduce_(0, owner[:, None].expand_as(page_log), page_log, "amax")
        weight = (log_total - peak).exp_()
        total = weight.clone() if sinks is None else weight + (sinks.float() - peak).exp_()
        if page_plan is None:
            return (out * (weight / total)[..., None]).to(query.dtype)
        page_weight = (page_log - peak[owner]).exp_()
        total.index_add_(0, owner, page_weight)
        joined = out.float().mul_(weight.div_(total)[..., None])
        page_out = page_out.float().mul_(page_weight.div_(total[owner])[..., None])
        return joined.index_add_(0, owner, page_out).to(query.dtype)


class _TrunkPlan:
    """Indices and masks for attention over the trunks, shared by the layers of one kind."""

    def __init__(self, step: Step, kind: _LayerKind) -> None:
        device, dtype, heads, kv_heads, window = kind
        rows, group = len(step.pages), heads // kv_heads
        self.write_slot = torch.tensor(step.slots[rows:], dtype=torch.long, device=device)
        self.write_at = torch.tensor(step.positions[rows:], dtype=torch.long, device=device)
        members: dict[int, list[int]] = defaultdict(list)
        for token, slot in enumerate(step.slots):
            members[slot].append(token)
        seen = np.array(step.trunk_seen)
        oldest = np.maximum(np.array(step.positions) - window + 1, 0) if window else 0 * seen
        self.bands: list[tuple[slice, slice, Tensor]] = []
        gathered = []
        for band in _bands(members, seen, device.type == "cpu"):
            tokens = np.full((band.stop - band.first, band.queries), -1)
            for slot in range(band.first, band.stop):
                tokens[slot - band.first, : len(members[slot])] = members[slot]
            skipped = min(oldest[tokens[tokens >= 0]].min(), band.keys - 1)
            keys = slice(aligned(skipped + 1) - aligned(1), aligned(band.keys))
            bounds = repeat(np.stack([oldest, seen])[:, tokens], "b s q -> b s 1 (q g) 1", g=group)
            low, high = torch.tensor(bounds, device=device)
            places = torch.arange(keys.start, keys.stop, device=device)
            mask = additive_mask((places >= low) & (places < high), dtype)
            self.bands.append((slice(band.first, band.stop), keys, mask))
            cells = tokens[:, :, None] * heads + np.arange(heads)
            gathered.append(rearrange(cells, "s q (kv g) -> (s kv q g)", g=group))
        order = np.concatenate(gathered)  # negative where a band is padded
        back = np.empty(len(seen) * heads, dtype=np.int64)
        back[order[order >= 0]] = np.flatnonzero(order >= 0)
        self._sizes = [len(part) for part in gathered]
        self._order = torch.tensor(np.maximum(order, 0), device=device)
        self._back = torch.tensor(back, device=device)

    def attend(
        self,
        query: Float[Tensor, "token head d_head"],
        trunk: Tensor,
        scale: float,
        cap: float | None,
    ) -> tuple[Float[Tensor, "token head d_head"], Float[Tensor, "token head"]]:
        d_head, kv_heads = query.shape[-1], trunk.shape[2]
        queries = query.view(-1, d_head).index_select(0, self._order).split(self._sizes)
        outs, logs = [], []
        for (slots, keys, mask), own in zip(self.bands, queries, strict=True):
            key, value = trunk[:, slots, :, keys]
            out, log = attend(
                own.view(len(key), kv_heads, -1, d_head), key, value, mask, scale, cap
            )
            outs.append(out.reshape(-1, d_head))
            logs.append(log.reshape(-1))
        out, log = (parts[0] if len(parts) == 1 else torch.cat(parts) for parts in (outs, logs))
        return (
            out.index_select(0, self._back).view_as(query),
            log.index_select(0, self._back).view(query.shape[:2]),
        )


def _bands(members: dict[int, list[int]], seen: np.ndarray, on_cpu: bool) -> list[_Band]:
    bands: list[_Band] = []
    for slot in sorted(members):
        band = _Band(slot, slot + 1, len(members[slot]), max(1, int(seen[members[slot]].max())))
        if bands:
            last = bands[-1]
            queries, keys = max(last.queries, band.queries), max(last.keys, band.keys)
            merged = _Band(last.first, band.stop, queries, keys)
            if merged.cost(on_cpu) <= last.cost(on_cpu) + band.cost(on_cpu):
                bands[-1] = merged
                continue
        bands.append(band)
    return bands


class _PagePlan:
    """The same for the rows' own pages, each of which has one row's query."""

    def __init__(self, step: Step, length: int, kind: _LayerKind) -> None:
        device, dtype, window = kind.device, kind.dtype, kind.window

        def on_device(values: Any) -> Int[Tensor, "..."]:
            return torch.tensor(values, dtype=torch.long, device=device)

        written = [step.positions[row] - step.trunk_seen[row] for row in range(len(step.pages))]
        self.write_page = on_device([own[-1] for own in step.pages])
        self.write_at = on_device([count % length for count in written])
        # For each page: its number, its row, and the query's place counted from the page's start.
        used = np.array(
            [
                (page, row, written[row] - place * length)
                for row, own in enumerate(step.pages)
                for place, page in enumerate(own)
                if not window or written[row] - window < (place + 1) * length - 1
            ]
        )
        extent = used[:, 0].max() + 1
        self._select: slice | Tensor
        if 2 * len(used) >= extent:  # attending to a few idle pages is cheaper than copying
            table = np.tile([0, 0, -1], (extent, 1))
            table[used[:, 0]] = used
            self._select = slice(extent)
        else:
            table, self._select = used, on_device(used[:, 0])
        self.owner, newest = on_device(table[:, 1]), on_device(table[:, 2])[:, None, None, None]
        self._keys = min(length, aligned(max(written) + 1))
        places = torch.arange(self._keys, device=device)
        visible = places <= newest
        self._mask = additive_mask(
            visible & (places > newest - window) if window else visible, dtype
        )

    def attend(
        self,
        query: Float[Tensor, "token head d_head"],
        pages: Tensor,
        scale: float,
        cap: float | None,
    ) -> tuple[Float[Tensor, "page head d_head"], Float[Tensor, "page head"]]:
        key, value = pages[:, self._select, :, : self._keys]
        own = query.index_select(0, self.owner).unflatten(1, (key.shape[1], -1))
        out, log = attend(own, key, value, self._mask, scale, cap)
        return out.flatten(1, 2), log.flatten(1, 2)
