"""Keys and values: one slot for each trunk, and pages for what rows have written since."""

import heapq
import math
import mmap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from interp.engine.kernels import KEY_ALIGNMENT
from interp.engine.requests import Edit, Tail, Trunk

_WORTH_WAITING_FOR = 8  # tokens that another trunk is about to compute anyway


def aligned(length: int) -> int:
    return -(-length // KEY_ALIGNMENT) * KEY_ALIGNMENT


def _zeros(like: Tensor, shape: tuple[int, ...]) -> Tensor:
    if like.device.type != "cpu":
        return like.new_zeros(shape)
    # Mapped memory costs nothing until it is written, and goes back to the system when freed.
    memory = mmap.mmap(-1, math.prod(shape) * like.itemsize, access=mmap.ACCESS_COPY)
    return torch.frombuffer(memory, dtype=like.dtype).view(shape)


class Buffers:
    """A `[2, slot, kv_head, position, d_head]` tensor for each layer, on that layer's device."""

    def __init__(self, length: int = KEY_ALIGNMENT) -> None:
        self.slots, self.length = 1, length
        self.layers: dict[int, Tensor] = {}

    def of_layer(self, layer: int, key: Float[Tensor, "token kv_head d_head"]) -> Tensor:
        if layer not in self.layers:
            _, kv_heads, d_head = key.shape
            self.layers[layer] = _zeros(key, (2, self.slots, kv_heads, self.length, d_head))
        return self.layers[layer]

    def reserve(self, slots: int, length: int = 0) -> None:
        if slots <= self.slots and length <= self.length:
            return
        if slots > self.slots:
            self.slots = max(slots, self.slots * 5 // 4)
        if length > self.length:
            self.length = aligned(max(length, self.length * 5 // 4))
        for layer, old in self.layers.items():
            new = _zeros(old, (2, self.slots, old.shape[2], self.length, old.shape[4]))
            new[:, : old.shape[1], :, : old.shape[3]] = old
            self.layers[layer] = new


class Pages(Buffers):
    """Rows differ widely in length, so they take memory and attention a page at a time."""

    def __init__(self, page_length: int) -> None:
        super().__init__(page_length)
        self._free: list[int] = []
        self._made = 0

    @property
    def taken(self) -> int:
        return self._made - len(self._free)

    def take(self) -> int:
        if self._free:
            return heapq.heappop(self._free)
        self._made += 1
        return self._made - 1

    def release(self, pages: Sequence[int]) -> None:
        for page in pages:
            heapq.heappush(self._free, page)

    @property
    def has_room(self) -> bool:
        return self._made <= self.slots

    def make_room(self, expected: int) -> None:
        """Back every page taken. Growing copies the buffers, so grow once to what is expected."""
        self.reserve(max(self._made, expected))

    def copy(self, sources: list[int], targets: list[int], length: int) -> None:
        if sources:
            source, target = torch.tensor(sources), torch.tensor(targets)
            for buffer in self.layers.values():
                buffer[:, target, :, :length] = buffer[:, source, :, :length]

    def extract(
        self, rows: Sequence[tuple[list[int], int]]
    ) -> list[Float[Tensor, "token 2 kv_head d_head"]]:
        """For each layer, a copy of the first so many positions of each row's pages."""
        cells = [
            (own[at // self.length], at % self.length) for own, count in rows for at in range(count)
        ]
        page, position = torch.tensor(cells).T
        return [buffer[:, page, :, position] for buffer in self.layers.values()]


@dataclass(eq=False)
class Slot:
    index: int
    trunk: Trunk
    marks: np.ndarray  # its tokens, each marked with the edit that acted on it
    filled: int = 0
    users: int = 0
    last_used: int = 0


class Trunks(Buffers):
    """Finds a trunk's longest computed prefix, so that no token is computed twice."""

    def __init__(self) -> None:
        super().__init__()
        self.table: list[Slot] = []
        self._edits: dict[Edit | None, int] = {}
        self._clock = 0

    def load(self, trunk: Trunk, compute_from: int | None = None) -> Slot | None:
        """A slot that holds or will hold the trunk; None if that is cheaper a step from now.

        Positions from `compute_from` on are computed afresh, for a caller that reads them.
        """
        number = self._edits.setdefault(trunk.edit, len(self._edits) + 1)
        marks = np.array(trunk.tokens) + (np.array(trunk.edited) * number << 32)
        reusable = marks[:compute_from]
        shared = {slot: _common_prefix(reusable, slot.marks) for slot in self.table}
        for slot, length in shared.items():
            if length == len(marks) and (slot.users or slot.filled >= length):
                return self._use(slot)
        # On a tie, an idle slot is taken over in place, which copies nothing.
        source = max(shared, key=lambda s: (min(shared[s], s.filled), not s.users), default=None)
        known = min(shared[source], source.filled) if source else 0
        coming = max((length for slot, length in shared.items() if slot.users), default=0)
        if coming > known + _WORTH_WAITING_FOR:
            return None
        slot = self._vacant(source, trunk, marks)
        self.reserve(len(self.table), len(marks))
        if source and slot is not source:
            for buffer in self.layers.values():
                buffer[:, slot.index, :, :known] = buffer[:, source.index, :, :known]
        slot.trunk, slot.marks, slot.filled = trunk, marks, known
        if trunk.tail and trunk.tail.start <= known and self.layers and compute_from is None:
            self._attach(slot, trunk.tail)
        trunk.tail = None
        return self._use(slot)

    def _use(self, slot: Slot) -> Slot:
        self._clock += 1
        slot.users += 1
        slot.last_used = self._clock
        return slot

    def _vacant(self, source: Slot | None, trunk: Trunk, marks: np.ndarray) -> Slot:
        if source and not source.users:
            return source
        if idle := [slot for slot in self.table if not slot.users]:
            return min(idle, key=lambda slot: slot.last_used)
        self.table.append(Slot(len(self.table), trunk, marks))
        return self.table[-1]

    def _attach(self, slot: Slot, tail: Tail) -> None:
        end = len(slot.marks)
        for buffer, kept in zip(self.layers.values(), tail.layers, strict=True):
            own = rearrange(kept[tail.tokens], "token kv head d -> kv head token d")
            buffer[:, slot.index, :, tail.start : end] = own
        slot.filled = end


def _common_prefix(first: np.ndarray, second: np.ndarray) -> int:
    length = min(len(first), len(second))
    differs = np.flatnonzero(first[:length] != second[:length])
    return int(differs[0]) if len(differs) else length
