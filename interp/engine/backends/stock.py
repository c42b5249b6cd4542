"""The slower exact path: the model's own attention and cache, one prefix at a time.

It serves whatever the shared trunk cannot, such as another architecture or a hook on a position.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from transformers import Cache

from interp.engine.decoding.jobs import Job
from interp.engine.decoding.read_progress import ReadProgress
from interp.engine.decoding.sampler import SamplingParams
from interp.engine.decoding.sequences import SequenceGroup, advance, draw_for
from interp.engine.forward.architectures import rotary_switch
from interp.engine.forward.hooked_pass import forward
from interp.engine.forward.taps import Taps
from interp.engine.hooks import History, NeedsWholePass, hooked_points
from interp.engine.requests import Edit, OnStep, Program, Read, Reading
from interp.engine.scheduling.memory import Footprint, Limits, is_out_of_memory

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


@dataclass
class StockBackend:
    model: Any
    taps: Taps
    rule: SamplingParams
    limits: Limits
    stop_early: bool
    on_step: OnStep | None

    @torch.no_grad()
    def run(self, programs: Iterable[Program[Any]]) -> Iterator[Any]:
        self.hooked, self.caches = hooked_points(self.model), True
        self.footprint = Footprint.of(self.model, self.model.cfg.dtype)
        self.most_rows = self.limits.rows
        self.prompt: list[_Context] = []
        self.prefixes: deque[_Context] = deque(maxlen=_PREFIXES_KEPT)
        output: list[Any] = []
        jobs: list[Job] = []
        offered = (Job(program, self.taps.means) for program in programs)
        unstarted = (job for job in offered if job.resume(None, output))
        while True:
            # Programs that begin alike, as responses to one prompt do, share a batch.
            while (not jobs or self._joins(jobs[-1], jobs)) and (job := next(unstarted, None)):
                jobs.append(job)
            yield from _drained(output)
            if not jobs:
                return
            for job, reply in self._serve(jobs.copy()):
                if not job.resume(reply, output):
                    jobs.remove(job)
                yield from _drained(output)

    def _joins(self, job: Job, jobs: list[Job]) -> bool:
        if not (job.waiting and jobs[0].waiting) or len(jobs) >= self.most_rows:
            return False
        return _fed(job.waiting[0]) == _fed(jobs[0].waiting[0])

    def _serve(self, jobs: list[Job]) -> Iterator[tuple[Job, Any]]:
        """Do a piece of the first job's request, and the like of others. Yields whole replies."""
        first = jobs[0]
        if isinstance(first.request, Read):
            yield first, self._read(first.request)
            return
        prefix, draw = _fed(first.waiting[0]), first.waiting[0].draw
        row_bytes = (len(prefix) + draw.room) * self.footprint.token + self.footprint.state
        room = max(1, min(self.most_rows, self.limits.memory // row_bytes))
        groups: dict[SequenceGroup, Job] = {}
        for job in jobs:
            while room and job.waiting and _fed(group := job.waiting[0]) == prefix:
                group = job.waiting.popleft() if len(group.rows) <= room else group.detach(room)
                groups[group], room = job, room - len(group.rows)
        for job, group in self._decode(prefix, groups):
            if job.finish(group):
                yield job, job.branches

    def _read(self, read: Read) -> Reading:
        progress, trunk = ReadProgress(read, self.taps.means), read.trunk
        whole = range(len(trunk.tokens))
        fed = list(zip(trunk.tokens, trunk.edits(whole), strict=True))
        if read.first_position == whole[-1] and not read.summed and not self.taps.means.columns:
            context, computed = self._context_of(fed)  # as after each sentence of one response
            self._report(0, computed)
            return Reading([context.residuals[0]] * len(read.positions))
        logits, residuals = self._whole_pass(
            fed, progress.residuals_in(whole), progress.logits_in(whole)
        )
        progress.take(whole, residuals, logits)
        self._report(0, len(whole))
        return progress.reading

    def _decode(
        self, prefix: Fed, jobs: dict[SequenceGroup, Job]
    ) -> Iterator[tuple[Job, SequenceGroup]]:
        groups, parents, context, read = list(jobs), [0] * len(jobs), None, 0
        while groups:
            try:
                if context is None:
                    context, read = self._context_of(prefix)
                else:
                    context.select(parents)
                    read = self._feed(context, [[(group.token, group.edit)] for group in groups])
                    parents = list(range(len(groups)))
                placed = list(zip(parents, groups, strict=True))
                logits = context.logits[[row for row, group in placed if group.needs_logits]]
                residuals = context.residuals[
                    [row for row, group in placed if group.needs_residual]
                ]
                picks, residuals = draw_for(groups, logits, residuals, self.rule)
            except (RuntimeError, MemoryError) as error:
                rows = sum(len(group.rows) for group in groups)
                if rows == 1 or not is_out_of_memory(error):
                    raise
                self.most_rows = rows // 2
                for group in groups:  # the same streams draw the same tokens again
                    jobs[group].waiting.appendleft(
                        replace(
                            SequenceGroup.start(group.draw, group.place, self.taps.means),
                            rows=group.rows,
                        )
                    )
                return
            sampled = sum(group.tokens_to_draw for group in groups)
            children = advance(groups, picks, residuals)
            family = [
                (row, jobs[group], child) for row, group in placed for child in children[group]
            ]
            yield from ((job, child) for _, job, child in family if child.done)
            self._report(sampled, read)
            jobs = {child: job for _, job, child in family if not child.done}
            groups, parents = list(jobs), [row for row, _, child in family if not child.done]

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
                self.taps.points,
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
            self.taps.points,
            stop_early=self.stop_early,
            use_cache=False,
        )
        if output is None:
            return torch.empty(0, 0), residuals
        logits = output.logits[0]
        return logits if len(logits) == len(logits_at) else logits[logits_at], residuals

    def _report(self, sampled: int, read: int) -> None:
        if self.on_step:
            self.on_step(sampled, read)


def _drained(output: list[Any]) -> Iterator[Any]:
    yield from output
    output.clear()


def _fed(group: SequenceGroup) -> Fed:
    trunk, cut = group.draw.trunk, group.draw.cut
    return list(zip(trunk.tokens[:cut], trunk.edits(range(cut)), strict=True))
