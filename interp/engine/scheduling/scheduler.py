"""Which rows and trunks each step computes, within the limits on rows and memory.

Older requests come first. A row starts once the forecast leaves room for it beside them. If rows
outgrow the forecast, the youngest are preempted: they give up their pages and keep their tokens,
from which they are computed again when there is room.
"""

import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from interp.engine.attention.kv_cache import CachedPrefix, KVCache, Span
from interp.engine.decoding.jobs import Job, Request
from interp.engine.decoding.read_progress import ReadProgress
from interp.engine.decoding.sequences import SequenceGroup
from interp.engine.requests import Draw, Tail, Trunk
from interp.engine.scheduling.forecast import LengthForecast
from interp.engine.scheduling.memory import Footprint, Throttle
from interp.engine.scheduling.prefixes import Marker, common_prefix
from interp.text.cursor import Cursor

_WORTH_WAITING_FOR = 8  # tokens that another trunk is about to compute anyway
_SPARE_TRUNKS = 4  # of requests that have ended, in case the next ones begin alike


@dataclass
class _Held:
    """A request's share of the cache."""

    jobs: list[Job] = field(default_factory=list)
    # Earlier trunks and finished rows, for as long as the program holds on to them.
    kept: dict[weakref.ref[Trunk | Tail], CachedPrefix] = field(default_factory=dict)
    writing: Cursor | None = None  # a response that it extends sentence by sentence


class Prefill(NamedTuple):
    """Known tokens to compute, of a trunk or of a row."""

    span: Span
    trunk: Trunk
    job: Job


class Batch(NamedTuple):
    rows: dict[SequenceGroup, Job]
    row_spans: list[Span]
    prefills: list[Prefill]

    @property
    def spans(self) -> list[Span]:
        return [*self.row_spans, *(prefill.span for prefill in self.prefills)]

    @property
    def requests(self) -> set[Request]:
        return {job.request for job in (*self.rows.values(), *(one.job for one in self.prefills))}


@dataclass
class _Room:
    """What is left, once the requests seen so far have what the forecast reserves for them."""

    rows: int
    pages: int
    states: float
    prefill: int
    is_open: bool = True  # whether all of them could start
    counted: set[int] = field(default_factory=set)  # pages, which trunks may share


