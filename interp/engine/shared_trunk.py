"""The scheduler: keeps one batch full with the rows and trunks of many programs.

Each step admits what fits, feeds one token for each lane and a chunk of the trunks that are
still to compute, and resumes the programs whose rows have all finished. Token ids are the state:
after running out of memory it drops every tensor, and draws the same tokens in smaller batches.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from interp.engine.attention import Step, StepAttention
from interp.engine.forward import ReadProgress, forward
from interp.engine.jobs import Job
from interp.engine.lanes import Lane, advance
from interp.engine.memory import Forecast, Limits, is_out_of_memory
from interp.engine.packing import PackedLinear
from interp.engine.patching import engine_attention
from interp.engine.requests import Edit, Program, Read, Tail, resume
from interp.engine.storage import Pages, Slot, Trunks
from interp.errors import ForelensError

_PAGE_LENGTH = {True: 32, False: 128}  # on a CPU, on an accelerator


class SharedTrunkRun:
    def __init__(
        self,
        model: Any,
        layers: Sequence[int],
        temperature: float,
        limits: Limits,
        stop_early: bool,
        packed: dict[torch.nn.Linear, PackedLinear],
    ) -> None:
        self.model, self.layers, self.temperature = model, layers, temperature
        self.limits, self.stop_early, self.packed = limits, stop_early, packed
        self.on_cpu = torch.device(model.cfg.device).type == "cpu"
        self.page_length = _PAGE_LENGTH[self.on_cpu]
        self.forecast = Forecast(model, self.page_length)
        self.jobs: list[Job] = []
        self.unstarted: deque[Job] = deque()
        self.output: list[Any] = []
        self._clear()

    def _clear(self) -> None:
        self.trunks, self.pages = Trunks(), Pages(self.page_length)
        self.lanes: list[Lane] = []
        self.queue: deque[Job] = deque()

    def run(self, programs: Iterable[Program[Any]]) -> Iterator[Any]:
        self.programs = iter(programs)
        busy = True
        while busy:
            # The caller may use the model between results, so it is put back before each.
            with torch.no_grad(), engine_attention(self.model, self.packed):
                while busy and not self.output:
                    busy = self._try_step()
            output, self.output = self.output, []
            yield from output

    def _try_step(self) -> bool:
        try:
            self._admit()
            if not self.jobs:
                return False
            done = self._step()
        except (RuntimeError, MemoryError, OSError) as error:
            if not is_out_of_memory(error):
                raise
            self._shrink()
            return True
        for job, reply in done:
            self._resume(job, reply)
        return True

    def _shrink(self) -> None:
        limits, rows = self.limits, sum(len(lane.rows) for lane in self.lanes)
        if limits.rows == 1 and limits.chunk == 1:
            raise ForelensError("Out of memory with a single row. Use a smaller model or dtype.")
        limits.rows = max(1, min(limits.rows, rows or limits.rows) // 2)
        limits.chunk = max(1, limits.chunk // 2)
        limits.memory = min(limits.memory, self._bytes_needed()) // 2
        for job in self.jobs:
            job.slot = None
            job.begin(job.request)
        self.unstarted.extendleft(reversed(self.jobs))
        self.jobs = []
        self._clear()

    def _resume(self, job: Job, reply: Any) -> None:
        if request := resume(job.program, reply, self.output):
            job.begin(request)
            self.queue.append(job)
            return
        self.jobs.remove(job)
        if job.slot:
            job.slot.users -= 1

    def _admit(self) -> None:
        """Programs under way go first, so that few trunks are held at a time."""
        while self.queue or self._start_program():
            job = self.queue[0]
            if not (job.loaded or self._load(job)) or not self._start_lanes(job):
                return
            self.queue.popleft()

    def _start_program(self) -> bool:
        to_compute = sum(len(s.marks) - s.filled for s in self.trunks.table if s.users)
        if to_compute >= self.limits.chunk or self._rows() >= self.limits.rows:
            return False
        while not self.unstarted:
            if (program := next(self.programs, None)) is None:
                return False
            if request := resume(program, None, self.output):
                self.unstarted.append(Job(program, request))
                self.unstarted[0].begin(request)
        if self.jobs and self._bytes_needed(self.unstarted[0]) > self.limits.memory:
            return False
        self.jobs.append(self.unstarted.popleft())
        self.queue.append(self.jobs[-1])
        return True

    def _rows(self) -> int:
        return sum(len(lane.rows) for lane in self.lanes)

    def _bytes_needed(self, *newcomers: Job) -> int:
        return self.forecast.bytes_needed([*self.jobs, *newcomers], self.lanes)

    def _load(self, job: Job) -> bool:
        request, previous = job.request, job.slot
        if previous:
            previous.users -= 1
        if isinstance(request, Read):
            slot = self.trunks.load(request.trunk, request.first_position)
        else:
            slot = self.trunks.load(request[0].trunk)
        if slot is None:
            if previous:
                previous.users += 1
            return False
        job.slot, job.loaded = slot, True
        job.progress = ReadProgress(request) if isinstance(request, Read) else None
        return True

    def _start_lanes(self, job: Job) -> bool:
        while job.waiting and not isinstance(job.request, Read):
            place, rows = job.waiting[0]
            draw = job.request[place]
            spare = self.limits.memory - self._bytes_needed()
            fit = min(self.limits.rows - self._rows(), spare // self.forecast.row_bytes(draw))
            # Rows that start together share their first tokens, so a small group waits whole.
            if self.lanes and fit < min(len(rows), max(1, self._rows() // 8)):
                return False
            fit = max(1, fit)
            self.lanes.append(Lane.start(draw, rows[:fit], (job, place)))
            job.waiting.popleft()
            if rows[fit:]:
                job.waiting.appendleft((place, rows[fit:]))
        return True

    def _make_room(self) -> None:
        rows = self._rows()
        # Rows may outgrow the forecast, and a CPU gives no warning before memory runs out.
        if rows > 1 and self.pages.taken * self.forecast.page_bytes > 1.25 * self.limits.memory:
            raise MemoryError
        if self.pages.has_room:
            return
        # Pages that are never written cost a CPU nothing, so there it maps all that may come.
        most = sum(len(lane.rows) * self.forecast.row_bytes(lane.draw) for lane in self.lanes)
        most = min(self.limits.memory, most * self.limits.rows // max(1, rows))
        self.pages.make_room(most // self.forecast.page_bytes if self.on_cpu else rows)

    def _chunks(self) -> dict[Slot, range]:
        chunks, left = {}, self.limits.chunk
        for slot in sorted(self.trunks.table, key=lambda slot: slot.last_used):
            if slot.users and left and slot.filled < len(slot.marks):
                chunks[slot] = range(slot.filled, min(len(slot.marks), slot.filled + left))
                left -= len(chunks[slot])
        return chunks

    def _step(self) -> list[tuple[Job, Any]]:
        chunks = self._chunks()
        for slot, chunk in chunks.items():
            slot.filled = chunk.stop  # a step writes its keys before any token attends
        lanes = [lane for lane in self.lanes if lane.owner[0].slot.filled >= lane.draw.cut - 1]
        step = Step()
        tokens = [lane.token for lane in lanes]
        edits: list[Edit | None] = [lane.edit for lane in lanes]
        for lane in lanes:
            if len(lane.branch.tokens) % self.page_length == 0:
                lane.pages.append(self.pages.take())
            step.slots.append(lane.owner[0].slot.index)
            step.positions.append(lane.position)
            step.trunk_seen.append(lane.draw.cut - 1)
            step.pages.append(lane.pages)
        self._make_room()
        read_at = [place for place, lane in enumerate(lanes) if lane.needs_residual]
        logits_at = [place for place, lane in enumerate(lanes) if lane.needs_logits]
        lane_reads, lane_logits = len(read_at), len(logits_at)
        readers = {job.slot: job for job in self.jobs if job.progress}
        shares = []
        for slot, chunk in chunks.items():
            trunk, offset = slot.trunk, len(tokens) - chunk.start
            if (job := readers.get(slot)) and job.progress:
                marks = len(read_at), len(logits_at)
                read_at += [offset + place for place in job.progress.residuals_in(chunk)]
                logits_at += [offset + place for place in job.progress.logits_in(chunk)]
                spans = slice(marks[0], len(read_at)), slice(marks[1], len(logits_at))
                shares.append((job, job.progress, chunk, *spans))
            tokens += trunk.tokens[chunk.start : chunk.stop]
            edits += [trunk.edit if trunk.edited[place] else None for place in chunk]
            step.slots += [slot.index] * len(chunk)
            step.positions += chunk
            step.trunk_seen += range(chunk.start + 1, chunk.stop + 1)

        device = self.model.cfg.device
        output, residuals = forward(
            self.model,
            torch.tensor([tokens]),
            edits,
            read_at,
            self.layers,
            stop_early=self.stop_early,
            position_ids=torch.tensor([step.positions], device=device),
            logits_to_keep=torch.tensor(logits_at, dtype=torch.long),
            use_cache=False,
            step_attention=StepAttention(step, self.trunks, self.pages),
        )
        logits = output.logits[0] if logits_at else None
        done: list[tuple[Job, Any]] = []
        for job, progress, chunk, reads, scored in shares:
            progress.take(chunk, residuals[reads], None if logits is None else logits[scored])
            if chunk.stop == len(progress.read.trunk.tokens):
                done.append((job, progress.reading))
        going_on, finished = advance(
            lanes,
            None if logits is None else logits[:lane_logits],
            list(residuals[:lane_reads]),
            self.temperature,
        )
        self.forecast.observe(lanes, finished)
        self._fork_pages(going_on)
        fed = set(lanes)
        self.lanes = [lane for lane in self.lanes if lane not in fed] + [
            lane for lane, _ in going_on
        ]
        return done + self._retire(finished)

    def _fork_pages(self, going_on: list[tuple[Lane, Lane]]) -> None:
        sources, targets, longest = [], [], 0
        for lane, parent in going_on:
            if lane is not parent:
                lane.pages = [self.pages.take() for _ in parent.pages]
                sources += parent.pages
                targets += lane.pages
                longest = max(longest, len(lane.branch.tokens))
        self._make_room()
        self.pages.copy(sources, targets, longest)

    def _retire(self, finished: list[Lane]) -> list[tuple[Job, Any]]:
        # A sentence may yet join its trunk. Its row also fed the trunk's last token.
        kept = [lane for lane in finished if lane.draw.one_sentence]
        rows = [(lane.pages, len(lane.branch.tokens) + 1) for lane in kept]
        extracted, start = self.pages.extract(rows) if kept else [], 0
        for lane, (_, count) in zip(kept, rows, strict=True):
            lane.branch.tail = Tail(lane.draw.cut - 1, extracted, slice(start, start + count))
            start += count
        done = []
        for lane in finished:
            self.pages.release(lane.pages)
            job, place = lane.owner
            for row in lane.rows:
                job.branches[place][row] = lane.branch
            job.unfinished -= len(lane.rows)
            if not job.unfinished:
                done.append((job, job.branches))
        return done
