"""Which rows and trunks each step computes, within the limits on rows and memory.

Older programs come first. A row starts once the forecast leaves room for it beside them. If rows
outgrow the forecast, the youngest are preempted: they give up their pages and keep their tokens,
from which they are computed again when there is room.
"""

import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from interp.engine.attention.kv_cache import KVCache, Span
from interp.engine.decoding.jobs import Job
from interp.engine.decoding.read_progress import ReadProgress
from interp.engine.decoding.sequences import SequenceGroup
from interp.engine.forward.taps import Means
from interp.engine.requests import Draw, Program, Read, Tail, Trunk
from interp.engine.scheduling.forecast import LengthForecast
from interp.engine.scheduling.memory import Footprint, Limits
from interp.engine.scheduling.prefixes import Computed, Marker, common_prefix
from interp.text.cursor import Cursor

_WORTH_WAITING_FOR = 8  # tokens that another trunk is about to compute anyway
_SPARE_TRUNKS = 4  # of programs that have ended, in case the next ones begin alike


@dataclass(eq=False)
class Tenant(Job):
    """A job, with the memory that it holds."""

    loaded: Computed | None = None  # its trunk
    groups: list[SequenceGroup] = field(default_factory=list)
    # Earlier trunks and finished rows, for as long as the program holds on to them.
    kept: dict[weakref.ref[Trunk | Tail], Computed] = field(default_factory=dict)
    progress: ReadProgress | None = None
    writing: Cursor | None = None  # a response that it extends sentence by sentence


class Prefill(NamedTuple):
    """Known tokens to compute, of a trunk or of a row that was preempted."""

    span: Span
    trunk: Trunk
    reader: Tenant | None = None


class Batch(NamedTuple):
    rows: dict[SequenceGroup, Tenant]
    row_spans: list[Span]
    chunks: list[Prefill]

    @property
    def spans(self) -> list[Span]:
        return [*self.row_spans, *(chunk.span for chunk in self.chunks)]


@dataclass
class _Room:
    """What is left, once the jobs seen so far have what the forecast reserves for them."""

    rows: int
    pages: int
    states: float
    counted: set[int] = field(default_factory=set)  # pages, which trunks may share


