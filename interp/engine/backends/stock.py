"""The slower exact path: the model's own attention and cache, one prefix at a time.

It serves whatever the paged cache cannot, such as another architecture or a hook on a position.
"""

from bisect import insort
from collections import deque
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from transformers import Cache

from interp.engine.decoding.jobs import Job, Request
from interp.engine.decoding.read_progress import ReadProgress
from interp.engine.decoding.sequences import SequenceGroup, advance, draw_for
from interp.engine.forward.architectures import rotary_switch
from interp.engine.forward.hooked_pass import forward
from interp.engine.forward.wiring import Wiring
from interp.engine.hooks import History, NeedsWholePass, hooked_points
from interp.engine.requests import Edit, Read
from interp.engine.scheduling.memory import Footprint, Throttle

_PREFIXES_KEPT = 3  # besides the last one that was computed from nothing, which is a prompt

Fed = list[tuple[int, Edit | None]]  # tokens, each with the edit that acts on it


@dataclass(eq=False)
class _Context:
    """Sequences of one length that the model has read, and what it made of their last tokens."""

    rows: list[Fed]
    cache: Cache | None = None
    history: History = field(default_factory=History)
    logits: Float[Tensor, "row vocab"] = field(default_factory=torch.Tensor)
    residuals: Float[Tensor, "row layer d_model"] = field(default_factory=torch.Tensor)

    def copy(self) -> "_Context":
        return replace(self, cache=deepcopy(self.cache), history=History(dict(self.history.seen)))

    def select(self, rows: list[int]) -> None:
        if rows != list(range(len(self.rows))):
            self.rows, self.history = [self.rows[row] for row in rows], self.history.select(rows)
            if self.cache is not None:
                self.cache.reorder_cache(torch.tensor(rows))


