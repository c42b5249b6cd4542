"""Which rows and trunks each step computes, within the limits on rows and memory.

Older programs come first. A row starts once the forecast leaves room for it beside them. If rows
outgrow the forecast, the youngest are set aside: they give up their pages and keep their tokens,
from which they are computed again when there is room.
"""

import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from interp.engine.forecast import Forecast
from interp.engine.jobs import Job
from interp.engine.lanes import Lane
from interp.engine.memory import Footprint, Limits
from interp.engine.prefixes import Computed, Marker, common_prefix
from interp.engine.read_progress import ReadProgress
from interp.engine.requests import Draw, Program, Read, Tail, Trunk
from interp.engine.storage import Span, Store
from interp.engine.taps import Means
from interp.text.cursor import Cursor

_WORTH_WAITING_FOR = 8  # tokens that another trunk is about to compute anyway
_SPARE_TRUNKS = 4  # of programs that have ended, in case the next ones begin alike


@dataclass(eq=False)
class Tenant(Job):
    """A job, with the memory that it holds."""

    loaded: Computed | None = None  # its trunk
    lanes: list[Lane] = field(default_factory=list)
    # Earlier trunks and finished rows, for as long as the program holds on to them.
    kept: dict[weakref.ref[Trunk | Tail], Computed] = field(default_factory=dict)
    progress: ReadProgress | None = None
    writing: Cursor | None = None  # a response that it extends sentence by sentence


class Chunk(NamedTuple):
    """Known tokens to compute, of a trunk or of a row that was set aside."""

    span: Span
    trunk: Trunk
    reader: Tenant | None = None