class Scheduler:
    def __init__(self, throttle: Throttle, footprint: Footprint, page_length: int) -> None:
        self.throttle, self.footprint = throttle, footprint
        self.cache = KVCache(page_length, *footprint.capacity(throttle.limits, page_length))
        self._held: dict[Request, _Held] = {}  # oldest first
        self._spare: deque[tuple[Request, CachedPrefix]] = deque()
        self._marks = Marker()
        self._rows, self._responses = LengthForecast(), LengthForecast()
        # Room is worked out again only after something has ended, or a trunk has grown.
        self._room: _Room | None = None
        self._unseen: list[Request] = []

    @property
    def rows_running(self) -> int:
        return sum(len(group.rows) for job in self._jobs() for group in job.running)

    @property
    def bytes_held(self) -> int:
        cache, footprint = self.cache, self.footprint
        tokens = cache.pages.taken * cache.page_length
        return tokens * footprint.token + cache.states.taken * footprint.state

    @property
    def has_room(self) -> bool:
        room = self._admit()
        return room.is_open and room.rows > 0 and room.prefill > 0

    def submit(self, job: Job) -> None:
        if job.request not in self._held:
            self._unseen.append(job.request)
        elif job.request not in self._unseen:
            self._room = None
        held = self._held.setdefault(job.request, _Held())
        held.jobs.append(job)
        for draw in job.draws:
            self._rows.started += len(draw.streams) * self._is_open_ended(draw)
            if draw.one_sentence:
                before = len(held.writing.tokens) if held.writing else 0
                self._responses.started += held.writing is None
                self._responses.tokens += len(draw.cursor.tokens) - before
                held.writing = draw.cursor

    def release(self, request: Request) -> None:
        held, self._room = self._held.pop(request, _Held()), None
        self._responses.ended += held.writing is not None
        for job in held.jobs:
            self._unload(job)
        if held.kept and not request.error:
            self._spare.append((request, held.kept.popitem()[1]))
        self._release_kept(held)
        if len(self._spare) > _SPARE_TRUNKS:
            self.cache.release(self._spare.popleft()[1].table)

    def next_batch(self) -> Batch:
        self._admit()
        while True:
            batch = self._batch()
            if not batch.spans:  # what the oldest job was waiting for has been preempted
                self._room = None
                self._admit()
            elif self.cache.fits(batch.spans) or not self._preempt():
                return batch

    def settle(self, batch: Batch, children: dict[SequenceGroup, list[SequenceGroup]]) -> None:
        """Take in a step: `children` are the groups that each one of the batch has become."""
        for table, length, kept in batch.spans:
            table.filled += length * kept
        for parent, job in batch.rows.items():
            assert parent.table
            own, table = children[parent], parent.table
            for group in own[1:]:
                group.table = self.cache.fork(table, table.filled, table.shared)
                job.running.append(group)
            for group in own:
                self._rows.tokens += len(group.rows) * self._is_open_ended(group.draw)
                job.take(group)
                if group.done:
                    self._retire(job, group)
        for span, trunk, job in batch.prefills:
            self._room = None
            if job.progress and span.table.filled == len(trunk.tokens):
                job.answer(job.progress.reading)
                self._finish(job)
        if (suspect := self._suspect()) and not (batch.prefills and suspect.unanswered):
            suspect.alone, self._room = False, None
            for job in self._held[suspect].jobs if self._suspect() else ():
                self._unload(job)  # the next suspect may need all the room

    def preempt_all(self) -> None:
        """After a step that failed part of the way, nothing computed can be trusted."""
        for held in self._held.values():
            held.kept.clear()
            for job in held.jobs:
                self._unload(job)
        self._spare.clear()
        length = self.cache.page_length
        self.cache = KVCache(length, *self.footprint.capacity(self.throttle.limits, length))
        self._room = None

    def _jobs(self) -> Iterator[Job]:
        return (job for held in self._held.values() for job in held.jobs)

    def _suspect(self) -> Request | None:
        return next((request for request in self._held if request.alone), None)

    # Admission

    def _admit(self) -> _Room:
        cache, limits = self.cache, self.throttle.limits
        if self._room is None:
            capacity = self.footprint.capacity(limits, cache.page_length)
            cache.pages.capacity, cache.states.capacity = capacity
            states = cache.states.capacity - 1 if cache.recurrent else float("inf")
            rows = limits.rows - self.rows_running
            self._room = _Room(rows, cache.pages.capacity, states, limits.chunk)
            self._unseen = list(self._held)
        room = self._room
        if suspect := self._suspect():
            self._unseen = [suspect] if room.is_open else []
        first = suspect or next(iter(self._held), None)
        for request in self._unseen:
            room.is_open = room.is_open and self._make_room(
                self._held[request], room, request is first
            )
        room.is_open, self._unseen = room.is_open and not suspect, []
        return room

    def _make_room(self, held: _Held, room: _Room, is_first: bool) -> bool:
        """Start what it can of a request. False if some of it is left waiting for room."""
        cache = self.cache
        for holder, kept in held.kept.items():
            if holder():
                _count(kept, room)
        if cursor := held.writing:
            forecast = self._responses.length(len(cursor.tokens), cursor.rules.limit)
            room.pages -= cache.pages_for(max(0, forecast - len(cursor.tokens)))
        for job in held.jobs:
            is_first = is_first and job is held.jobs[0]
            if not job.loaded:
                needed = cache.pages_for(len(job.trunk.tokens)) + 1
                needed += self._row_pages(job.waiting[0]) if job.waiting else 0
                if not (is_first or held.kept or (needed <= room.pages and room.states >= 2)):
                    return False
                if not self._load(job):  # it starts in a step or two, so its rows stay free
                    room.rows -= max(1, sum(len(group.rows) for group in job.waiting))
                    continue
            self._reserve(job, room)
            if not self._start_groups(job, room, is_first):
                return False
        for holder in [holder for holder in held.kept if holder() is None]:
            cache.release(held.kept.pop(holder).table)
        return True

    def _reserve(self, job: Job, room: _Room) -> None:
        assert job.loaded
        _count(job.loaded, room)
        room.prefill -= self._to_compute(job)
        room.pages -= self.cache.pages_for(len(job.trunk.tokens)) + 1 - len(job.loaded.table.pages)
        for group in job.running:
            room.pages -= len(group.rows) * self._row_pages(group)
            room.states -= len(group.rows)

    def _start_groups(self, job: Job, room: _Room, is_first: bool) -> bool:
        while job.waiting:
            group, running = job.waiting[0], self.throttle.limits.rows - room.rows
            pages = self._row_pages(group)
            fit = int(min(len(group.rows), room.rows, room.pages // pages, room.states))
            if is_first and not job.running and room.rows > 0:
                fit = max(1, fit)
            # Rows that start together share their first tokens, so a small group waits whole.
            elif fit < min(len(group.rows), max(1, running // 8)):
                return False
            whole = fit == len(group.rows)
            job.running.append(job.waiting.popleft() if whole else group.detach(fit))
            room.rows -= fit
            room.pages -= fit * pages
            room.states -= fit
        return True

    def _is_open_ended(self, draw: Draw) -> bool:
        return not (draw.one_sentence or draw.told) and draw.room > self.cache.page_length

    def _row_pages(self, group: SequenceGroup) -> int:
        draw, length = group.draw, group.draw.room
        if self._is_open_ended(draw):
            length = self._rows.length(len(group.branch.tokens), draw.room)
        return self.cache.pages_for(draw.cut + length) - (draw.cut - 1) // self.cache.page_length

    # Trunks

    def _goal(self, job: Job) -> int:
        """How far to compute the trunk. A row feeds the token before its cut itself."""
        if job.read:
            return len(job.trunk.tokens)
        if not self.cache.recurrent:
            return job.draws[-1].cut - 1
        # The trunk stops at each cut, for that cut's rows to take a snapshot of its state.
        to_come = [group for group in job.running if not group.table] or job.waiting
        return min((group.draw.cut - 1 for group in to_come), default=0)

    def _to_compute(self, job: Job) -> int:
        return max(0, self._goal(job) - job.loaded.table.filled) if job.loaded else 0

    def _load(self, job: Job, patient: bool = True) -> bool:
        """Fork the trunk from its longest computed prefix, unless a longer one is on its way."""
        cache, marks, wiring = self.cache, self._marks(job.trunk), job.request.wiring
        wanted = marks[: job.read.first_position if job.read else self._goal(job)]
        source, known, coming = cache.empty, 0, 0
        sources = chain(
            ((job.request, own, 0) for own in reversed(self._held[job.request].kept.values())),
            ((owner, own, 0) for owner, own in self._spare),
            (
                (one.request, one.loaded, self._to_compute(one))
                for one in self._jobs()
                if one.loaded
            ),
        )
        for owner, (other, table), to_compute in sources:
            if known == len(wanted):
                break
            common = common_prefix(wanted, other) if wiring.shares_keys_with(owner.wiring) else 0
            if (length := cache.reusable(table.filled, common)) > known:
                source, known = table, length
            coming = max(coming, cache.reusable(table.filled + to_compute, common))
        if patient and not job.request.alone and coming > known + _WORTH_WAITING_FOR:
            return False
        job.loaded = CachedPrefix(marks, cache.fork(source, known))
        job.progress = ReadProgress(job.read, wiring.means) if job.read else None
        job.trunk.tail = None
        return True

    # One step

    def _batch(self) -> Batch:
        batch, left, suspect = Batch({}, [], []), self.throttle.limits.chunk, self._suspect()
        for job in self._held[suspect].jobs if suspect else self._jobs():
            if not job.loaded:
                continue
            self._fork_groups(job)
            behind = [(job.loaded.table, self._to_compute(job), job.trunk)]
            for group in job.running:
                if (table := group.table) and table.filled == group.position:
                    batch.rows[group] = job
                    batch.row_spans.append(Span(table, 1, not group.complete))
                elif table:
                    behind.append((table, group.position - table.filled, group.sequence))
            for table, length, trunk in behind:
                if length := min(length, left):
                    batch.prefills.append(Prefill(Span(table, length), trunk, job))
                    left -= length
        return batch

    def _fork_groups(self, job: Job) -> None:
        unforked = [group for group in job.running if not group.table]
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

    def _retire(self, job: Job, group: SequenceGroup) -> None:
        job.running.remove(group)
        self._rows.ended += len(group.rows) * self._is_open_ended(group.draw)
        self._room = None
        if group.table and (group.draw.one_sentence or group.draw.keep_tail):
            group.branch.tail = tail = Tail()
            computed = CachedPrefix(self._marks(group.sequence), group.table)
            self._held[job.request].kept[weakref.ref(tail)] = computed
        else:
            self._release(group)
        if not job.unanswered:
            self._finish(job)

    def _finish(self, job: Job) -> None:
        assert job.loaded
        held, holder = self._held[job.request], weakref.ref[Trunk | Tail](job.trunk)
        if earlier := held.kept.pop(holder, None):
            self.cache.release(earlier.table)
        held.kept[holder] = job.loaded
        held.jobs.remove(job)

    # Giving memory back

    def _preempt(self) -> bool:
        """Free what is cheapest to lose. False if only the oldest job's longest row is left."""
        self._room = None
        if self._spare:
            self.cache.release(self._spare.popleft()[1].table)
            return True
        suspect, jobs = self._suspect(), list(self._jobs())
        oldest = self._held[suspect].jobs[0] if suspect else jobs[0]
        for job in [*(job for job in reversed(jobs) if job is not oldest), oldest]:
            held = self._held[job.request]
            if len(job.running) > (job is oldest):
                group = min(reversed(job.running), key=lambda group: len(group.branch.tokens))
                job.running.remove(group)
                self._release(group)
                job.waiting.appendleft(group)
            elif job.loaded and job is not oldest:
                self._unload(job)
            elif held.kept and job is held.jobs[0]:
                self._release_kept(held)
            else:
                continue
            return True
        return False

    def _unload(self, job: Job) -> None:
        for group in job.running:
            self._release(group)
        job.waiting.extendleft(reversed(job.running))
        if job.loaded:
            self.cache.release(job.loaded.table)
        job.loaded, job.running = None, []

    def _release(self, group: SequenceGroup) -> None:
        if group.table:
            self.cache.release(group.table)
        group.table = None

    def _release_kept(self, held: _Held) -> None:
        while held.kept:
            self.cache.release(held.kept.popitem()[1].table)


def _count(prefix: CachedPrefix, room: _Room) -> None:
    counted = len(room.counted)
    room.counted.update(prefix.table.pages)
    room.pages -= len(room.counted) - counted
    room.states -= 1