class StockBackend:
    """The oldest job takes a turn, with any others whose rows begin with the same tokens."""

    def __init__(self, model: Any, throttle: Throttle) -> None:
        self.model, self.throttle = model, throttle
        self.footprint = Footprint.of(model, model.cfg.dtype)
        self._jobs: list[Job] = []
        self._running: dict[SequenceGroup, Job] = {}
        self._turn: Iterator[tuple[int, int]] = iter(())
        self._wiring: Wiring | None = None

    @property
    def has_room(self) -> bool:
        few = len(self._jobs) < self.throttle.limits.rows
        return not self._running and few and all(map(self._joins, self._jobs[-1:]))

    def submit(self, job: Job) -> None:
        insort(self._jobs, job, key=lambda job: job.request.id)

    def release(self, request: Request) -> None:
        self._jobs = [job for job in self._jobs if job.request is not request]
        self._running = {one: job for one, job in self._running.items() if job in self._jobs}

    def step(self) -> tuple[int, int]:
        first = next(iter(self._running.values()), self._jobs[0])
        with first.request.wiring.on_the_model():
            if first.request.wiring is not self._wiring:
                self._rewire(first.request.wiring)
            if not self._running:
                self._turn = self._read(first, first.read) if first.read else self._decode(first)
            counts = next(self._turn)
        self._jobs = [job for job in self._jobs if job.unanswered]
        return counts

    def recover(self) -> tuple[set[Request], int, int]:
        running, self._running, self._wiring = self._running, {}, None
        for group, job in running.items():
            job.waiting.appendleft(group.restarted())
        requests = {job.request for job in running.values() or self._jobs[:1]}
        return requests, sum(len(group.rows) for group in running), self.throttle.limits.memory

    def _rewire(self, wiring: Wiring) -> None:
        self._wiring, self.points, self.stop_early = wiring, wiring.points, wiring.residuals_only
        self.hooked, self.caches = hooked_points(self.model), True
        self.prompt: list[_Context] = []
        self.prefixes: deque[_Context] = deque(maxlen=_PREFIXES_KEPT)

    def _joins(self, job: Job) -> bool:
        first = self._jobs[0]
        if not (job.waiting and first.waiting) or job.request.wiring is not first.request.wiring:
            return False
        apart = job.request is not first.request and (job.request.alone or first.request.alone)
        return not apart and _fed(job.waiting[0]) == _fed(first.waiting[0])

    def _read(self, job: Job, read: Read) -> Iterator[tuple[int, int]]:
        progress, whole = (
            ReadProgress(read, job.request.wiring.means),
            range(len(read.trunk.tokens)),
        )
        fed = list(zip(read.trunk.tokens, read.trunk.edits(whole), strict=True))
        logits, residuals = self._whole_pass(
            fed, progress.residuals_in(whole), progress.logits_in(whole)
        )
        progress.take(whole, residuals, logits)
        job.answer(progress.reading)
        yield 0, len(whole)

    def _decode(self, first: Job) -> Iterator[tuple[int, int]]:
        fed, draw, limits = _fed(first.waiting[0]), first.waiting[0].draw, self.throttle.limits
        row_bytes = (draw.cut + draw.room) * self.footprint.token + self.footprint.state
        room = max(1, min(limits.rows, limits.memory // row_bytes))
        for job in list(filter(self._joins, self._jobs)):
            while room and job.waiting and _fed(group := job.waiting[0]) == fed:
                group = job.waiting.popleft() if len(group.rows) <= room else group.detach(room)
                self._running[group], room = job, room - len(group.rows)
        context, read = self._context_of(fed[: draw.cut])
        if told := fed[draw.cut :]:
            read += self._feed(context, [told]) + 1
        rows = dict.fromkeys(self._running, 0)  # where each group is in the context
        while True:
            groups = list(self._running)
            logits = context.logits[[rows[group] for group in groups if group.needs_logits]]
            residuals = context.residuals[[rows[group] for group in groups if group.needs_residual]]
            sampled = sum(group.tokens_to_draw for group in groups)
            for parent, children in advance(groups, *draw_for(groups, logits, residuals)).items():
                job, row = self._running.pop(parent), rows.pop(parent)
                for child in children:
                    job.take(child)
                    if not child.done:
                        self._running[child], rows[child] = job, row
            yield sampled, read
            context.select([rows[group] for group in self._running])
            read = self._feed(context, [[(group.token, group.edit)] for group in self._running])
            rows = {group: row for row, group in enumerate(self._running)}

    def _context_of(self, prefix: Fed) -> tuple[_Context, int]:
        """A context to decode from, built on the longest one kept; and the tokens read for it."""
        kept = [*self.prompt, *self.prefixes]
        usable = [one for one in kept if one.rows[0] == prefix[: len(one.rows[0])]]
        source = max(usable, key=lambda one: len(one.rows[0]), default=_Context([[]]))
        if source in self.prefixes:
            self.prefixes.remove(source)
            self.prefixes.append(source)
        if len(source.rows[0]) == len(prefix):
            return source.copy(), 0
        context, new = source.copy(), prefix[len(source.rows[0]) :]
        read = self._feed(context, [new]) + 1
        if usable:
            self.prefixes.append(context)
        else:
            self.prompt = [context]
        return context.copy(), read

    def _feed(self, context: _Context, new: list[Fed]) -> int:
        """Returns how many tokens were read besides the last of each row."""
        before = len(context.rows[0])
        context.rows = [row + own for row, own in zip(context.rows, new, strict=True)]
        if before <= (rotary_switch(self.model) or -1) < len(context.rows[0]):
            context.cache, context.history, new = None, History(), context.rows
        if self.caches:
            try:
                self._cached_pass(context, new)
            except NeedsWholePass:
                self.caches = False
        if not self.caches:
            new, last = context.rows, [len(context.rows[0]) - 1]
            logits, residuals = zip(
                *(self._whole_pass(row, last, last) for row in new), strict=True
            )
            context.cache, context.history = None, History()
            context.logits, context.residuals = torch.cat(logits), torch.cat(residuals)
        return sum(len(row) - 1 for row in new)

    def _cached_pass(self, context: _Context, new: list[Fed]) -> None:
        width = len(new[0])
        with context.history.shown(self.hooked, (len(new), width)):
            output, context.residuals = forward(
                self.model,
                [[token for token, _ in row] for row in new],
                [edit for row in new for _, edit in row],
                range(width - 1, len(new) * width, width),
                [width - 1],
                self.points,
                past_key_values=context.cache,
                use_cache=True,
            )
        context.cache, context.logits = output.get("past_key_values"), output.logits[:, -1]
        if context.cache is None:
            raise NeedsWholePass

    def _whole_pass(
        self, fed: Fed, read_at: list[int], logits_at: list[int]
    ) -> tuple[Float[Tensor, "scored vocab"], Float[Tensor, "read layer d_model"]]:
        tokens, edits = zip(*fed, strict=True)
        every = not set(self.model.unembed.modules()).isdisjoint(self.hooked)
        output, residuals = forward(
            self.model,
            [tokens],
            edits,
            read_at,
            range(len(fed)) if every else logits_at,
            self.points,
            stop_early=self.stop_early,
            use_cache=False,
        )
        if output is None:
            return torch.empty(0, 0), residuals
        logits = output.logits[0]
        return logits if len(logits) == len(logits_at) else logits[logits_at], residuals


def _fed(group: SequenceGroup) -> Fed:
    whole = group.sequence
    return list(zip(whole.tokens, whole.edits(range(len(whole.tokens))), strict=True))