class Batch(NamedTuple):
    rows: dict[Lane, Tenant]
    row_spans: list[Span]
    chunks: list[Chunk]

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
        self.store = Store(page_length, *footprint.capacity(limits, page_length))
        self.jobs: list[Tenant] = []
        self.output: list[Any] = []
        self._spare: deque[Computed] = deque()
        self._marks = Marker()
        self._rows, self._responses = Forecast(), Forecast()

    @property
    def rows_running(self) -> int:
        return sum(len(lane.rows) for job in self.jobs for lane in job.lanes)

    @property
    def bytes_held(self) -> int:
        store, footprint = self.store, self.footprint
        tokens = store.pages.taken * store.page_length
        return tokens * footprint.token + store.states.taken * footprint.state

    def next_batch(self) -> Batch | None:
        """None once every program has ended."""
        self._admit()
        while self.jobs:
            batch = self._batch()
            if not batch.spans:  # what the oldest job was waiting for has been set aside
                self._admit()
            elif self.store.fits(batch.spans) or not self._set_aside():
                return batch
        return None

    def _admit(self) -> None:
        store = self.store
        states = store.states.capacity - 1 if store.recurrent else float("inf")
        room = _Room(self.limits.rows - self.rows_running, store.pages.capacity, states)
        for job in self._by_age(room):
            if not job.loaded and not (self._may_load(job, room) and self._load(job)):
                return
            self._reserve(job, room)
            if not self._start_lanes(job, room):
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
        return not draw.one_sentence and draw.room > self.store.page_length

    def _row_pages(self, lane: Lane) -> int:
        draw, length = lane.draw, lane.draw.room
        if self._is_open_ended(draw):
            length = self._rows.length(len(lane.branch.tokens), draw.room)
        return self.store.pages_for(draw.cut + length) - (draw.cut - 1) // self.store.page_length

    def _trunk_pages(self, job: Tenant) -> int:
        length = len(job.trunk.tokens)
        if cursor := job.writing:
            response = self._responses.length(len(cursor.tokens), cursor.rules.limit)
            length = max(length, len(cursor.rules.prompt_ids) + response)
        return self.store.pages_for(length) + 1

    def _may_load(self, job: Tenant, room: _Room) -> bool:
        needed = self._trunk_pages(job) + (self._row_pages(job.waiting[0]) if job.waiting else 0)
        return job is self.jobs[0] or bool(job.kept) or (needed <= room.pages and room.states >= 2)

    def _reserve(self, job: Tenant, room: _Room) -> None:
        assert job.loaded
        for holder in [holder for holder in job.kept if holder() is None]:
            self.store.release(job.kept.pop(holder).chain)
        counted = len(room.counted)
        for _, chain in job.loaded, *job.kept.values():
            room.counted.update(chain.pages)
        room.pages -= len(room.counted) - counted
        room.pages -= self._trunk_pages(job) - len(job.loaded.chain.pages)
        room.pages -= sum(len(lane.rows) * self._row_pages(lane) for lane in job.lanes)
        room.states -= 1 + len(job.kept) + sum(len(lane.rows) for lane in job.lanes)

    def _start_lanes(self, job: Tenant, room: _Room) -> bool:
        """False if some are left waiting."""
        while job.waiting:
            lane, running = job.waiting[0], self.limits.rows - room.rows
            pages = self._row_pages(lane)
            fit = int(min(len(lane.rows), room.rows, room.pages // pages, room.states))
            if job is self.jobs[0] and not job.lanes and room.rows > 0:
                fit = max(1, fit)
            # Rows that start together share their first tokens, so a small group waits whole.
            elif fit < min(len(lane.rows), max(1, running // 8)):
                return False
            job.lanes.append(job.waiting.popleft() if fit == len(lane.rows) else lane.detach(fit))
            room.rows -= fit
            room.pages -= fit * pages
            room.states -= fit
        return True

    def _goal(self, job: Tenant) -> int:
        """How far to compute the trunk. A row feeds the token before its cut itself."""
        if isinstance(job.request, Read):
            return len(job.trunk.tokens)
        if not self.store.recurrent:
            return max(draw.cut for draw in job.request) - 1
        # The trunk stops at each cut, for that cut's rows to take a snapshot of its state.
        to_come = [lane for lane in job.lanes if not lane.chain] or job.waiting
        return min((lane.draw.cut - 1 for lane in to_come), default=0)

    def _to_compute(self, job: Tenant) -> int:
        return max(0, self._goal(job) - job.loaded.chain.filled) if job.loaded else 0

    def _load(self, job: Tenant, patient: bool = True) -> bool:
        """Fork the trunk from its longest computed prefix, unless a longer one is on its way."""
        store, marks, request = self.store, self._marks(job.trunk), job.request
        wanted = marks[: request.first_position if isinstance(request, Read) else self._goal(job)]
        source, known, coming = store.empty, 0, 0
        sources = [(own, 0) for own in (*job.kept.values(), *self._spare)]
        sources += [(one.loaded, self._to_compute(one)) for one in self.jobs if one.loaded]
        for (other, chain), to_compute in sources:
            if known == len(wanted):
                break
            common = common_prefix(wanted, other)
            if (length := store.reusable(chain.filled, common)) > known:
                source, known = chain, length
            coming = max(coming, store.reusable(chain.filled + to_compute, common))
        if patient and coming > known + _WORTH_WAITING_FOR:
            return False
        job.loaded = Computed(marks, store.fork(source, known))
        job.progress = ReadProgress(request, self.means) if isinstance(request, Read) else None
        job.trunk.tail = None
        return True

    def _batch(self) -> Batch:
        batch, left = Batch({}, [], []), self.limits.chunk
        for job in self.jobs:
            if not job.loaded:
                continue
            self._fork_lanes(job)
            behind = [(job.loaded.chain, self._to_compute(job), job.trunk)]
            for lane in job.lanes:
                if lane.chain and lane.chain.filled == lane.position:
                    batch.rows[lane] = job
                    batch.row_spans.append(Span(lane.chain, 1, kept=not lane.complete))
                elif lane.chain:
                    behind.append((lane.chain, lane.position - lane.chain.filled, lane.sequence))
            for chain, length, trunk in behind:
                if length := min(length, left):
                    reader = job if job.progress else None
                    batch.chunks.append(Chunk(Span(chain, length), trunk, reader))
                    left -= length
        return batch

    def _fork_lanes(self, job: Tenant) -> None:
        unforked = [lane for lane in job.lanes if not lane.chain]
        for lane in sorted(unforked, key=lambda lane: lane.draw.cut):
            assert job.loaded
            start, trunk = lane.draw.cut - 1, job.loaded.chain
            if self.store.recurrent and trunk.filled > start:  # the row was set aside
                job.loaded = None
                self._load(job, patient=False)
                self.store.release(trunk)
                return self._fork_lanes(job)
            if trunk.filled < start:
                return None
            lane.chain = self.store.fork(trunk, start)
        return None

    def _set_aside(self) -> bool:
        """Free what is cheapest to lose. False if only the oldest job's longest row is left."""
        if self._spare:
            self.store.release(self._spare.popleft().chain)
            return True
        for job in reversed(self.jobs):
            oldest = job is self.jobs[0]
            if len(job.lanes) > oldest:
                lane = min(reversed(job.lanes), key=lambda lane: len(lane.branch.tokens))
                job.lanes.remove(lane)
                self._release(lane)
                job.waiting.appendleft(lane)
                return True
            if job.kept or (job.loaded and not oldest):
                self._release_kept(job)
                if job.loaded and not oldest:
                    self.store.release(job.loaded.chain)
                    job.loaded = None
                return True
        return False

    def _release(self, lane: Lane) -> None:
        if lane.chain:
            self.store.release(lane.chain)
        lane.chain = None

    def _release_kept(self, job: Tenant) -> None:
        while job.kept:
            self.store.release(job.kept.popitem()[1].chain)

    def resize(self) -> None:
        """Follow the limits after they have changed."""
        store = self.store
        capacity = self.footprint.capacity(self.limits, store.page_length)
        store.pages.capacity, store.states.capacity = capacity

    def set_all_aside(self) -> None:
        """After a step that failed part of the way, nothing computed can be trusted."""
        for job in self.jobs:
            for lane in job.lanes:
                lane.chain = None
            job.waiting.extendleft(reversed(job.lanes))
            job.loaded, job.lanes, job.kept = None, [], {}
        self._spare.clear()
        length = self.store.page_length
        self.store = Store(length, *self.footprint.capacity(self.limits, length))

    def settle(self, batch: Batch, children: dict[Lane, list[Lane]]) -> None:
        """Take in a step: `children` are the lanes that each row of the batch has become."""
        for chain, length, kept in batch.spans:
            chain.filled += length * kept
        ended = []
        for parent, job in batch.rows.items():
            assert parent.chain
            for lane in children[parent]:
                if lane is not parent:
                    lane.chain = self.store.fork(
                        parent.chain, parent.chain.filled, parent.chain.shared
                    )
                    job.lanes.append(lane)
                self._rows.tokens += len(lane.rows) * self._is_open_ended(lane.draw)
                if lane.done:
                    ended.append((job, lane))
        for job, lane in ended:
            self._retire(job, lane)
            if job.finish(lane):
                self._reply(job, job.branches)
        for span, trunk, reader in batch.chunks:
            if reader and reader.progress and span.chain.filled == len(trunk.tokens):
                self._reply(reader, reader.progress.reading)

    def _retire(self, job: Tenant, lane: Lane) -> None:
        job.lanes.remove(lane)
        self._rows.ended += len(lane.rows) * self._is_open_ended(lane.draw)
        if lane.chain and (lane.draw.one_sentence or lane.draw.keep_tail):
            lane.branch.tail = tail = Tail()
            job.kept[weakref.ref(tail)] = Computed(self._marks(lane.sequence), lane.chain)
        else:
            self._release(lane)

    def _reply(self, job: Tenant, reply: Any) -> None:
        assert job.loaded
        holder: weakref.ref[Trunk | Tail] = weakref.ref(job.trunk)
        trunk, job.loaded = job.loaded, None
        if earlier := job.kept.pop(holder, None):
            self.store.release(earlier.chain)
        if self._go_on(job, reply):
            job.kept[holder] = trunk
            return
        self.jobs.remove(job)
        self._release_kept(job)
        self._spare.append(trunk)
        if len(self._spare) > _SPARE_TRUNKS:
            self.store.release(self._spare.popleft().chain)
