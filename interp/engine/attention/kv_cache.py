"""What the model remembers of a sequence: pages of keys and values, and a recurrent state.

Sequences share both until one of them writes, so a fork costs nothing. Page `i` of a sequence
holds its positions from `i * page_length` on.
"""

import heapq
import math
import mmap
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.engine.transfer import upload

# Keys, then values. On a CPU the memory of a head's keys is in the order `[d_head, position]`.
Pages = Float[Tensor, "page 2 kv_head position d_head"]


class Allocator:
    """Numbered places, each with a count of its users and a row in every buffer."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.buffers: dict[Hashable, Tensor] = {}
        self.users: list[int] = []
        self._free: list[int] = []

    @property
    def taken(self) -> int:
        return len(self.users) - len(self._free)

    def take(self) -> int:
        if not self._free:
            self._free.append(len(self.users))
            self.users.append(0)
        place = heapq.heappop(self._free)
        self.users[place] = 1
        return place

    def share(self, places: Iterable[int]) -> None:
        for place in places:
            self.users[place] += 1

    def release(self, places: Iterable[int]) -> None:
        for place in places:
            self.users[place] -= 1
            if not self.users[place]:
                heapq.heappush(self._free, place)

    def private(self, place: int, copies: dict[int, int]) -> int:
        """A place that only the caller uses. If it is new, `copies` gains it and its source."""
        if self.users[place] == 1:
            return place
        self.users[place] -= 1
        copies[new := self.take()] = place
        return new

    def buffer(self, name: Hashable, like: Tensor, shape: Sequence[int]) -> Tensor:
        """The buffer of that name on the device of `like`, made on first use."""
        if (name, like.device) not in self.buffers:
            self.buffers[name, like.device] = self._zeros(like, shape)
        return self.buffers[name, like.device]

    def prepare(self, copies: dict[int, int]) -> None:
        """Back every place taken, and copy into each target from its source."""
        indices: dict[torch.device, Tensor] = {}
        for name, buffer in self.buffers.items():
            if len(buffer) < len(self.users):
                old, buffer = buffer, self._zeros(buffer, buffer.shape[1:])
                buffer[: len(old)] = old
                self.buffers[name] = buffer
            if copies:
                if buffer.device not in indices:
                    indices[buffer.device] = upload([[*copies], [*copies.values()]], buffer.device)
                target, source = indices[buffer.device]
                buffer.index_copy_(0, target, buffer.index_select(0, source))

    def _zeros(self, like: Tensor, shape: Sequence[int]) -> Tensor:
        needed = len(self.users)
        most = self.capacity if needed <= self.capacity else 2 * needed
        if like.device.type != "cpu":
            return like.new_zeros(min(most, 2 * needed), *shape)
        # Mapped memory costs nothing until it is written, so a CPU's buffers never have to grow.
        memory = mmap.mmap(-1, most * math.prod(shape) * like.itemsize, access=mmap.ACCESS_COPY)
        return torch.frombuffer(memory, dtype=like.dtype).view(most, *shape)


@dataclass(eq=False)
class PageTable:
    """The first `filled` tokens of one sequence, as computed."""

    pages: list[int] = field(default_factory=list)
    filled: int = 0
    state: int | None = None  # of the recurrent layers, after exactly `filled` tokens
    shared: int = 0  # how many of its first pages it reads together with other rows
    borrowed: range = range(0)  # pages to make private before it is next fed


class CachedPrefix(NamedTuple):
    marks: Int[np.ndarray, " token"]  # its tokens, each marked with the edit that acted on it
    table: PageTable


class Span(NamedTuple):
    """The tokens that one step feeds to a table, from its `filled` on."""

    table: PageTable
    length: int
    # A row's last token is fed only for its residual. Whatever continues the row feeds it again
    # for its logits, and needs the recurrent state from before it.
    kept: bool = True


class KVCache:
    def __init__(self, page_length: int, pages: int, states: int) -> None:
        """`states` is 0 for a model with no recurrent layers."""
        self.page_length, self.recurrent = page_length, states > 0
        self.pages, self.states = Allocator(pages), Allocator(states)
        self.empty = PageTable(state=self.states.take() if states else None)

    def pages_for(self, tokens: int) -> int:
        return -(-tokens // self.page_length)

    def reusable(self, filled: int, wanted: int) -> int:
        """How many of a table's first `wanted` tokens a fork can take. A state cannot go back."""
        return 0 if self.recurrent and filled > wanted else min(filled, wanted)

    def fork(self, source: PageTable, length: int, shared: int | None = None) -> PageTable:
        assert self.reusable(source.filled, length) == length
        pages = source.pages[: self.pages_for(length)]
        self.pages.share(pages)
        self.states.share(_state_of(source))
        shared = length // self.page_length if shared is None else shared
        return PageTable(pages, length, source.state, shared, range(shared, len(pages)))

    def release(self, table: PageTable) -> None:
        self.pages.release(table.pages)
        self.states.release(_state_of(table))

    def fits(self, spans: Sequence[Span]) -> bool:
        pages, states = self.pages.taken, self.states.taken
        for table, length, _ in spans:
            pages += max(0, self.pages_for(table.filled + length) - len(table.pages))
            pages += sum(self.pages.users[table.pages[place]] > 1 for place in table.borrowed)
            states += sum(self.states.users[state] > 1 for state in _state_of(table))
        return pages <= self.pages.capacity and states <= self.states.capacity

    def prepare(self, spans: Sequence[Span]) -> None:
        """Give each table its own pages and state to write to."""
        pages: dict[int, int] = {}
        states: dict[int, int] = {}
        for table, length, _ in spans:
            for place in table.borrowed:
                table.pages[place] = self.pages.private(table.pages[place], pages)
            table.borrowed = range(0)
            while len(table.pages) < self.pages_for(table.filled + length):
                table.pages.append(self.pages.take())
            if table.state is not None:
                table.state = self.states.private(table.state, states)
        self.pages.prepare(pages)
        self.states.prepare(states)


def _state_of(table: PageTable) -> tuple[int, ...]:
    return () if table.state is None else (table.state,)
