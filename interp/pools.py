"""Pools: what a probe reads of a prefix, given what was taken from each of its sentences."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.errors import ForelensError, unknown
from interp.site import Tap

_ROWS_AT_A_TIME = 1024


@dataclass(frozen=True)
class Seen:
    """One prefix, or a batch of them. `Seen(residual)` is the bare prompt."""

    last: Float[Tensor, "*batch d_model"]
    total: Float[Tensor, "*batch d_model"] | None = None  # over the response's sentence ends
    sentences: int | Float[Tensor, "*batch 1"] = 0

    def after(self, residual: Float[Tensor, "*batch d_model"]) -> "Seen":
        """The prefix that is one sentence longer."""
        total = residual.float() if self.total is None else self.total + residual
        return Seen(residual, total, self.sentences + 1)

    @property
    def running(self) -> Float[Tensor, "*batch d_model"]:
        """The mean over the response's sentence ends. The bare prompt has none, and is itself."""
        return self.last if self.total is None else self.total / self.sentences


@dataclass(frozen=True)
class Pool:
    reads: tuple[str, ...]  # attributes of `Seen`, laid side by side
    mean: bool = False  # whether a sentence is its tokens' mean, in place of its last token
    asked: bool = False  # whether a sentence is read where the answer would begin after it

    def tap(self, layer: int, hook: str = "resid_post", ask: str | None = None) -> Tap:
        """What has to be taken from the model for it. Only a pool that asks puts a question."""
        return Tap(layer, hook, self.mean, self.asked, (ask or "") * self.asked)

    @property
    def width(self) -> int:
        return len(self.reads)

    def __call__(self, seen: Seen) -> Float[Tensor, "*batch dim"]:
        return torch.cat([getattr(seen, name).float() for name in self.reads], dim=-1)


POOLS = {
    "last": Pool(("last",)),
    "mean": Pool(("last",), mean=True),
    "running": Pool(("running",)),
    "both": Pool(("last", "running")),
    "asked": Pool(("last",), asked=True),
    "asked-both": Pool(("last", "running"), asked=True),
}


def get_pool(name: str) -> Pool:
    if name not in POOLS:
        raise unknown("pool", name, POOLS)
    return POOLS[name]


def pool_rows(
    name: str,
    ends: Float[Tensor, "stored d_model"],
    steps: Int[np.ndarray, " stored"],
    kept: Int[np.ndarray, " row"] | None = None,
) -> Float[Tensor, "row dim"]:
    """The `kept` prefixes, as a new tensor. Each response runs from step 0 or 1, in order."""
    pool, kept = get_pool(name), np.arange(len(steps)) if kept is None else kept
    looks_back = pool.reads != ("last",)
    if looks_back and ((steps > 1) & (np.diff(steps, prepend=steps[:1]) != 1)).any():
        raise ForelensError(f"The pool {name!r} needs every step of each response, in order.")
    pooled = ends.new_empty(len(kept), pool.width * ends.shape[1], dtype=torch.float32)
    # A few responses at a time, so that it takes little more memory than the result.
    starts = np.flatnonzero(steps <= 1) if looks_back else np.arange(len(steps))
    starts = starts[np.unique(starts // _ROWS_AT_A_TIME, return_index=True)[1]]
    for start, stop in pairwise([*starts, len(steps)]):
        last, own = ends[start:stop].float(), steps[start:stop]
        total = last.clone() if looks_back else last
        for step in range(2, own.max() * looks_back + 1):
            rows = torch.from_numpy(np.flatnonzero(own == step))
            total[rows] += total[rows - 1]
        sentences = torch.tensor(own, device=ends.device).clamp(min=1)[:, None]
        first, after = np.searchsorted(kept, [start, stop])
        pooled[first:after] = pool(Seen(last, total, sentences))[kept[first:after] - start]
    return pooled