class Scheduler:
    def __init__(
        self,
        programs: Iterable[Program[Any]],
        limits: Limits,
        footprint: Footprint,
        page_length: int,
        means: Means,
    ) -> None:
        self.programs, self.limits, self.footprint = iter(programs), limits, footprint
        self.means = means
        self.cache = KVCache(page_length, *footprint.capacity(limits, page_length))
        self.jobs: list[Tenant] = []
        self.output: list[Any] = []
        self._spare: deque[Computed] = deque()
        self._marks = Marker()
        self._rows, self._responses = LengthForecast(), LengthForecast()

    @property
    def rows_running(self) -> int:
        return sum(len(group.rows) for job in self.jobs for group in job.groups)

    @property
    def bytes_held(self) -> int:
        cache, footprint = self.cache, self.footprint
        tokens = cache.pages.taken * cache.page_length
        return tokens * footprint.token + cache.states.taken * footprint.state

    def next_batch(self) -> Batch | None:
        """None once every program has ended."""
        self._admit()
        while self.jobs:
            batch = self._batch()
            if not batch.spans:  # what the oldest job was waiting for has been preempted
                self._admit()
            elif self.cache.fits(batch.spans) or not self._preempt():
                return batch
        return None

    def _admit(self) -> None:
        cache = self.cache
        states = cache.states.capacity - 1 if cache.recurrent else float("inf")
        room = _Room(self.limits.rows - self.rows_running, cache.pages.capacity, states)
        for job in self._by_age(room):
            if not job.loaded and not (self._may_load(job, room) and self._load(job)):
                return
            self._reserve(job, room)
            if not self._start_groups(job, room):
                return

    def _by_age(self, room: _Room) -> Iterator[Tenant]:
        """The jobs, and then new ones for as long as the batch has a gap."""
        yield from self.jobs
        to_compute = sum(map(self._to_compute, self.jobs))
        while room.rows > 0 and to_compute < self.limits.chunk:
            if (program := next(self.programs, None)) is None:
                return
            if self._go_on(job := Tenant(program, self.means), None):
                self.jobs.append(job)
                yield job
                to_compute += self._to_compute(job)

    def _go_on(self, job: Tenant, reply: Any) -> bool:
        if not job.resume(reply, self.output):
            self._responses.ended += job.writing is not None
            return False
        for draw in job.draws:
            self._rows.started += len(draw.streams) * self._is_open_ended(draw)
            if draw.one_sentence:
                before = len(job.writing.tokens) if job.writing else 0
                self._responses.started += job.writing is None
                self._responses.tokens += len(draw.cursor.tokens) - before
                job.writing = draw.cursor
        return True

    def _is_open_ended(self, draw: Draw) -> bool:
        return not draw.one_sentence and draw.room > self.cache.page_length

    def _row_pages(self, group: SequenceGroup) -> int:
        draw, length = group.draw, group.draw.room
        if self._is_open_ended(draw):
            length = self._rows.length(len(group.branch.tokens), draw.room)
        return self.cache.pages_for(draw.cut + length) - (draw.cut - 1) // self.cache.page_length

    def _trunk_pages(self, job: Tenant) -> int:
        length = len(job.trunk.tokens)
        if cursor := job.writing:
            response = self._responses.length(len(cursor.tokens), cursor.rules.limit)
            length = max(length, len(cursor.rules.prompt_ids) + response)
        return self.cache.pages_for(length) + 1

    def _may_load(self, job: Tenant, room: _Room) -> bool:
        needed = self._trunk_pages(job) + (self._row_pages(job.waiting[0]) if job.waiting else 0)
        return job is self.jobs[0] or bool(job.kept) or (needed <= room.pages and room.states >= 2)

    def _reserve(self, job: Tenant, room: _Room) -> None:
        assert job.loaded
        for holder in [holder for holder in job.kept if holder() is None]:
            self.cache.release(job.kept.pop(holder).table)
        counted = len(room.counted)
        for _, table in job.loaded, *job.kept.values():
            room.counted.update(table.pages)
        room.pages -= len(room.counted) - counted
        room.pages -= self._trunk_pages(job) - len(job.loaded.table.pages)
        room.pages -= sum(len(group.rows) * self._row_pages(group) for group in job.groups)
        room.states -= 1 + len(job.kept) + sum(len(group.rows) for group in job.groups)

    def _start_groups(self, job: Tenant, room: _Room) -> bool:
        """False if some are left waiting."""
        while job.waiting:
            group, running = job.waiting[0], self.limits.rows - room.rows
            pages = self._row_pages(group)
            fit = int(min(len(group.rows), room.rows, room.pages // pages, room.states))
            if job is self.jobs[0] and not job.groups and room.rows > 0:
                fit = max(1, fit)
            # Rows that start together share their first tokens, so a small group waits whole.
            elif fit < min(len(group.rows), max(1, running // 8)):
                return False
            job.groups.append(
                job.waiting.popleft() if fit == len(group.rows) else group.detach(fit)
            )
            room.rows -= fit
            room.pages -= fit * pages
            room.states -= fit
        return True

    def _goal(self, job: Tenant) -> int:
        """How far to compute the trunk. A row feeds the token before its cut itself."""
        if isinstance(job.request, Read):
            return len(job.trunk.tokens)
        if not self.cache.recurrent:
            return max(draw.cut for draw in job.request) - 1
        # The trunk stops at each cut, for that cut's rows to take a snapshot of its state.
        to_come = [group for group in job.groups if not group.table] or job.waiting
        return min((group.draw.cut - 1 for group in to_come), default=0)

    def _to_compute(self, job: Tenant) -> int:
        return max(0, self._goal(job) - job.loaded.table.filled) if job.loaded else 0

    def _load(self, job: Tenant, patient: bool = True) -> bool:
        """Fork the trunk from its longest computed prefix, unless a longer one is on its way."""
        cache, marks, request = self.cache, self._marks(job.trunk), job.request
        wanted = marks[: request.first_position if isinstance(request, Read) else self._goal(job)]
        source, known, coming = cache.empty, 0, 0
        sources = [(own, 0) for own in (*job.kept.values(), *self._spare)]
        sources += [(one.loaded, self._to_compute(one)) for one in self.jobs if one.loaded]
        for (other, table), to_compute in sources:
            if known == len(wanted):
                break
            common = common_prefix(wanted, other)
            if (length := cache.reusable(table.filled, common)) > known:
                source, known = table, length
            coming = max(coming, cache.reusable(table.filled + to_compute, common))
        if patient and coming > known + _WORTH_WAITING_FOR:
            return False
        job.loaded = Computed(marks, cache.fork(source, known))
        job.progress = ReadProgress(request, self.means) if isinstance(request, Read) else None
        job.trunk.tail = None
        return True

    def _batch(self) -> Batch:
        batch, left = Batch({}, [], []), self.limits.chunk
        for job in self.jobs:
            if not job.loaded:
                continue
            self._fork_groups(job)
            behind = [(job.loaded.table, self._to_compute(job), job.trunk)]
            for group in job.groups:
                if group.table and group.table.filled == group.position:
                    batch.rows[group] = job
                    batch.row_spans.append(Span(group.table, 1, kept=not group.complete))
                elif group.table:
                    behind.append(
                        (group.table, group.position - group.table.filled, group.sequence)
                    )
            for table, length, trunk in behind:
                if length := min(length, left):
                    reader = job if job.progress else None
                    batch.chunks.append(Prefill(Span(table, length), trunk, reader))
                    left -= length
        return batch

    def _fork_groups(self, job: Tenant) -> None:
        unforked = [group for group in job.groups if not group.table]
        for group in sorted(unforked, key=lambda group: group.draw.cut):
            assert job.loaded
            start, trunk = group.draw.cut - 1, job.loaded.table
            if self.cache.recurrent and trunk.filled > start:  # the row was preempted
                job.loaded = None
                self._load(job, patient=False)
                self.cache.release(trunk)
                return self._fork_groups(job)
            if trunk.filled < start:
                return None
            group.table = self.cache.fork(trunk, start)
        return None

    def _preempt(self) -> bool:
        """Free what is cheapest to lose. False if only the oldest job's longest row is left."""
        if self._spare:
            self.cache.release(self._spare.popleft().table)
            return True
        for job in reversed(self.jobs):
            oldest = job is self.jobs[0]
            if len(job.groups) > oldest:
                group = min(reversed(job.groups), key=lambda group: len(group.branch.tokens))
                job.groups.remove(group)
                self._release(group)
                job.waiting.appendleft(group)
                return True
            if job.kept or (job.loaded and not oldest):
                self._release_kept(job)
                if job.loaded and not oldest:
                    self.cache.release(job.loaded.table)
                    job.loaded = None
                return True
        return False

    def _release(self, group: SequenceGroup) -> None:
        if group.table:
            self.cache.release(group.table)
        group.table = None

    def _release_kept(self, job: Tenant) -> None:
        while job.kept:
            self.cache.release(job.kept.popitem()[1].table)

    def resize(self) -> None:
        """Follow the limits after they have changed."""
        cache = self.cache
        capacity = self.footprint.capacity(self.limits, cache.page_length)
        cache.pages.capacity, cache.states.capacity = capacity

    def preempt_all(self) -> None:
        """After a step that failed part of the way, nothing computed can be trusted."""
        for job in self.jobs:
            for group in job.groups:
                group.table = None
            job.waiting.extendleft(reversed(job.groups))
            job.loaded, job.groups, job.kept = None, [], {}
        self._spare.clear()
        length = self.cache.page_length
        self.cache = KVCache(length, *self.footprint.capacity(self.limits, length))

    def settle(self, batch: Batch, children: dict[SequenceGroup, list[SequenceGroup]]) -> None:
        """Take in a step: `children` are the groups that each row of the batch has become."""
        for table, length, kept in batch.spans:
            table.filled += length * kept
        ended = []
        for parent, job in batch.rows.items():
            assert parent.table
            for group in children[parent]:
                if group is not parent:
                    group.table = self.cache.fork(
                        parent.table, parent.table.filled, parent.table.shared
                    )
                    job.groups.append(group)
                self._rows.tokens += len(group.rows) * self._is_open_ended(group.draw)
                if group.done:
                    ended.append((job, group))
        for job, group in ended:
            self._retire(job, group)
            if job.finish(group):
                self._reply(job, job.branches)
        for span, trunk, reader in batch.chunks:
            if reader and reader.progress and span.table.filled == len(trunk.tokens):
                self._reply(reader, reader.progress.reading)

    def _retire(self, job: Tenant, group: SequenceGroup) -> None:
        job.groups.remove(group)
        self._rows.ended += len(group.rows) * self._is_open_ended(group.draw)
        if group.table and (group.draw.one_sentence or group.draw.keep_tail):
            group.branch.tail = tail = Tail()
            job.kept[weakref.ref(tail)] = Computed(self._marks(group.sequence), group.table)
        else:
            self._release(group)

    def _reply(self, job: Tenant, reply: Any) -> None:
        assert job.loaded
        holder: weakref.ref[Trunk | Tail] = weakref.ref(job.trunk)
        trunk, job.loaded = job.loaded, None
        if earlier := job.kept.pop(holder, None):
            self.cache.release(earlier.table)
        if self._go_on(job, reply):
            job.kept[holder] = trunk
            return
        self.jobs.remove(job)
        self._release_kept(job)
        self._spare.append(trunk)
        if len(self._spare) > _SPARE_TRUNKS:
            self.cache.release(self._spare.popleft().table)
