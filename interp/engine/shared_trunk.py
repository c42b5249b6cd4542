"""The fast path: one forward pass feeds a token to every row, and a chunk to unfinished trunks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from interp.engine.attention import StepAttention
from interp.engine.forward import forward
from interp.engine.interventions import at_positions
from interp.engine.lanes import Lane, advance, draw_for
from interp.engine.memory import Footprint, Limits, Throttle, is_out_of_memory, page_dtype
from interp.engine.patching import EnginePatch
from interp.engine.recurrence import StepRecurrence
from interp.engine.requests import OnStep, Program
from interp.engine.sampler import DrawRule, Pick
from interp.engine.scheduler import Batch, Scheduler
from interp.engine.storage import Store
from interp.engine.taps import Taps

_CPU_PAGE, _ACCELERATOR_PAGE = 64, 128  # tokens


@dataclass
class SharedTrunkRun:
    model: Any
    taps: Taps
    rule: DrawRule
    limits: Limits
    stop_early: bool
    on_step: OnStep | None

    @torch.no_grad()
    def run(self, programs: Iterable[Program[Any]]) -> Iterator[Any]:
        on_cpu = torch.device(self.model.cfg.device).type == "cpu"
        page_length = _CPU_PAGE if on_cpu else _ACCELERATOR_PAGE
        self.throttle, self.patch = Throttle(self.limits), EnginePatch(self.model, self.taps.points)
        footprint = Footprint.of(self.model)
        self.scheduler = Scheduler(
            programs, self.throttle.limits, footprint, page_length, self.taps.means
        )
        try:
            busy = True
            while busy:
                busy = self._step()
                yield from self.scheduler.output
                self.scheduler.output.clear()
        finally:
            self.scheduler.set_all_aside()  # frees the buffers now, whoever still holds this run

    def _step(self) -> bool:
        scheduler = self.scheduler
        if (batch := scheduler.next_batch()) is None:
            return False
        try:
            scheduler.store.prepare(batch.spans)
            picks, residuals = self._compute(batch, scheduler.store)
        except (RuntimeError, MemoryError, OSError) as error:
            if not is_out_of_memory(error):
                raise
            self.throttle.tighten(scheduler.rows_running, scheduler.bytes_held)
            scheduler.set_all_aside()
            return True
        sampled = sum(lane.tokens_to_draw for lane in batch.rows)
        scheduler.settle(batch, advance(list(batch.rows), picks, residuals))
        if self.throttle.relax():
            scheduler.resize()
        if self.on_step:
            self.on_step(sampled, sum(chunk.span.length for chunk in batch.chunks))
        return True

    def _compute(self, batch: Batch, store: Store) -> tuple[dict[Lane, list[Pick]], Tensor]:
        """The tokens that the rows draw, and their residuals. Readers get theirs at once."""
        lanes = list(batch.rows)
        tokens, edits = [lane.token for lane in lanes], [lane.edit for lane in lanes]
        positions = [lane.position for lane in lanes]
        read_at = [place for place, lane in enumerate(lanes) if lane.needs_residual]
        logits_at = [place for place, lane in enumerate(lanes) if lane.needs_logits]
        lane_reads, lane_logits, shares = len(read_at), len(logits_at), []
        for (chain, length, _), trunk, reader in batch.chunks:
            chunk, offset = range(chain.filled, chain.filled + length), len(tokens) - chain.filled
            if reader and (progress := reader.progress):
                marks = len(read_at), len(logits_at)
                read_at += [offset + place for place in progress.residuals_in(chunk)]
                logits_at += [offset + place for place in progress.logits_in(chunk)]
                spans = slice(marks[0], len(read_at)), slice(marks[1], len(logits_at))
                shares.append((progress, chunk, *spans))
            tokens += trunk.tokens[chunk.start : chunk.stop]
            edits += trunk.edits(chunk)
            positions += chunk
        layout = store, batch.row_spans, [chunk.span for chunk in batch.chunks]
        with self.patch, at_positions(positions):
            output, residuals = forward(
                self.model,
                [tokens],
                edits,
                read_at,
                logits_at,
                self.taps.points,
                stop_early=self.stop_early,
                positions=positions,
                use_cache=False,
                step_attention=StepAttention(*layout, page_dtype(self.model)),
                step_recurrence=StepRecurrence(*layout),
            )
        logits = output.logits[0] if logits_at else None
        for progress, chunk, reads, scored in shares:
            progress.take(chunk, residuals[reads], None if logits is None else logits[scored])
        own_logits = None if logits is None else logits[:lane_logits]
        return draw_for(lanes, own_logits, residuals[:lane_reads], self.rule)
